#![deny(clippy::missing_trait_methods)]

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Batch, Buffer, CounterStore, Durability, Entry, Freshness, Guarantee, Key, Laggards, Outcome,
    Peek, Purger, Reading, Records, Result, Scan, Scanner, Stats, Writers,
    limits::BATCH_OPERATIONS,
    protocol::{Clock, barrier},
};
use futures_util::future::join;

use crate::{
    JournalMode,
    abandon::report_leftovers,
    calls::Call,
    close::{Closing, Ending},
    ledger::Ledger,
    parts::Parts,
    spends,
};

/// A store that counts in memory, and flushes deltas to a backing store exactly once.
///
/// Plain adds are buffered, and so are capped ones with [escrow](crate::WriteBehindConfig::escrow). A batch
/// with a token, a member, another bound, a `set` or a `remove` is decided by the backing store.
///
/// By default an add is synced to a [journal](crate::WriteBehindConfig::journal) before it is acknowledged.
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
    /// Also among the parts; here it is nearer to the hot path.
    ledger: Arc<Ledger>,
    pub(crate) parts: Arc<Parts>,
    closed: tokio::sync::Mutex<Option<Result<()>>>,
}

impl WriteBehind {
    pub(crate) fn new(parts: Arc<Parts>) -> Self {
        Self {
            ledger: Arc::clone(&parts.shared.ledger),
            parts,
            closed: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) async fn end(&self, ending: Ending) -> Result<()> {
        Closing::new(&self.parts)
            .close(ending, &mut *self.closed.lock().await)
            .await
    }

    fn call(&self) -> Call<'_> {
        Call::new(&self.parts)
    }

    async fn fold_pending_adds(&self) -> Result<()> {
        let backing = &self.parts.shared.backing;
        let folded = backing.flush().await;
        if backing.store.stats().has_pending_adds() {
            self.ledger.invalidate_all();
        }
        folded
    }

    /// The backing store, while this one is open.
    fn open_backing(&self) -> Result<&dyn CounterStore> {
        self.ledger
            .check_open()
            .map(|()| &*self.parts.shared.backing.store)
    }
}

#[async_trait]
impl CounterStore for WriteBehind {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        self.parts.shared.backing.check_partitions(&batch)?;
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
        let (flushed, folded) =
            join(self.parts.flusher.flush_all(), self.fold_pending_adds()).await;
        flushed.and(folded)?;
        self.parts.shared.tell_dropped()
    }

    async fn close(&self) -> Result<()> {
        self.end(Ending::Asked).await
    }

    fn guarantee(&self) -> Guarantee {
        let stored = self.parts.shared.backing.store.guarantee().durability();
        let own = match self.parts.journal.as_ref().map(|journal| journal.mode) {
            None | Some(JournalMode::None) => Durability::Flushed,
            Some(JournalMode::Written) => Durability::Written,
            Some(JournalMode::Synced) => Durability::Durable,
        };
        let durability = own.weaker(stored);
        let staleness = self.parts.shared.config.staleness();
        Guarantee::new(Freshness::Buffered { staleness }, durability)
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        for key in keys {
            self.ledger.invalidate(key);
        }
        self.parts
            .direct
            .flush_and_load(keys, self.parts.shared.clock.now())
            .await
    }

    fn stats(&self) -> Stats {
        let (mut stats, mut own) = (
            self.parts.shared.backing.store.stats(),
            self.parts.shared.stats(),
        );
        own.journal_cut_bytes = self.parts.journal.as_ref().map_or(0, |it| it.cut_bytes);
        stats.write_behind = Some(own);
        stats
    }

    fn buffer(self: Arc<Self>) -> Option<Arc<dyn Buffer>> {
        Some(self)
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        self.open_backing()?.scanner().map(|_| self as &dyn Scanner)
    }

    /// Memory has to see each removal.
    fn purger(&self) -> Option<&dyn Purger> {
        None
    }

    fn records(&self) -> Result<&dyn Records> {
        self.open_backing()?.records()
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.open_backing()?.writers()
    }
}

#[async_trait]
impl Buffer for WriteBehind {
    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        match self.ledger.record(key, delta) {
            Ok(commit) => self.parts.acknowledge(commit).await,
            // Boxed, so that the usual call does not allocate room for the rare one's state.
            Err(_) => Box::pin(self.call().record(key, delta)).await,
        }
    }

    async fn record_batch(&self, batch: &Batch) -> Result<bool> {
        self.parts.shared.backing.check_partitions(batch)?;
        match batch.is_plain() && !batch.operations().is_empty() {
            true => self.call().record_batch(batch).await,
            false => Ok(false),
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
        let Parts { shared, loads, .. } = &*self.parts;
        let Some(spend) = spends::one(key, delta, cap, &shared.config) else {
            return Peek::Unknown;
        };
        let (peek, should_load) = self
            .ledger
            .peek(&spend, &loads.tolerance(shared.clock.now()));
        if should_load {
            loads.refresh_soon(std::slice::from_ref(key));
        }
        peek
    }

    async fn wait_for_other_writers(&self) -> Result<Laggards> {
        let (shared, own) = (&self.parts.shared, Some(self.ledger.writer()));
        let writers = self.writers()?;
        self.fold_pending_adds().await?;
        barrier::pass(writers, &shared.clock, own, shared.config.deadline).await
    }

    fn backing(&self) -> Arc<dyn CounterStore> {
        Arc::clone(&self.parts.shared.backing.store)
    }
}

#[async_trait]
impl Scanner for WriteBehind {
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.parts.flusher.flush_selection(scan.selection()).await?;
        self.open_backing()?.scanner()?.scan(scan).await
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        if self.closed.get_mut().is_some() {
            return;
        }
        Closing::new(&self.parts).begin();
        let _ = self.parts.abandoned.set(());
        if self.parts.shared.stopped.get().is_some() {
            report_leftovers(&self.parts);
        }
    }
}

impl fmt::Debug for WriteBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WriteBehind");
        fields.field("writer", &self.ledger.writer());
        fields.field("config", &self.parts.shared.config);
        fields.finish_non_exhaustive()
    }
}
