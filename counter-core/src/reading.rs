/// A counter's state at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    value: i64,
    held: i64,
    version: u64,
    exists: bool,
}

impl Reading {
    /// The reading of a counter that has been written.
    pub const fn new(value: i64, version: u64) -> Self {
        Self {
            value,
            held: 0,
            version,
            exists: true,
        }
    }

    /// The reading of a counter that was never written, or was removed.
    pub const fn absent(version: u64) -> Self {
        Self {
            value: 0,
            held: 0,
            version,
            exists: false,
        }
    }

    /// The reading of a counter that has this value, or is absent.
    pub const fn of(value: Option<i64>, version: u64) -> Self {
        match value {
            Some(value) => Self::new(value, version),
            None => Self::absent(version),
        }
    }

    /// The same reading, with units held by reservations and write-behind writers.
    #[must_use]
    pub const fn with_held(self, held: i64) -> Self {
        Self { held, ..self }
    }

    /// The count; 0 for an absent counter.
    pub const fn value(&self) -> i64 {
        self.value
    }

    /// Units that reservations and writers have set aside. Every cap check counts them. A
    /// write-behind store leaves out its own, and tells 0 for an add that it serves from them.
    pub const fn held(&self) -> i64 {
        self.held
    }

    /// Grows with each change of the counter and never falls, through `remove` and `purge` too.
    /// Only its order means anything, and a write-behind store's versions mean nothing.
    pub const fn version(&self) -> u64 {
        self.version
    }

    /// Tells a written 0 from a counter that was never written or was removed.
    pub const fn exists(&self) -> bool {
        self.exists
    }

    pub(crate) const fn at_version(self, version: u64) -> Self {
        Self { version, ..self }
    }
}
