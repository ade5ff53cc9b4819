//! What a client process tells the suite.

use std::{
    io::{self, Write},
    time::Duration,
};

use counter_core::{Durability, Freshness, Guarantee};
use serde::{Deserialize, Serialize};

/// Holds a client's orders, and is what makes a process one.
pub const VARIABLE: &str = "COUNTER_CHECK_CLIENT";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Opened(Declared),
    /// Its cache has answered a read, or is not expected to.
    Warm,
    Flushed,
    /// With the counters that differ from their rows.
    Finished(Vec<String>),
    PublishFailed,
    ClockJumped,
    /// Sent at once, since the process may be killed before it can tell how many there were.
    FirstCacheHit,
    CacheHits(u64),
    /// Why the run cannot go on. The client then waits to be killed.
    Failed(String),
}

/// A [`Guarantee`] on its way between processes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    ttl: Option<Duration>,
    staleness: Option<Duration>,
    durability: usize,
}

const DURABILITIES: [Durability; 5] = [
    Durability::Flushed,
    Durability::Written,
    Durability::Unsynced,
    Durability::Replicated,
    Durability::Durable,
];

impl From<Guarantee> for Declared {
    fn from(guarantee: Guarantee) -> Self {
        let (ttl, staleness) = match guarantee.freshness() {
            Freshness::Cached { ttl } => (Some(ttl), None),
            Freshness::Buffered { staleness } => (None, Some(staleness)),
            _ => (None, None),
        };
        let durability = DURABILITIES
            .iter()
            .position(|it| *it == guarantee.durability());
        Self {
            ttl,
            staleness,
            durability: durability.unwrap_or(0),
        }
    }
}

impl From<Declared> for Guarantee {
    fn from(declared: Declared) -> Self {
        let freshness = match (declared.ttl, declared.staleness) {
            (Some(ttl), _) => Freshness::Cached { ttl },
            (_, Some(staleness)) => Freshness::Buffered { staleness },
            _ => Freshness::Linearizable,
        };
        Self::new(freshness, DURABILITIES[declared.durability])
    }
}

pub fn say(message: &Message) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(message)?)
}
