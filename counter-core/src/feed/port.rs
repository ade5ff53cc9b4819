//! What a store keeps for a feed, and the steps that a feed asks of it.

use std::time::Duration;

use async_trait::async_trait;

use super::{Consumer, ConsumerStatus};
use crate::{Key, Reading, Result};

/// What a consumer knows of one counter. Without a mark, it has nothing of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// It may have any value, as the delivery with this number is not acknowledged. Never 0.
    Offered(u64),
    /// It has this value.
    Acknowledged(i64),
}

/// A consumer's row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConsumerRow {
    /// The feed that last took the lease.
    pub owner: u64,
    /// Whether that lease still runs, by the store's clock.
    pub is_leased: bool,
    /// The last key that was delivered, unless that round came to its end.
    pub cursor: Option<Key>,
}

/// Changes to the rows of a consumer that is locked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FeedChange {
    /// Whose rows.
    pub consumer: Consumer,
    /// The new owner and cursor, and how long the lease runs from now.
    pub row: Option<(u64, Option<Key>, Duration)>,
    /// New marks. `None` deletes one.
    pub marks: Vec<(Key, Option<Mark>)>,
    /// Whether the consumer's own row is to be deleted.
    pub is_deleted: bool,
}

/// Some of the keys of a consumer's name, in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stretch {
    /// The period in which it starts, which is empty for none.
    pub period: String,
    /// In that period it has only ids above this one.
    pub after: String,
    /// Whether it ends with that period.
    pub is_one_period: bool,
}

/// The first rows of a [`Stretch`] in two tables, each in key order. They need not be of one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// The counters that exist, with their values.
    pub values: Vec<(Key, i64)>,
    /// The consumer's marks.
    pub marks: Vec<(Key, Mark)>,
}

/// One poll.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    /// The feed that holds the lease.
    pub owner: u64,
    /// Above 1, and never used for another poll of this consumer.
    pub number: u64,
    /// Where to look.
    pub stretch: Stretch,
    /// The last key to look at, if that comes before the end of the stretch.
    pub until: Option<Key>,
}

/// The answer to a poll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offered {
    /// The counters that differ from their marks, which now say that they are offered.
    pub changes: Vec<(Key, Reading)>,
    /// The last key that it looked at, unless it came to the end.
    pub last: Option<Key>,
}

/// What a feed does with its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LeaseStep {
    /// Takes it unless another feed has it, and makes the consumer if there is none.
    Take,
    /// Keeps it, unless another feed has taken it.
    Renew,
    /// Gives it up.
    Release {
        /// Whether the next feed is to start at the first key.
        is_at_end: bool,
    },
}

/// Keeps the consumers of feeds. Every call is safe to repeat.
#[async_trait]
pub trait Feeds: Send + Sync {
    /// Returns the consumer's row, or `None` if the lease is not this owner's.
    async fn lease(
        &self,
        consumer: &Consumer,
        owner: u64,
        step: LeaseStep,
    ) -> Result<Option<ConsumerRow>>;

    /// Looks at a bounded number of keys. It is [`Fenced`](crate::ErrorKind::Fenced) if it finds
    /// changes and the lease has been lost.
    async fn offer(&self, consumer: &Consumer, offer: &Offer) -> Result<Offered>;

    /// Notes that the consumer has the changes of the offer with this number.
    async fn acknowledge(
        &self,
        consumer: &Consumer,
        number: u64,
        changes: &[(Key, Reading)],
    ) -> Result<()>;

    /// All the consumers, in order.
    async fn list_consumers(&self) -> Result<Vec<ConsumerStatus>>;

    /// Deletes a consumer whose lease this owner has, in bounded steps.
    async fn delete_consumer(&self, consumer: &Consumer, owner: u64) -> Result<()>;
}
