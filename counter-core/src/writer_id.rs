/// Ids start above those that a store of the first release has counted up to.
const LEAST_ID: u64 = 1 << 32;

/// A write-behind writer. No id is given out twice, even by a store that is restored from a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(u64);

impl WriterId {
    /// The id with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The id that these random bits stand for. It has at most 53 bits, so JSON carries it exactly.
    pub const fn from_random(bits: u64) -> Self {
        Self(LEAST_ID + bits % (1 << 52))
    }

    /// The id under which this writer goes on once it is fenced. A journal and its copy both come
    /// to the same one, where the second finds that the first has been.
    pub const fn successor(self) -> Self {
        // A full-period step, so no two ids share a successor. Journals rely on it: it never changes.
        let step = self
            .0
            .wrapping_sub(LEAST_ID)
            .wrapping_mul(6_364_136_223_846_793_005);
        Self::from_random(step.wrapping_add(1_442_695_040_888_963_407))
    }

    /// Its number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl std::fmt::Display for WriterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
