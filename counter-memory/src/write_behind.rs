#![deny(clippy::missing_trait_methods)]

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Counters, Durability, Entry, Error, ErrorKind, Freshness, Guarantee, Key,
    Laggards, Maintenance, Outcome, Peek, Reading, Result, Retirement, Scan, Selection, Stats,
    StoreId, TokenUse, Writer,
    limits::BATCH_OPERATIONS,
    protocol::{Clock, GatheredReads, TokioClock, barrier, purge_by_batches},
    settle::{Chunk, Settlement, WriterId},
};
use uuid::Uuid;

use crate::{
    JournalMode, WriteBehindConfig,
    calls::Call,
    ledger::Ledger,
    protocol::{DiskJournal, JournalFile, MokaCache, Ports},
    shared::Shared,
    waiting::AnyClock,
};

/// A store that counts in memory, and flushes deltas to a backing store exactly once.
///
/// Plain adds are buffered, and so are capped ones with [escrow](WriteBehindConfig::escrow). A batch
/// with a token, a member, another bound, a `set` or a `remove` is decided by the backing store.
///
/// Call `close` before the process ends. Dropping the store flushes nothing: counts that are still
/// pending stay in the journal, or without one are lost, and either is logged.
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
    /// Recovers the journal, if one is configured, and starts flushing in the background of the
    /// current Tokio runtime. Closing this store closes `backing` too.
    ///
    /// # Errors
    /// If a setting is invalid; if `backing` does not answer, or cannot take flushes; or if the
    /// journal is in use, damaged, out of date or another store's, in which case it is left as it is.
    pub async fn open(backing: Counters, config: WriteBehindConfig) -> Result<Self> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::invalid("write-behind must be opened inside a Tokio runtime"))?;
        config.validate(config.journal.is_some())?;
        let journal: Option<Arc<dyn JournalFile>> = match &config.journal {
            Some(directory) => Some(Arc::new(DiskJournal::open(directory).await?)),
            None => None,
        };
        let ports = Ports {
            backing: Arc::clone(backing.store()),
            journal,
            clock: TokioClock::default(),
            clean: Arc::new(MokaCache::new(config.cached_keys)),
            token_prefix: format!("write-behind:{}:", Uuid::new_v4().simple()),
            seed: Uuid::new_v4().as_u64_pair().1,
            origin: Some(crate::heartbeat::origin(&config)),
        };
        let (store, lanes) = crate::open::start(ports, config).await?;
        for lane in lanes {
            runtime.spawn(lane);
        }
        Ok(store)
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
        self.shared.close(&mut *self.closed.lock().await).await
    }

    fn guarantee(&self) -> Guarantee {
        let stored = self.shared.backing.store.guarantee().durability();
        let own = match self.shared.journal.as_ref().map(|journal| journal.mode) {
            None => Durability::Flushed,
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
        self.shared.stop(Error::closed());
        let keys = self.ledger.pending_keys();
        if self.closed.get_mut().is_some() {
            return;
        }
        let (units, writer) = (self.ledger.held_units(), self.ledger.writer());
        if units > 0 {
            tracing::warn!(units, %writer, "dropped without close; its units stay held");
        }
        if keys == 0 {
            return;
        }
        if let Some(journal) = &self.shared.journal {
            let journal = journal.file.place();
            tracing::warn!(
                keys,
                journal,
                "dropped without close; the counts stay in the journal"
            );
        } else {
            tracing::error!(keys, "dropped without close; the unflushed counts are lost");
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
