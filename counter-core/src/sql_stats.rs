//! What a SQL store reports about itself.

use std::time::Duration;

use crate::{Error, ErrorKind};

/// A SQL store's statistics since it was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SqlStats {
    /// How many calls have failed, for each kind of error.
    pub errors: Vec<(ErrorKind, u64)>,
    /// The error of the latest call that failed.
    pub last_error: Option<Error>,
    /// Batches that were refused.
    pub refusals: u64,
    /// Batches that were answered from their token.
    pub replays: u64,
    /// How long batches took, from the call to its answer.
    pub write_latency: Latency,
    /// How long reads of keys took.
    pub read_latency: Latency,
    /// Batches that are waiting for their answer now.
    pub queued_writes: u64,
    /// Reads that are waiting for their answer now.
    pub queued_reads: u64,
    /// Statements that gave up waiting for another transaction's lock, and were tried again.
    pub lock_waits: u64,
    /// Connections that are open now.
    pub connections: u64,
    /// Those of them that are running a statement or a transaction.
    pub busy_connections: u64,
    /// Connections that have been opened.
    pub connects: u64,
}

/// A histogram of how long calls took.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    /// How many calls have ended.
    pub calls: u64,
    /// The sum of their times.
    pub total: Duration,
    /// Rising times, each with the number of calls that took at most that long.
    pub buckets: Vec<(Duration, u64)>,
}
