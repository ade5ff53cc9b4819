//! The part that a chunk's plan has beside its increments.

/// What a chunk does beside its increments.
///
/// The writer's row is locked first. It must be that of a writer which is not retired, has met every
/// request to flush, has the mark before `number`, and has not had that number declined. It gets the
/// new mark and tag, and no dropped deltas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NextChunk {
    /// The chunk's number.
    pub number: u64,
    /// The chunk's tag.
    pub tag: Option<u32>,
    /// In the order of their counters. They are locked last.
    pub holds: Vec<NewHold>,
}

/// A hold that takes the place of the writer's present one.
///
/// The present one's drawn units are added to the counter's value, and its units leave the held ones.
/// If that changes the counter, its version rises by one. The counter must then exist or have held units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NewHold {
    /// The counter's index.
    pub counter: usize,
    /// 0 ends the hold.
    pub units: i64,
    /// Whether it is lent to the store.
    pub is_lent: bool,
    /// The lowest and the highest sum of the counter's value and held units afterwards.
    pub totals: [i64; 2],
}
