//! The tables of a store, as the rules see them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    Consumer, Key, OnExpiry, Origin, Reading, Retirement, TokenUse,
    feed::{ConsumerRow, FeedChange, Mark},
    settle::WriterId,
};

/// A counter's row. Its reading is absent if the counter was removed, or was only locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    /// Value, held units and version.
    pub reading: Reading,
    /// Only members of this generation count. It is the version of the last `remove`, or the
    /// version at which the row was made.
    pub generation: u64,
    /// See [`Entry::charged`](crate::Entry::charged).
    pub charged: i64,
}

impl Row {
    /// The row of a key that has none. `version_floor` is at least the version of every row that the
    /// store has deleted, so it is 0 in a store that deletes none.
    pub const fn absent(version_floor: u64) -> Self {
        Self {
            reading: Reading::absent(version_floor),
            generation: version_floor,
            charged: 0,
        }
    }
}

/// A member's row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// The counter.
    pub key: Key,
    /// See [`Row::generation`].
    pub generation: u64,
    /// Who is counted.
    pub member: String,
}

/// A reservation's row, apart from its time, which only the store knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReservationRow {
    /// The units that it holds while it is open.
    pub amount: i64,
    /// What expiry does with them.
    pub on_expiry: OnExpiry,
    /// Whether it has ended, and how.
    pub state: ReservationState,
}

/// How far a reservation has come. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReservationState {
    /// It holds its units, even past its deadline.
    Open = 0,
    /// It was committed while it was open.
    Committed = 1,
    /// It was committed after its expiry.
    CommittedLate = 2,
    /// It was cancelled, perhaps before it was made.
    Cancelled = 3,
    /// It has expired, and can still be committed.
    Expired = 4,
}

impl ReservationState {
    /// Each at the index of its number.
    pub const ALL: [Self; 5] = [
        Self::Open,
        Self::Committed,
        Self::CommittedLate,
        Self::Cancelled,
        Self::Expired,
    ];
}

/// An add that a caller's transaction has committed, and that is not yet in its counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pending {
    /// The row's number, from 1. Numbers rise, but their rows do not commit in that order.
    pub seq: u64,
    /// The counter.
    pub key: Key,
    /// What to add.
    pub delta: i64,
}

/// A token's row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct TokenRecord {
    /// Identifies the operations of the batch that first used the token.
    pub fingerprint: [u8; 16],
    /// What became of that batch.
    pub outcome: TokenUse,
}

/// A write-behind writer's row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WriterRow {
    /// The number of the last applied chunk.
    pub mark: u64,
    /// The indexes of the deltas that this chunk dropped.
    pub dropped: Vec<usize>,
    /// The tag of this chunk.
    pub tag: Option<u32>,
    /// How the writer was retired, if it was.
    pub retired: Option<Retirement>,
    /// Where it runs, if it has said.
    pub origin: Option<Origin>,
    /// The number of the latest request that it flush.
    pub flushes_asked: u64,
    /// The latest such request that it has met.
    pub flushes_done: u64,
    /// The number of the last chunk that was declined, or 0. A guarded commit of a chunk with this
    /// number may be an earlier sending that has arrived late, and so must miss.
    pub declined: u64,
}

/// The row of a writer's hold on one counter. A hold of no units has no row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hold {
    /// Its part of the counter's held units.
    pub units: i64,
    /// If it is lent to the store: how many of those units batches have drawn.
    pub drawn: Option<i64>,
}

/// Rows of one table that a write needs. Each list is sorted, and has each item once.
///
/// A transaction asks for them in the order of these variants, which is the order of locks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wanted {
    /// Lock this writer's row, and first make a blank one if there is none. Without an id, make one
    /// under an id that nobody has had.
    NewWriter(Option<WriterId>),
    /// Lock this writer's row, if there is one.
    Writer(WriterId),
    /// Read all the holds of a writer whose row is locked. Batches may still draw on them.
    AllHolds(WriterId),
    /// Lock these tokens, whether or not they have been used.
    Tokens(Vec<String>),
    /// Lock these counters, whether or not they have rows.
    Counters(Vec<Key>),
    /// Find out which of these members are stored. Their counters are locked.
    Members(Vec<Member>),
    /// Read the first so many members of the same counter and generation that come after this one. The
    /// counter is locked.
    MembersAfter(Member, usize),
    /// Read those of these reservations that are stored. Their counters are locked.
    Reservations(Vec<(Key, String)>),
    /// Read at most so many open reservations of these locked counters that are past their deadline.
    Due(Vec<Key>, usize),
    /// Read those of these pending adds that are still there. Their counters are locked.
    Pending(Vec<u64>),
    /// Lock those holds that the writer has on these keys.
    Holds(WriterId, Vec<Key>),
    /// Lock this consumer of a feed, whether or not it has a row.
    Consumer(Consumer),
    /// Read the marks that a locked consumer has on these keys.
    Marks(Consumer, Vec<Key>),
}

impl Wanted {
    pub(crate) fn is_nothing(&self) -> bool {
        match self {
            Self::NewWriter(_)
            | Self::Writer(_)
            | Self::AllHolds(_)
            | Self::MembersAfter(..)
            | Self::Consumer(_) => false,
            Self::Holds(_, keys)
            | Self::Counters(keys)
            | Self::Due(keys, _)
            | Self::Marks(_, keys) => keys.is_empty(),
            Self::Reservations(names) => names.is_empty(),
            Self::Pending(numbers) => numbers.is_empty(),
            Self::Tokens(tokens) => tokens.is_empty(),
            Self::Members(members) => members.is_empty(),
        }
    }
}

/// What a store has of the rows that are [`Wanted`]. The other tables' parts stay empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Loaded {
    /// The writer.
    pub writer: Option<(WriterId, WriterRow)>,
    /// The holds that have rows.
    pub holds: BTreeMap<Key, Hold>,
    /// The tokens that have been used.
    pub tokens: BTreeMap<String, TokenRecord>,
    /// One row for each key, in order. A key without one gets [`Row::absent`].
    pub counters: Vec<Row>,
    /// The members that are stored.
    pub members: BTreeSet<Member>,
    /// The reservations, by counter and id.
    pub reservations: BTreeMap<(Key, String), ReservationRow>,
    /// The pending adds, in any order.
    pub pending: Vec<Pending>,
    /// The consumer, if it has a row.
    pub consumer: Option<ConsumerRow>,
    /// Its marks.
    pub marks: BTreeMap<Key, Mark>,
}

/// Changes to rows that the transaction has locked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Effects {
    /// The new rows of counters, in key order.
    pub counters: Vec<(Key, Row)>,
    /// The keys among those whose values were replaced. A recount from before that no longer holds.
    pub overwritten: BTreeSet<Key>,
    /// Counters that may have left rows which no call can see: removed ones, and absent ones that
    /// were only locked. The store may clear those up, now or later.
    pub sweep: Vec<Key>,
    /// Who is (`true`) or is no longer a member.
    pub members: BTreeMap<Member, bool>,
    /// The new rows of reservations. An open one has its deadline after the time given, and one that
    /// has ended is to be kept for the store's retention time.
    pub reservations: BTreeMap<(Key, String), (ReservationRow, Option<Duration>)>,
    /// Pending adds that are now in these counters, and whose rows are to be deleted. Such a write
    /// leaves a recount's differences as they are, like one in a caller's transaction.
    pub folded: Vec<u64>,
    /// Tokens that are used for the first time. Each is to be kept for at least the time given, or
    /// else for the store's retention time.
    pub tokens: BTreeMap<String, (TokenRecord, Option<Duration>)>,
    /// Tokens that nobody will use again, which the store may delete. They are not locked.
    pub spent_tokens: Vec<String>,
    /// The new row of a writer.
    pub writer: Option<WriterChange>,
    /// The new rows of holds. One of no units is to be deleted.
    pub holds: Vec<(WriterId, Key, Hold)>,
    /// The new rows of a feed's consumer.
    pub feed: Option<FeedChange>,
    /// An answer will confirm an earlier write. A database may show a commit before that is durable,
    /// so this transaction's commit must wait for the disk even if it changes nothing.
    pub confirms: bool,
}

/// The new row of a writer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WriterChange {
    /// Which writer.
    pub id: WriterId,
    /// Its row.
    pub row: WriterRow,
    /// Whether the store is to note the present time as the one at which it last saw the writer.
    pub is_seen: bool,
}
