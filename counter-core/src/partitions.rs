//! Which part of a partitioned store a counter is in.

use std::collections::BTreeMap;

use crate::{Batch, Error, ErrorKind, Key, Operation, Result};

/// How a store such as Redis divides its counters. A batch must keep to one *partition*.
///
/// A counter's partition comes from its id alone, so all names and periods of one id are together.
/// If the id has a *tag* in braces, as `{team:7}user:9` has, only the tag counts.
///
/// Such a store also grants no escrow, and fences no write-behind writer: one that is retired is
/// merely taken off the list until it flushes again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Partitions(u16);

impl Partitions {
    /// One partition, which holds everything.
    pub const ONE: Self = Self(1);
    /// The most that a store can have.
    pub const MOST: u16 = 16_384;

    /// So many partitions.
    ///
    /// # Errors
    /// Unless it is a power of two, up to [`MOST`](Self::MOST).
    pub fn new(count: u16) -> Result<Self> {
        match count.is_power_of_two() && count <= Self::MOST {
            true => Ok(Self(count)),
            false => Err(Error::invalid(format!(
                "{count} partitions were asked for; it must be a power of two, up to {}",
                Self::MOST
            ))),
        }
    }

    /// How many there are. They are numbered from 0.
    pub const fn count(self) -> u16 {
        self.0
    }

    /// The partition of a counter.
    pub fn of(self, key: &Key) -> u16 {
        match self {
            Self::ONE => 0,
            _ => self.of_id(key.id()),
        }
    }

    /// The partition of every counter with this id. The function is a stored format.
    pub fn of_id(self, id: &str) -> u16 {
        // A checksum is linear, so its own bits would spread numbered ids unevenly.
        let mixed = crc32fast::hash(tag_of(id).as_bytes()).wrapping_mul(0x9e37_79b1);
        ((u64::from(mixed) * u64::from(self.0)) >> 32) as u16
    }

    /// The partition of all of a batch's counters.
    ///
    /// # Errors
    /// [`Unsupported`](ErrorKind::Unsupported) if they are not all in one.
    pub fn of_batch(self, batch: &Batch) -> Result<u16> {
        self.shared_by(batch.operations().iter().map(Operation::key))
    }

    pub(crate) fn shared_by<'a>(self, keys: impl IntoIterator<Item = &'a Key>) -> Result<u16> {
        let mut keys = keys.into_iter();
        let Some(first) = keys.next().filter(|_| self != Self::ONE) else {
            return Ok(0);
        };
        let partition = self.of(first);
        let Some(other) = keys.find(|key| self.of(key) != partition) else {
            return Ok(partition);
        };
        let message = format!(
            "{first} and {other} are in different partitions of this store, so they cannot change \
             together; ids that have the same tag in braces, such as \"{{team:7}}ann\" and \
             \"{{team:7}}bo\", are always in one"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// A token that says which partition it is used in, so that [forgetting](crate::Records::forget_tokens)
    /// it need not ask them all.
    pub fn placed_token(self, token: String, partition: u16) -> String {
        match self {
            Self::ONE => token,
            _ => format!("{token}\u{1}{partition}"),
        }
    }

    /// The partition that a [placed token](Self::placed_token) names.
    pub fn place_of_token(self, token: &str) -> Option<u16> {
        let partition = token.rsplit_once('\u{1}')?.1.parse().ok()?;
        (partition < self.0).then_some(partition)
    }

    /// The items by the partitions of their keys. Those of one partition keep their order.
    pub fn split<T>(
        self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> &Key,
    ) -> BTreeMap<u16, Vec<T>> {
        let mut parts = BTreeMap::<_, Vec<T>>::new();
        for item in items {
            parts.entry(self.of(key(&item))).or_default().push(item);
        }
        parts
    }
}

/// What lies between the first `{` and the next `}`, or the whole id if that is nothing.
pub(crate) fn tag_of(id: &str) -> &str {
    let tag = id.split_once('{').and_then(|it| it.1.split_once('}'));
    tag.map(|it| it.0).filter(|it| !it.is_empty()).unwrap_or(id)
}
