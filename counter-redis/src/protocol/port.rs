use std::time::Duration;

use counter_core::{Key, Reading, Result};

/// The port for Redis: a way to get connections.
pub trait Connector: Send + Sync + 'static {
    /// What it connects.
    type Connection: Connection;

    /// A new connection. An [`Invalid`](counter_core::ErrorKind::Invalid) error says that the
    /// server answered and the set-up is wrong, as with a bad password.
    fn connect(&self) -> impl Future<Output = Result<Self::Connection>> + Send;
}

/// One connection to the entries.
///
/// Each call is atomic for each key, and gets fewer than 2,000 keys, sorted, each once. One that
/// fails or is dropped may still execute. Once the server has restarted, `lookup` and `claim` must
/// fail on every earlier connection: that is how a client learns that old data may be back.
pub trait Connection: Send + Sync + 'static {
    /// For each key, its entry's reading if the entry is filled and its witness is `known`.
    fn lookup(
        &self,
        keys: &[Key],
        known: &[Witness],
    ) -> impl Future<Output = Result<Vec<Option<Reading>>>> + Send;

    /// Tells each key's entry, first creating it if there is none whose witness is `known`:
    /// unfilled, with no reading, to die one TTL from now, with the first of the known witnesses,
    /// and with a nonce that no other value of `attempt` leads to.
    fn claim(
        &self,
        keys: &[Key],
        attempt: u64,
        known: &[Witness],
    ) -> impl Future<Output = Result<Vec<Claim>>> + Send;

    /// Updates the entries that exist. It creates none, extends none, and is safe to repeat.
    ///
    /// An entry whose witness is not `known` takes only a reading's version, and is not filled by it.
    /// A filled entry that lacks the reading of its highest version is deleted.
    fn publish(
        &self,
        updates: &[(Key, Update)],
        known: &[Witness],
    ) -> impl Future<Output = Result<()>> + Send;

    /// Tells what a slot holds, first posting `candidate` there for one TTL if it holds no witness
    /// that was posted within a TTL. `None` if the server is full.
    fn post(
        &self,
        slot: usize,
        candidate: Witness,
    ) -> impl Future<Output = Result<Option<Posting>>> + Send;
}

/// A random number that one database has as a token, and that its entries carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Witness(pub u64);

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Posting {
    /// Its poster writes it to the database only afterwards.
    pub witness: Witness,
    /// How long ago it was posted.
    pub age: Duration,
    /// How soon the slot falls vacant.
    pub left: Duration,
}

/// Tells an entry from every earlier and later entry of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Nonce(pub u128);

/// What a claim found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    /// A filled entry, whose reading is the answer.
    Filled(Reading),
    /// An unfilled entry, which a read that starts from now on may fill.
    Unfilled(Nonce),
    /// No usable entry: the server is full, or the entry is damaged.
    Unavailable,
}

/// What a publish does to one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// Keeps whichever has the higher version, the entry's reading or this one.
    Raise {
        /// What the backing store said.
        reading: Reading,
        /// Also marks the entry filled, if this is its nonce.
        fills: Option<Nonce>,
    },
    /// Deletes the entry, for a counter that may have changed to a reading that nobody learned.
    Evict,
}

impl Update {
    /// The update for a reading that fills nothing.
    pub(crate) fn raise(reading: Reading) -> Self {
        let fills = None;
        Self::Raise { reading, fills }
    }

    /// One update that stands for both. It may lose a fill, which only costs a miss.
    pub(crate) fn merge(self, other: Self) -> Self {
        match (self, other) {
            (
                Self::Raise { reading, fills },
                Self::Raise {
                    reading: other_reading,
                    fills: other_fills,
                },
            ) => Self::Raise {
                reading: std::cmp::max_by_key(reading, other_reading, Reading::version),
                fills: other_fills.or(fills),
            },
            _ => Self::Evict,
        }
    }
}
