use std::time::Duration;

/// How far a read of one key can lag behind the writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// Every call takes effect at one moment between its start and its end.
    Linearizable,
    /// Linearizable while every publish reaches the cache; otherwise at most `ttl` stale. A
    /// process that runs through a restore of the database may read earlier values for twice `ttl`.
    Cached {
        /// How long a cache entry lives.
        ttl: Duration,
    },
    /// A process sees its own writes at once. While the backing store answers, it sees those of
    /// other processes within `staleness`.
    Buffered {
        /// From one process's add to another's read, both configured alike.
        staleness: Duration,
    },
}

/// Which acknowledged writes a crash can lose. A stack declares the weakest level of its layers, and
/// can also lose what the stronger levels after it here can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// All of them: the store lives in the process.
    Volatile,
    /// Plain adds since the last flush.
    Flushed,
    /// None when the process dies; plain adds since the last flush when the machine loses power.
    Written,
    /// None when the process dies; the latest writes of any kind when the database's server or its
    /// machine crashes, as its operator has chosen not to sync each commit.
    Unsynced,
    /// None when the process or the server crashes; the latest writes of any kind when a failover
    /// promotes a replica that had not received them.
    Replicated,
    /// None.
    Durable,
}

impl Durability {
    /// The lower of two levels.
    #[must_use]
    pub fn weaker(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |level| *level as u8)
    }
}

/// What a store promises for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantee {
    freshness: Freshness,
    durability: Durability,
}

impl Guarantee {
    /// A store's declaration.
    pub const fn new(freshness: Freshness, durability: Durability) -> Self {
        Self {
            freshness,
            durability,
        }
    }

    /// How stale a read can be.
    pub const fn freshness(&self) -> Freshness {
        self.freshness
    }

    /// What a crash can lose.
    pub const fn durability(&self) -> Durability {
        self.durability
    }
}
