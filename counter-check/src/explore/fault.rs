//! The kinds of fault that the explorer injects.

use std::{fmt, str::FromStr};

use counter_core::{Error, Result};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A process dies at any step, and starts again. What it had sent may still execute.
    Crash,
    /// As a crash, and the journal loses any or all of its unsynced end.
    PowerLoss,
    /// A caller drops its call.
    Cancellation,
    /// A request fails without executing; on a disk, a write fails.
    LostRequest,
    /// A request executes, and its sender gets an error.
    LostReply,
    /// A request's sender gets an error, and it executes later.
    LateExecution,
    /// Time passes while requests are in flight: entries expire, timers and deadlines fire.
    Delay,
    /// A wait for another transaction's lock times out, or a request finds its counter leased.
    LockTimeout,
    /// Redis drops an entry, or write-behind its loaded values.
    Eviction,
    /// One process cannot reach Redis for a while.
    RedisCutOff,
    /// Redis restarts with any of its earlier contents.
    RedisRestart,
    /// A request to a partition is refused before it is sent.
    Refusal,
    /// The leases on a partition's counters run out while their transactions go on.
    LeaseExpiry,
    /// A partition loses its last one or two changes.
    Failover,
    /// The database restarts: open transactions roll back, and every request to it fails.
    DatabaseCrash,
    /// A journal reaches the size at which its next write replaces the whole file.
    JournalRewrite,
}

impl Fault {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Crash,
        Self::PowerLoss,
        Self::Cancellation,
        Self::LostRequest,
        Self::LostReply,
        Self::LateExecution,
        Self::Delay,
        Self::LockTimeout,
        Self::Eviction,
        Self::RedisCutOff,
        Self::RedisRestart,
        Self::Refusal,
        Self::LeaseExpiry,
        Self::Failover,
        Self::DatabaseCrash,
        Self::JournalRewrite,
    ];

    /// As the command spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::PowerLoss => "power-loss",
            Self::Cancellation => "cancellation",
            Self::LostRequest => "lost-request",
            Self::LostReply => "lost-reply",
            Self::LateExecution => "late-execution",
            Self::Delay => "delay",
            Self::LockTimeout => "lock-timeout",
            Self::Eviction => "eviction",
            Self::RedisCutOff => "redis-cut-off",
            Self::RedisRestart => "redis-restart",
            Self::Refusal => "refusal",
            Self::LeaseExpiry => "lease-expiry",
            Self::Failover => "failover",
            Self::DatabaseCrash => "database-crash",
            Self::JournalRewrite => "journal-rewrite",
        }
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::names::find("fault", name, Self::ALL.iter().copied(), |it| it.name())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
