#![deny(clippy::missing_trait_methods)]

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Counters, Durability, Entry, Error, ErrorKind, Freshness, Guarantee, Key,
    Laggards, Maintenance, Outcome, Peek, Reading, Result, Retirement, Scan, Selection, Stats,
    StoreId, TokenUse, Writer,
    limits::BATCH_OPERATIONS,
    protocol::{Clock, GatheredReads, barrier, purge_by_batches},
    settle::{Chunk, Settlement, Standing, WriterId},
};

use crate::{
    JournalMode, WriteBehindConfig,
    calls::Call,
    close::Ending,
    drain::{self, Drained},
    ledger::Ledger,
    shared::Shared,
    waiting::AnyClock,
};

/// A store that counts in memory, and flushes deltas to a backing store exactly once.
///
/// Plain adds are buffered, and so are capped ones with [escrow](WriteBehindConfig::escrow). A batch
/// with a token, a member, another bound, a `set` or a `remove` is decided by the backing store.
///
/// By default an add is synced to a [journal](WriteBehindConfig::journal) before it is acknowledged.
///
/// Call `close` before the process ends. Dropping the store starts a flush and does not wait for it.
/// What that does not store stays in the journal for the next process, or without one is lost, which
/// is logged, or else written to standard error.
///
/// ```
/// use counter_core::{Counters, Key};
/// use counter_memory::{VolatileStore, WriteBehind, WriteBehindConfig};
///
/// # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
/// let database = Counters::new(VolatileStore::new());
/// let store = WriteBehind::open(database.clone(), WriteBehindConfig::new()).await?;
/// let (counters, views) = (Counters::new(store), Key::new("views", 42)?);
/// counters.record(&views, 1).await?;
/// counters.flush().await?;
/// assert_eq!(database.get(&views).await?, 1);
/// counters.close().await
/// # }).unwrap();
/// ```
pub struct WriteBehind {
    /// Also in `shared`; here it is one step nearer to the hot path.
    ledger: Arc<Ledger>,
    shared: Arc<Shared>,
    loads: GatheredReads<AnyClock>,
    closed: tokio::sync::Mutex<Option<Result<()>>>,
}

impl WriteBehind {
    /// Takes a slot in the journals' folder, recovers the journals that dead processes left there,
    /// and starts flushing in the background of the current Tokio runtime. Closing this store closes
    /// `backing` too.
    ///
    /// A journal that needs [the operator's word](Self::drain_anyway) is left whole, logged as an
    /// error and counted in the statistics.
    ///
    /// # Errors
    /// If a setting is invalid; if `backing` does not answer, or cannot take flushes; if the folder
    /// cannot be written; or if a journal in it is damaged or a copy of one that has been applied, in
    /// which case that is left as it is.
    pub async fn open(backing: Counters, config: WriteBehindConfig) -> Result<Self> {
        drain::open(backing, config).await
    }

    /// Stores what dead processes left in the configuration's folder, and removes their journals. It
    /// creates no folder, and leaves `backing` open.
    ///
    /// # Errors
    /// As [`open`](Self::open); if a folder that is named does not exist; or if the counts cannot be
    /// stored, in which case they stay in their journal.
    pub async fn drain(backing: &Counters, config: WriteBehindConfig) -> Result<Drained> {
        drain::drain(backing, config).await
    }

    /// As [`drain`](Self::drain), with the operator's word that every journal there belongs in this
    /// store. It also applies one that was written for another place or store; one that is older than
    /// the store's memory of closed writers; one whose writer was retired before its counters were set
    /// or recounted; and what can be read of a damaged one, of which it keeps a copy.
    ///
    /// # Errors
    /// As `drain`.
    pub async fn drain_anyway(
        backing: &Counters,
        mut config: WriteBehindConfig,
    ) -> Result<Drained> {
        config.has_operators_word = true;
        drain::drain(backing, config).await
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(crate) async fn end(&self, ending: Ending) -> Result<()> {
        self.shared
            .close(ending, &mut *self.closed.lock().await)
            .await
    }

    pub(crate) fn new(shared: Arc<Shared>, loads: GatheredReads<AnyClock>) -> Self {
        Self {
            ledger: Arc::clone(&shared.ledger),
            shared,
            loads,
            closed: tokio::sync::Mutex::default(),
        }
    }

    fn call(&self) -> Call<'_> {
        Call::new(&self.shared, &self.loads)
    }
}

/// The lower of two levels. A level that this version does not know is the lowest.
fn weaker(own: Durability, stored: Durability) -> Durability {
    use Durability::{Durable, Flushed, Unsynced, Volatile, Written};
    let ladder = [Volatile, Flushed, Written, Unsynced, Durable];
    std::cmp::min_by_key(own, stored, |level| {
        ladder.iter().position(|it| it == level)
    })
}

fn not_a_backing_store<T>() -> Result<T> {
    let message = "a write-behind store cannot stand behind a cache or another write-behind store";
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[async_trait]
impl CounterStore for WriteBehind {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        self.call().apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.ledger.check_open()?;
        let mut readings = vec![Reading::absent(0); keys.len()];
        let parts = keys.chunks(BATCH_OPERATIONS);
        for (keys, readings) in parts.zip(readings.chunks_mut(BATCH_OPERATIONS)) {
            self.call().read(keys, readings).await?;
        }
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        self.ledger.check_open()?;
        self.shared.flush_all().await?;
        self.shared.tell_dropped()
    }

    async fn close(&self) -> Result<()> {
        self.end(Ending::Asked).await
    }

    fn guarantee(&self) -> Guarantee {
        let stored = self.shared.backing.store.guarantee().durability();
        let own = match self.shared.journal.as_ref().map(|journal| journal.mode) {
            None | Some(JournalMode::None) => Durability::Flushed,
            Some(JournalMode::Written) => Durability::Written,
            Some(JournalMode::Synced) => Durability::Durable,
        };
        let durability = weaker(own, stored);
        let staleness = self.shared.config.staleness();
        Guarantee::new(Freshness::Buffered { staleness }, durability)
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        match self.ledger.record(key, delta) {
            Ok(commit) => self.shared.acknowledge(commit).await,
            // Boxed, so that the usual call does not allocate room for the rare one's state.
            Err(_) => Box::pin(self.call().record(key, delta)).await,
        }
    }

    #[inline]
    fn try_record(&self, key: &Key, delta: i64) -> bool {
        self.ledger.try_record(key, delta)
    }

    #[inline]
    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        self.ledger.try_spend(key, delta, cap)
    }

    fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek {
        let shared = &self.shared;
        let Some(spend) = crate::spends::one(key, delta, cap, &shared.config) else {
            return Peek::Unknown;
        };
        let tolerance = shared.tolerance(shared.clock.now());
        let (peek, should_load) = self.ledger.peek(&spend, &tolerance);
        if should_load {
            shared.refresher.ask(std::slice::from_ref(key));
        }
        peek
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        for key in keys {
            self.ledger.invalidate(key);
        }
        let start = self.shared.clock.now();
        self.shared.read_directly(keys, start).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.ledger.check_open()?;
        self.shared.flush_selection(scan.selection()).await?;
        self.shared.backing.store.scan(scan).await
    }

    async fn purge(&self, selection: &Selection) -> Result<u64> {
        self.ledger.check_open()?;
        purge_by_batches(self, selection).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.ledger.check_open()?;
        self.shared.backing.store.maintain().await
    }

    async fn store_id(&self) -> Result<StoreId> {
        not_a_backing_store()
    }

    async fn open_writer(&self) -> Result<WriterId> {
        not_a_backing_store()
    }

    async fn settle(&self, _chunk: &Chunk) -> Result<Settlement> {
        not_a_backing_store()
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.ledger.check_open()?;
        self.shared.backing.store.retire_writer(writer, how).await
    }

    async fn standing(&self, _writer: WriterId, _keys: &[Key]) -> Result<Standing> {
        not_a_backing_store()
    }

    async fn ask_to_flush(&self, _writer: WriterId) -> Result<u64> {
        not_a_backing_store()
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.ledger.check_open()?;
        let (shared, own) = (&self.shared, Some(self.ledger.writer()));
        barrier::pass(
            &*shared.backing.store,
            &shared.clock,
            own,
            shared.config.deadline,
        )
        .await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.ledger.check_open()?;
        self.shared.backing.store.token_use(token).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.ledger.check_open()?;
        self.shared.backing.store.forget_tokens(tokens).await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.ledger.check_open()?;
        self.shared.backing.store.writers().await
    }

    fn stats(&self) -> Stats {
        let mut stats = self.shared.backing.store.stats();
        stats.write_behind = Some(self.shared.stats());
        stats
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        if self.closed.get_mut().is_some() {
            return;
        }
        self.shared.begin_to_close();
        self.shared.abandoned.set(());
        if self.shared.stopped.get().is_some() {
            self.shared.report_leftovers();
        }
    }
}

impl fmt::Debug for WriteBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WriteBehind");
        fields.field("writer", &self.ledger.writer());
        fields.field("config", &self.shared.config);
        fields.finish_non_exhaustive()
    }
}
