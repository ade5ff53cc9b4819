use std::{fmt, time::Duration};

use async_trait::async_trait;

use crate::{
    Batch, Entry, Error, ErrorKind, Guarantee, Key, Laggards, Order, Outcome, Peek, Reading,
    Result, Retirement, Scan, Selection, Stats, TokenUse, Writer,
    limits::BATCH_OPERATIONS,
    protocol::{TokioClock, barrier},
    settle::{Chunk, Settlement, Standing, WriterId},
};

const USUAL_DEADLINE: Duration = Duration::from_secs(10);

/// A backend. Applications call one through [`Counters`](crate::Counters).
///
/// Five methods are required. Each provided one is either correct for any store or answers
/// [`Unsupported`](ErrorKind::Unsupported); a store that wraps another overrides them all.
///
/// Every call has a deadline. Dropping a call's future harms no other call, and leaves a write's
/// outcome unknown.
#[async_trait]
pub trait CounterStore: Send + Sync + 'static {
    /// Applies a batch, all or nothing, after [validating](Batch::validate) it.
    async fn apply(&self, batch: Batch) -> Result<Outcome>;

    /// One reading for each key, in order. The keys need not be read at the same moment.
    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>>;

    /// Returns once every write acknowledged before the call is in the backing store.
    async fn flush(&self) -> Result<()>;

    /// Flushes and stops. Later calls fail as [`Closed`](ErrorKind::Closed), but for `close`.
    async fn close(&self) -> Result<()>;

    /// What this store promises.
    fn guarantee(&self) -> Guarantee;

    /// Adds without telling the value, which spares write-behind from loading it.
    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.apply(Batch::new().add(key, delta)).await.map(drop)
    }

    /// [`record`](Self::record), if it can be done without waiting. `false` means that nothing
    /// happened.
    fn try_record(&self, _key: &Key, _delta: i64) -> bool {
        false
    }

    /// A capped add that applies, if it can without waiting: the reading that it leaves. `None` means
    /// that nothing happened.
    fn try_add_capped(&self, _key: &Key, _delta: i64, _cap: i64) -> Option<Reading> {
        None
    }

    /// What is known, without I/O, about a capped add.
    fn peek(&self, _key: &Key, _delta: i64, _cap: i64) -> Peek {
        Peek::Unknown
    }

    /// Reads past any cache, and brings the cache up to date.
    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.read(keys).await
    }

    /// The rows that the scan asks for.
    async fn scan(&self, _scan: &Scan) -> Result<Vec<Entry>> {
        Err(unsupported("list its counters"))
    }

    /// Removes the selected counters, a batch at a time, and tells how many there were.
    async fn purge(&self, selection: &Selection) -> Result<u64> {
        purge_by_batches(self, selection).await
    }

    /// Does a bounded amount of clearing up: expired tokens, forgotten members, tombstones.
    async fn maintain(&self) -> Result<Maintenance> {
        Ok(Maintenance::default())
    }

    /// The identity of the stored data, which caches and journals are tied to.
    async fn store_id(&self) -> Result<StoreId> {
        Err(unsupported("stand behind a cache or a journal"))
    }

    /// Registers a write-behind writer, with mark 0.
    async fn open_writer(&self) -> Result<WriterId> {
        Err(unsupported("stand behind write-behind"))
    }

    /// Applies a writer's chunk if it is the next one. Safe to repeat after any error.
    ///
    /// One call never sends a chunk again once it may have applied, so a chunk that is skipped on
    /// its first call was somebody else's. Any error but
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) means that this call changed nothing.
    async fn settle(&self, _chunk: &Chunk) -> Result<Settlement> {
        Err(unsupported("stand behind write-behind"))
    }

    /// Fences a writer for good, keeps its mark, and ends its holds, which it returns by key. For
    /// a writer that is retired or unknown it does nothing, so it is safe to repeat.
    async fn retire_writer(&self, _writer: WriterId, _how: Retirement) -> Result<Vec<(Key, i64)>> {
        Err(unsupported("stand behind write-behind"))
    }

    /// What decides whether a journal with this writer's deltas for these keys may be applied here.
    /// The default suits a store that is never copied or restored, and forgets no writer.
    async fn standing(&self, _writer: WriterId, _keys: &[Key]) -> Result<Standing> {
        Ok(Standing::default())
    }

    /// The writers that are not retired, by id.
    async fn writers(&self) -> Result<Vec<Writer>> {
        Err(unsupported("stand behind write-behind"))
    }

    /// Asks a writer to flush, and returns the request's number, which is higher than any before. The
    /// answers to its chunks [tell it](Settlement::flush_request) until it [has](Chunk::with_flush_done).
    async fn ask_to_flush(&self, _writer: WriterId) -> Result<u64> {
        Err(unsupported("ask its writers to flush"))
    }

    /// Waits, until the deadline at most, for the writers of other stores to flush all that they
    /// acknowledged before now, and returns those that have not.
    async fn wait_for_writers(&self) -> Result<Laggards> {
        barrier::pass(self, &TokioClock::default(), None, USUAL_DEADLINE).await
    }

    /// The outcome of the batch that first used this token, if the store remembers it.
    async fn token_use(&self, _token: &str) -> Result<Option<TokenUse>> {
        Err(unsupported("look tokens up"))
    }

    /// Says that these tokens will never be used again, so the store may forget them early.
    async fn forget_tokens(&self, _tokens: &[String]) -> Result<()> {
        Ok(())
    }

    /// A snapshot of the store's health.
    fn stats(&self) -> Stats {
        Stats::default()
    }
}

/// The default [`CounterStore::purge`].
pub async fn purge_by_batches(
    store: &(impl CounterStore + ?Sized),
    selection: &Selection,
) -> Result<u64> {
    let (mut removed, mut after) = (0, String::new());
    loop {
        let scan = Scan::new(selection, Order::Id { after }, BATCH_OPERATIONS)?;
        let unfinished = |error| unfinished_purge(error, removed > 0);
        let page = store.scan(&scan).await.map_err(unfinished)?;
        let Some(last) = page.last() else {
            return Ok(removed);
        };
        after = last.id().to_owned();
        let keys = page.iter().map(Entry::key);
        let removal = store.apply(keys.fold(Batch::new(), Batch::remove));
        drop(removal.await.map_err(unfinished)?);
        removed += page.len() as u64;
    }
}

/// The error of one step would say that nothing has changed, though earlier steps have applied.
pub(crate) fn unfinished_purge(error: Error, has_begun: bool) -> Error {
    if !has_begun {
        return error;
    }
    let message = format!(
        "the purge is unfinished, and safe to repeat: {}",
        error.message()
    );
    Error::new(ErrorKind::OutcomeUnknown, message).with_source(error)
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this store cannot {what}"))
}

/// What one round of maintenance cleared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Maintenance {
    /// Tokens past their retention time.
    pub tokens: u64,
    /// Members of removed counters.
    pub members: u64,
    /// Rows of removed counters.
    pub tombstones: u64,
    /// Silent writers that were retired.
    pub writers: u64,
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
