use std::time::Duration;

use crate::{Error, SqlStats};

/// A snapshot of a store's health. Each layer of the stack fills in its own part.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The SQL store's part.
    pub sql: Option<SqlStats>,
    /// The Redis store's part.
    pub redis: Option<RedisStats>,
    /// The cache's part.
    pub cache: Option<CacheStats>,
    /// Write-behind's part.
    pub write_behind: Option<WriteBehindStats>,
    /// The reservations of the whole store, once they have been counted.
    pub reservations: Option<ReservationStats>,
    /// The adds that were recorded in callers' own transactions.
    pub pending: Option<PendingStats>,
}

/// How many reservations a store has, from all processes. One on several counters counts for each.
///
/// A SQL store counts them at each round of maintenance, and about a second after it has used one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReservationStats {
    /// Those that have not ended.
    pub open: u64,
    /// Those still remembered that expired or were dropped, and have not been committed since.
    pub expired: u64,
    /// Those still remembered that were committed after their expiry.
    pub late: u64,
}

/// What this process has done about pending adds, which wait in a table until they are *folded* into
/// their counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingStats {
    /// Adds that it has recorded, whether or not their transactions committed.
    pub recorded: u64,
    /// Adds of any process that were waiting when it last looked.
    pub backlog: u64,
    /// Adds that it has folded.
    pub folded: u64,
    /// Those of them that it dropped, because they would have overflowed.
    pub dropped: u64,
}

impl Stats {
    /// Whether this process has had to do with pending adds. Any process may fold them, and none tells
    /// a cache or write-behind, so after a flush those must not trust what they have.
    pub fn has_pending_adds(&self) -> bool {
        self.pending.is_some_and(|it| it.recorded + it.folded > 0)
    }
}

/// A Redis store's statistics since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RedisStats {
    /// How often it has found that a partition had lost writes, as after a failover. It misses a loss
    /// if other processes have written as often again before it next asks.
    pub rollbacks: u64,
    /// The latest failure of a server, even if the call then succeeded.
    pub last_error: Option<Error>,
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
