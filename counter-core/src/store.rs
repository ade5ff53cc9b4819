use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{
    Batch, Entry, Error, Guarantee, Key, Laggards, Outcome, Peek, Purged, Reading, Records, Result,
    Retirement, Scan, Selection, Stats, Writer,
    settle::{Chunk, Settlement, Standing, WriterId},
};

/// A backend. Applications call one through [`Counters`](crate::Counters).
///
/// Five methods are required. What only some stores can do is a small trait each, which a store
/// hands out or refuses as [`Unsupported`](crate::ErrorKind::Unsupported). A store that wraps another
/// passes each on in one line. A backend that has transactions gets all of this from
/// [`GroupCommit`](crate::commit::GroupCommit).
///
/// Every call has a deadline. Dropping a call's future harms no other call, and leaves a write's
/// outcome unknown.
#[async_trait]
pub trait CounterStore: Send + Sync + 'static {
    /// Applies a batch, all or nothing, after [validating](Batch::validate) it.
    async fn apply(&self, batch: Batch) -> Result<Outcome>;

    /// One reading for each key, in order. The keys need not be read at the same moment.
    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>>;

    /// Returns once every write acknowledged before the call is in the backing store's counters, and
    /// every pending add whose transaction had committed.
    async fn flush(&self) -> Result<()>;

    /// Flushes and stops. Later calls fail as [`Closed`](crate::ErrorKind::Closed), but for `close`.
    async fn close(&self) -> Result<()>;

    /// What this store promises.
    fn guarantee(&self) -> Guarantee;

    /// Reads past any cache, and brings the cache up to date.
    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.read(keys).await
    }

    /// A snapshot of the store's health.
    fn stats(&self) -> Stats {
        Stats::default()
    }

    /// Its memory, if it takes adds there. A handle asks once, and keeps the answer.
    fn buffer(self: Arc<Self>) -> Option<Arc<dyn Buffer>> {
        None
    }

    /// What lists its counters.
    fn scanner(&self) -> Result<&dyn Scanner> {
        Err(Error::unsupported("list its counters"))
    }

    /// What removes counters faster than batches can. A store that remembers values, as a cache does,
    /// must not pass this on.
    fn purger(&self) -> Option<&dyn Purger> {
        None
    }

    /// What it keeps beside its counters.
    fn records(&self) -> Result<&dyn Records> {
        Err(Error::unsupported("tell its identity or look tokens up"))
    }

    /// What takes the flushes of write-behind.
    fn writers(&self) -> Result<&dyn Writers> {
        Err(Error::unsupported("stand behind write-behind"))
    }
}

/// The calls that a write-behind store answers from memory.
#[async_trait]
pub trait Buffer: Send + Sync {
    /// Adds without telling the value, which therefore need not be loaded.
    async fn record(&self, key: &Key, delta: i64) -> Result<()>;

    /// [`record`](Self::record), if it can be done without waiting. `false` means that nothing
    /// happened.
    fn try_record(&self, key: &Key, delta: i64) -> bool;

    /// As [`record`](Self::record), for a valid batch of plain adds. `false` means that nothing
    /// happened, and that the batch has to be applied in the usual way.
    async fn record_batch(&self, _batch: &Batch) -> Result<bool> {
        Ok(false)
    }

    /// A capped add that applies, if it can without waiting: the reading that it leaves. `None` means
    /// that nothing happened.
    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading>;

    /// What is known, without I/O, about a capped add.
    fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek;

    /// As [`Writers::wait_for_writers`], for every writer but this buffer's own.
    async fn wait_for_other_writers(&self) -> Result<Laggards>;

    /// The store that it flushes to.
    fn backing(&self) -> Arc<dyn CounterStore>;
}

/// Lists a store's counters.
#[async_trait]
pub trait Scanner: Send + Sync {
    /// The rows that the scan asks for.
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>>;
}

/// Removes ranges of counters.
#[async_trait]
pub trait Purger: Send + Sync {
    /// Removes the first of the selected counters whose ids are above `after`, as a batch would.
    /// `None` means that it cannot do so now, and has changed nothing.
    async fn purge_some(&self, selection: &Selection, after: &str) -> Result<Option<Purged>>;
}

/// Keeps write-behind's writers, and takes their flushes; see [`settle`](crate::settle).
#[async_trait]
pub trait Writers: Send + Sync {
    /// Registers a writer, with mark 0.
    async fn open_writer(&self) -> Result<WriterId>;

    /// Applies a writer's chunk if it is the next one. Safe to repeat after any error.
    ///
    /// One call never sends a chunk again once it may have applied, so a chunk that is skipped on
    /// its first call was somebody else's. Any error but
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) means that this call changed nothing.
    async fn settle(&self, chunk: &Chunk) -> Result<Settlement>;

    /// Fences a writer for good, keeps its mark, and ends its holds. It returns the units that it has
    /// charged or released of each, by key. For a writer that is retired or unknown it does nothing, so it is safe to repeat.
    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>>;

    /// What decides whether this writer's deltas for these keys may be applied here. By the store's
    /// clock, the writer is no older than `opened`.
    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Result<Standing>;

    /// The writers that are not retired, by id.
    async fn list_writers(&self) -> Result<Vec<Writer>>;

    /// Asks a writer to flush, and returns the request's number, which is higher than any before. The
    /// answers to its chunks [tell it](Settlement::flush_request) until it [has](Chunk::with_flush_done).
    /// It is 0 for a writer that has flushed everything and closed.
    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64>;

    /// Waits, until the deadline at most, for the writers to flush all that they acknowledged before
    /// now, and returns those that have not.
    async fn wait_for_writers(&self) -> Result<Laggards>;
}
