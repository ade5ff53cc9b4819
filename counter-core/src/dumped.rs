use crate::Writer;

/// What a dump holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dumped {
    /// How many counters.
    pub counters: u64,
    /// How many members.
    pub members: u64,
    /// How many tokens.
    pub tokens: u64,
    /// How many reservations, open or ended.
    pub reservations: u64,
    /// How many pending adds.
    pub pending: u64,
    /// The write-behind writers that the dump could not wait for. It may lack their latest adds.
    pub unflushed: Vec<Writer>,
}
