//! What a store keeps beside its counters.

use std::fmt;

use async_trait::async_trait;

use crate::{
    Entry, Error, Key, OpenReservation, Partitions, Ranges, Result, Selection, TokenUse,
    feed::Feeds,
};

/// A store's identity, its memory of tokens and members, and its clearing up.
#[async_trait]
pub trait Records: Send + Sync {
    /// The identity of the stored data, which caches and journals are tied to.
    fn store_id(&self) -> Result<StoreId>;

    /// How it divides its counters, if it is a partitioned store.
    fn partitions(&self) -> Option<Partitions> {
        None
    }

    /// The outcome of the batch that first used this token, if the store remembers it.
    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>>;

    /// Says that these tokens will never be used again, so the store may forget them early.
    async fn forget_tokens(&self, tokens: &[String]) -> Result<()>;

    /// For each key, in order, whether `member` is one of its members.
    async fn has_member(&self, keys: &[Key], member: &str) -> Result<Vec<bool>>;

    /// The first `limit` members of a counter that are above `after`, in the order of their bytes.
    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Result<Vec<String>>;

    /// Forgets `member` in every counter, or in those of one name, removed ones included. It changes
    /// no value, and tells of how many counters that was a member.
    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64>;

    /// The first `limit` open reservations that come after this counter and id, in that order.
    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>>;

    /// One selection for each name and period that has counters or held units, in order.
    async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>>;

    /// The entries of those of the keys that exist or have held units, in key order.
    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>>;

    /// Adds one counter to another and removes it, in one transaction. A member of both counts once.
    /// It goes round any cache, so the caller has both keys read again.
    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged>;

    /// What answers questions about several periods.
    fn ranges(&self) -> Result<&dyn Ranges> {
        Err(Error::unsupported("answer for several periods"))
    }

    /// What keeps the consumers of feeds.
    fn feeds(&self) -> Result<&dyn Feeds> {
        Err(Error::unsupported("keep a feed"))
    }

    /// Does a bounded amount of clearing up: expired tokens and reservations, pending adds, and what
    /// removed counters left behind.
    async fn maintain(&self) -> Result<Maintenance>;
}

/// What became of a [merge](Records::merge).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merged {
    /// The counter has moved.
    Done,
    /// There was no such counter.
    Absent,
    /// Nothing has changed, as some of its units are held.
    Held,
}

/// What one round of maintenance cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Maintenance {
    /// Tokens past their retention time.
    pub tokens: u64,
    /// Members of removed counters, and those past their retention.
    pub members: u64,
    /// Counters past their retention.
    pub counters: u64,
    /// Rows of removed counters.
    pub tombstones: u64,
    /// Silent writers that were retired.
    pub writers: u64,
    /// Reservations that were past their deadline.
    pub reservations: u64,
    /// Whether the round stopped at its bound, so that another would clear more.
    pub unfinished: bool,
}

/// The random identity that a store gets when it is created. Displays as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoreId(u128);

impl StoreId {
    /// The id with this number.
    pub const fn new(number: u128) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn get(self) -> u128 {
        self.0
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
