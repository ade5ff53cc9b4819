//! What the store asks of Redis.
//!
//! A partition has three things. *Rows* are values under names. *Entries* are names without values,
//! kept in order. The *index* has, in order, the names of the counters that exist or have held units.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Durability, Key, Partitions, Reading, StoreId, async_trait,
    commit::{Failure, Step},
    rules::Plan,
};

/// A name or a value.
pub type Bytes = Vec<u8>;

/// The answer to one [`Read`] or [`Change`].
pub type Found = Vec<Option<Bytes>>;

/// Runs requests on the partitions' primaries.
#[async_trait]
pub trait Server: Send + Sync + 'static {
    /// Runs a request at most once, and within a time limit of its own. It answers a change only once
    /// that is as safe as [`durability`](Self::durability) says. Any failure but
    /// [`Lost`](counter_core::commit::Failure::Lost) means that the request has not run and never will.
    async fn run(&self, partition: u16, request: &Request) -> Step<Reply>;

    /// Which changes a crash or a failover can lose.
    fn durability(&self) -> Durability;

    /// Where the partitions are, and how large.
    async fn placement(&self, _partitions: Partitions) -> Step<Placement> {
        Err(Failure::unsupported("tell where its partitions are"))
    }

    /// Gives up its connections.
    fn close(&self) {}
}

/// Where a store's partitions are.
pub struct Placement {
    /// The address of each primary, even if it has none.
    pub primaries: Vec<String>,
    /// For each partition, the index of its primary and how many rows it has.
    pub partitions: Vec<(usize, u64)>,
}

/// The names from `from` up to, but without, `to`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Range {
    pub from: Bytes,
    pub to: Bytes,
}

/// One atomic step on one partition. Its fields take effect in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// The store that the partition must be part of.
    pub store: Option<StoreId>,
    /// Rows that must have these values, or be absent.
    pub expected_rows: BTreeMap<Bytes, Option<Bytes>>,
    /// Entries that must be there, or not.
    pub expected_entries: BTreeMap<Bytes, bool>,
    /// The transaction, or 0. Whatever the answer, its leases end unless this request takes them again.
    pub owner: u64,
    /// Counters that nobody else may lease or write for half a second. Without that, a transaction on
    /// a busy counter would never find it unchanged. No count depends on a lease.
    pub leases: Vec<Bytes>,
    /// What to read.
    pub reads: Vec<Read>,
    /// What to write.
    pub change: Option<Change>,
}

/// A question to a partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    /// The value of each of these rows.
    Rows(Vec<Bytes>),
    /// Some value for each of these entries that is there.
    Entries(Vec<Bytes>),
    /// Some value for each of these members that is one of its counter's present generation.
    Members(Vec<(Key, String)>),
    /// The first so many entries of these ranges, taken in turn. Each is followed by the row of that name.
    Listed(Vec<Range>, usize),
    /// How many entries a range has, in eight bytes.
    Count(Range),
    /// So many pages of the index, from the one on which the range starts. First comes the name at which
    /// the next page starts, if that is in the range. Then come names, each followed by its row. They are
    /// in no order, and some may be outside the range.
    Counters(Range, usize),
}

/// A write.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// What a transaction has decided. It answers nothing.
    Writes(Writes),
    /// A guarded commit. It answers a counter's row for each of the plan's readings.
    Plan {
        /// It has no writer.
        plan: Plan,
        /// The life of a token that has none of its own.
        token_retention: Duration,
        /// How long an ended reservation is kept.
        reservation_retention: Duration,
    },
    /// A partition's part of a chunk, which applies if the writer's mark there is lower than its number.
    /// It answers the mark's row, which keeps the mark from before, so a resend gets the same answer.
    Part {
        /// The name of the mark's row.
        mark: Bytes,
        /// The chunk's number.
        number: u64,
        /// One that would overflow is dropped, and the mark's row lists its index.
        deltas: Vec<(Key, i64)>,
    },
}

/// New contents. `None` and `false` delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Writes {
    pub rows: BTreeMap<Bytes, Option<Bytes>>,
    pub entries: BTreeMap<Bytes, bool>,
    /// Only names that are not in the index yet may be added.
    pub index: BTreeMap<Bytes, bool>,
    /// Whether it adds one to the partition's [changes](Reply::changes), as a plan and a part do.
    pub is_counted: bool,
    /// Whether a server that is out of memory takes it, since it makes room now or later.
    pub makes_room: bool,
}

impl Writes {
    /// Even a write of nothing waits for the disk and the replicas, and a full server takes it.
    pub(super) fn nothing() -> Self {
        Self {
            makes_room: true,
            ..Self::default()
        }
    }
}

/// A partition's answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reply {
    /// Unless this is `Done`, nothing was read or written.
    pub status: Status,
    /// The server's time since 1970, in whole milliseconds.
    pub now: Duration,
    /// How many requests have changed what a dump would hold.
    pub changes: u64,
    /// The version of each counter that has no row.
    pub floor: u64,
    /// One for each read, and then one for the change.
    pub found: Vec<Found>,
}

impl Reply {
    pub(super) fn absent(&self) -> Reading {
        Reading::absent(self.floor)
    }

    pub(super) fn into_first(self) -> Found {
        self.found.into_iter().next().unwrap_or_default()
    }
}

/// What became of a request. The numbers are those of the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// All of it has run.
    Done = 0,
    /// Something is not as it was expected.
    Changed = 1,
    /// The plan's guard does not hold.
    Missed = 2,
    /// Another transaction has leased one of its counters.
    Leased = 3,
    /// The partition does not exist.
    NoStore = 4,
    /// The partition is another store's.
    OtherStore = 5,
}
