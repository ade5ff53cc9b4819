//! What the protocol needs of a database.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{Error, Key, Origin, Reading, Refusal, Retirement, TokenUse, settle::WriterId};

/// The result of one step on a database.
pub type Step<T> = Result<T, Failure>;

/// Why a step failed. After any failure in a transaction, the protocol rolls it back.
#[derive(Clone, Debug)]
pub enum Failure {
    /// Another transaction held a row's lock for longer than the [`Wait`].
    Blocked(Error),
    /// A deadlock, a serialization failure or a busy file. Nothing was applied.
    Conflict(Error),
    /// An [`Increment`] left the range of an `i64`. The statement did nothing.
    Overflow,
    /// The database said no, and would again. Nothing was applied.
    Rejected(Error),
    /// No answer can be trusted: the step may have run, or may yet.
    Lost(Error),
}

impl Failure {
    /// What the failure means when it answers a commit. Only a conflict is documented to have rolled
    /// back; PostgreSQL can report a cancellation after it has committed.
    pub(crate) fn during_commit(self) -> Self {
        match self {
            Self::Conflict(_) => self,
            other => Self::Lost(other.into_error()),
        }
    }

    /// The same failure with another cause.
    pub(crate) fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Blocked(error) => Self::Blocked(change(error)),
            Self::Conflict(error) => Self::Conflict(change(error)),
            Self::Overflow => Self::Overflow,
            Self::Rejected(error) => Self::Rejected(change(error)),
            Self::Lost(error) => Self::Lost(change(error)),
        }
    }

    /// The cause, as an error of kind `NotApplied` unless the adapter knew better.
    pub fn into_error(self) -> Error {
        match self {
            Self::Overflow => Error::invalid("a value would overflow a 64-bit integer"),
            Self::Blocked(error)
            | Self::Conflict(error)
            | Self::Rejected(error)
            | Self::Lost(error) => error,
        }
    }
}

/// How long a step waits for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Not at all.
    Never,
    /// Long enough for another store's group commit: 50 ms.
    Brief,
    /// A second.
    Long,
    /// As the caller's own transaction is set up to.
    Callers,
}

/// A counter's row. Its reading is absent for a tombstone, and for a placeholder that was made to
/// be locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    /// Value, held units and version.
    pub reading: Reading,
    /// Only members of this generation count. It is the version of the last `remove`, or the
    /// version floor when the row was made.
    pub generation: u64,
}

/// Plain adds to one key, summed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Increment {
    /// The counter.
    pub key: Key,
    /// Added to the value.
    pub delta: i64,
    /// Added to the version.
    pub versions: u32,
}

/// A member's row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// The counter.
    pub key: Key,
    /// See [`Row::generation`].
    pub generation: u64,
    /// Who.
    pub member: String,
}

/// The one outcome of a token.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TokenRecord {
    /// Of the batch that first used the token.
    pub fingerprint: [u8; 16],
    /// Its refusal, if it had one.
    pub refusal: Option<Refusal>,
    /// Its readings, in the outcome's order.
    pub readings: Vec<Reading>,
}

impl From<&TokenRecord> for TokenUse {
    fn from(record: &TokenRecord) -> Self {
        Self::new(record.refusal, record.readings.clone())
    }
}

/// A write-behind writer's row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WriterRow {
    /// The number of the last applied chunk.
    pub mark: u64,
    /// The indexes of the deltas that this chunk dropped.
    pub dropped: Vec<usize>,
    /// How the writer was fenced, if it was.
    pub retired: Option<Retirement>,
    /// Where it runs, if it has said.
    pub origin: Option<Origin>,
    /// The number of the latest barrier's request. Storing the row leaves it as it is.
    pub flushes_asked: u64,
    /// The latest such request that the writer has met.
    pub flushes_done: u64,
    /// The tag of the last applied chunk.
    pub tag: Option<u32>,
}

/// Changes to rows and tokens that the transaction has locked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writes {
    /// New contents of counter rows.
    pub rows: Vec<(Key, Row)>,
    /// The keys among those that were `set`. A recount made before that no longer holds.
    pub overwritten: BTreeSet<Key>,
    /// Who is (`true`) or is no longer a member.
    pub members: BTreeMap<Member, bool>,
    /// First outcomes of tokens.
    pub tokens: Vec<(String, TokenRecord)>,
    /// How long those of them are kept that do not get the store's retention.
    pub token_lives: BTreeMap<String, Duration>,
    /// Keys that maintenance should look at: removed ones, and placeholders that stayed absent.
    pub sweep: Vec<Key>,
    /// Nothing changes, but an answer will confirm an earlier write. A database may show a commit
    /// before that is durable, so this transaction's commit must wait for the disk all the same.
    pub confirms: bool,
}

/// A source of sessions.
#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// A session with no transaction open. Dropping it rolls back any that it then has.
    async fn session(&self) -> Step<Box<dyn Session>>;

    /// How many sessions may wait long for a lock without leaving other calls short of one.
    fn spare_sessions(&self) -> usize {
        4
    }
}

/// One connection. Lists of keys, tokens and members come sorted, each item once, and answers
/// keep their order.
#[async_trait]
pub trait Session: Send {
    /// Committed readings, taking no lock. A key without a row reads absent at the version floor.
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>>;

    /// Whether [`add`](Self::add) is available; Oracle's MySQL has no `RETURNING`.
    fn can_add(&self) -> bool;

    /// Applies the increments in one statement, all or nothing, and returns the new readings.
    /// Outside a transaction it commits, and waits for locks briefly at most. In the caller's
    /// transaction it gets one increment.
    async fn add(&mut self, increments: &[Increment]) -> Step<Vec<Reading>>;

    /// Starts a transaction at READ COMMITTED.
    async fn begin(&mut self, wait: Wait) -> Step<()>;

    /// Changes how long the transaction's later steps wait.
    async fn set_wait(&mut self, wait: Wait) -> Step<()>;

    /// Locks tokens, used or not, and returns the records of the used ones.
    async fn lock_tokens(&mut self, tokens: &[&str]) -> Step<Vec<Option<TokenRecord>>>;

    /// Locks rows, making a placeholder at the version floor for each that is missing.
    async fn lock_rows(&mut self, keys: &[Key]) -> Step<Vec<Row>>;

    /// Whether each member is stored. Their counters' rows are locked.
    async fn has_members(&mut self, members: &[Member]) -> Step<Vec<bool>>;

    /// Stores changes in the transaction.
    async fn write(&mut self, writes: &Writes) -> Step<()>;

    /// Locks and increments any number of rows in the transaction, by one version each.
    async fn add_in_bulk(&mut self, deltas: &[(Key, i64)]) -> Step<()>;

    /// Makes a writer's row in the transaction: under the `wanted` id unless that has one, or else
    /// under an id that nobody has had.
    async fn insert_writer(&mut self, wanted: Option<WriterId>) -> Step<WriterId>;

    /// Locks a writer's row.
    async fn lock_writer(&mut self, writer: WriterId) -> Step<Option<WriterRow>>;

    /// A locked writer's holds, by key: all of them, or those that it has on these keys.
    async fn holds(&mut self, writer: WriterId, keys: Option<&[Key]>) -> Step<Vec<(Key, i64)>>;

    /// Replaces these holds of a locked writer; 0 deletes one.
    async fn write_holds(&mut self, writer: WriterId, holds: &[(Key, i64)]) -> Step<()>;

    /// Stores a locked writer's row, and notes that the writer was seen.
    async fn write_writer(&mut self, writer: WriterId, row: &WriterRow) -> Step<()>;

    /// Commits.
    async fn commit(&mut self) -> Step<()>;

    /// Rolls back the transaction, if one is open.
    async fn rollback(&mut self) -> Step<()>;
}
