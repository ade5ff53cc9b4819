use std::time::Duration;

use crate::{Error, SqlStats};

/// A snapshot of a store's health. Each layer of the stack fills in its own part.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The SQL store's part.
    pub sql: Option<SqlStats>,
    /// The cache's part.
    pub cache: Option<CacheStats>,
    /// Write-behind's part.
    pub write_behind: Option<WriteBehindStats>,
}

/// A cache's statistics since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CacheStats {
    /// Keys that the cache answered.
    pub hits: u64,
    /// Keys that were read from the backing store.
    pub misses: u64,
    /// Readings that could not be published.
    pub failed_publishes: u64,
    /// Whether reads go to the backing store at present, whatever the cache holds.
    pub bypassed: bool,
    /// The latest failure of the cache.
    pub last_error: Option<Error>,
}

/// A write-behind store's statistics since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteBehindStats {
    /// Keys with a delta that the backing store has not confirmed.
    pub pending_keys: u64,
    /// The memory that pending keys and holds can take, as `max_pending_bytes` counts it.
    pub pending_bytes: u64,
    /// Keys that another transaction keeps locked, and whose deltas wait while others are flushed.
    pub locked_keys: u64,
    /// How long, at most, the oldest pending delta has waited.
    pub oldest_pending: Option<Duration>,
    /// How long ago the backing store last confirmed a chunk.
    pub since_last_flush: Option<Duration>,
    /// The latest failure of a flush or of the journal.
    pub last_error: Option<Error>,
    /// Deltas dropped because they would have overflowed.
    pub dropped_deltas: u64,
    /// Units of escrow that this process holds and has not spent.
    pub held_units: u64,
    /// Capped adds that had to wait for the backing store to grant units.
    pub escrow_waits: u64,
    /// The journal's size on disk.
    pub journal_bytes: u64,
    /// Bytes of a torn tail that recovery cut from the journal.
    pub journal_cut_bytes: u64,
    /// Journals in its folder that no process has, and that cannot be applied without the operator.
    pub withheld_journals: u64,
    /// Flushes that the backing store had confirmed and no longer has, as after a restore.
    pub lost_flushes: u64,
}
