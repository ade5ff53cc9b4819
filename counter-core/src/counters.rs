use std::{cell::Cell, fmt, slice, sync::Arc};

use tokio::task::coop::consume_budget;

use crate::{
    Batch, Buffer, CounterStore, Entry, Error, ErrorKind, Guarantee, Key, Laggards, Maintenance,
    Order, Outcome, Partitions, Peek, Period, Reading, Receipt, Result, Retirement, Scan,
    Selection, Stats, TokenUse, Writer, rules, settle::WriterId,
};

const LIST_PAGE_ROWS: usize = 10_000;

/// A call that is answered from memory never waits, so a task that loops on such calls would keep
/// its thread from the flusher for ever. Each call therefore spends Tokio's budget, before it acts.
/// The fastest spend it only once in this many, as a yield costs more than dozens of them.
const FAST_CALLS_A_UNIT: u8 = 64;

#[inline]
fn is_time_to_spend_budget() -> bool {
    thread_local!(static CALLS: Cell<u8> = const { Cell::new(0) });
    CALLS.set(CALLS.get().wrapping_add(1));
    CALLS.get().is_multiple_of(FAST_CALLS_A_UNIT)
}

/// An application's handle on a store. Cheap to clone, and shared freely between tasks.
///
/// A failed call's [`kind`](Error::kind) says whether it is safe to repeat. A refusal is no
/// failure: it is an [`Outcome`].
#[derive(Clone)]
pub struct Counters {
    store: Arc<dyn CounterStore>,
    buffer: Option<Arc<dyn Buffer>>,
}

impl Counters {
    /// A handle on this store.
    pub fn new(store: impl CounterStore) -> Self {
        Self::from(Arc::new(store) as Arc<dyn CounterStore>)
    }

    /// The store, for wrapping it in another.
    pub fn store(&self) -> &Arc<dyn CounterStore> {
        &self.store
    }

    /// A handle on the store behind write-behind, or on this one if there is no write-behind. To this
    /// handle, its writes are like those of another process.
    pub fn past_write_behind(&self) -> Self {
        (self.buffer.as_ref()).map_or_else(|| self.clone(), |it| it.backing().into())
    }

    /// Applies a batch, all or nothing.
    pub async fn apply(&self, batch: Batch) -> Result<Outcome> {
        consume_budget().await;
        self.store.apply(batch).await
    }

    /// Adds `delta`, which may be negative, and returns the new value.
    pub async fn add(&self, key: &Key, delta: i64) -> Result<i64> {
        Ok(self.apply(Batch::new().add(key, delta)).await?.value())
    }

    /// Adds `delta` without asking for the value. Write-behind then needs nothing of its database.
    #[inline]
    pub async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        if self
            .buffer_at_once()
            .is_some_and(|it| it.try_record(key, delta))
        {
            return Ok(());
        }
        self.record_in_turn(key, delta).await
    }

    /// Apart, because saving the arguments for an `await` would cost the fast path a third of its speed.
    async fn record_in_turn(&self, key: &Key, delta: i64) -> Result<()> {
        let Some(buffer) = &self.buffer else {
            return self.apply(Batch::new().add(key, delta)).await.map(drop);
        };
        consume_budget().await;
        match buffer.try_record(key, delta) {
            true => Ok(()),
            false => buffer.record(key, delta).await,
        }
    }

    pub(crate) async fn record_batch(&self, batch: Batch) -> Result<()> {
        batch.validate()?;
        consume_budget().await;
        match &self.buffer {
            Some(buffer) if buffer.record_batch(&batch).await? => Ok(()),
            _ => self.store.apply(batch).await.map(drop),
        }
    }

    /// So that a query of the database sees them.
    pub(crate) async fn store_own_adds(&self) -> Result<()> {
        match self.buffer {
            Some(_) => self.flush().await,
            None => Ok(()),
        }
    }

    /// The buffer, unless there is none or this call has to spend Tokio's budget first.
    #[inline]
    fn buffer_at_once(&self) -> Option<&dyn Buffer> {
        self.buffer
            .as_deref()
            .filter(|_| !is_time_to_spend_budget())
    }

    /// Adds `delta` unless that raises the value above `cap`.
    #[inline]
    pub async fn add_capped(&self, key: &Key, delta: i64, cap: i64) -> Result<Outcome> {
        if let Some(reading) = self
            .buffer_at_once()
            .and_then(|it| it.try_add_capped(key, delta, cap))
        {
            return Ok(Outcome::applied_to(key.clone(), reading));
        }
        self.add_capped_in_turn(key, delta, cap).await
    }

    async fn add_capped_in_turn(&self, key: &Key, delta: i64, cap: i64) -> Result<Outcome> {
        consume_budget().await;
        match self
            .buffer
            .as_ref()
            .and_then(|it| it.try_add_capped(key, delta, cap))
        {
            Some(reading) => Ok(Outcome::applied_to(key.clone(), reading)),
            None => {
                self.store
                    .apply(Batch::new().add_capped(key, delta, cap))
                    .await
            }
        }
    }

    /// What [`add_capped`](Self::add_capped) would answer, as far as this process knows without
    /// I/O: a way to sift many candidates. Without escrow it is always [`Peek::Unknown`].
    pub fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek {
        let buffer = self.buffer.as_ref();
        buffer.map_or(Peek::Unknown, |buffer| buffer.peek(key, delta, cap))
    }

    /// Adds `delta` unless that lowers the value below `floor`.
    pub async fn add_floored(&self, key: &Key, delta: i64, floor: i64) -> Result<Outcome> {
        self.apply(Batch::new().add_floored(key, delta, floor))
            .await
    }

    /// Counts `member` once. A second join is refused.
    pub async fn join(&self, key: &Key, member: &str) -> Result<Outcome> {
        self.apply(Batch::new().join(key, member)).await
    }

    /// Counts `member` once, within a cap. A member is told that it is one, even when full.
    pub async fn join_capped(&self, key: &Key, member: &str, cap: i64) -> Result<Outcome> {
        self.apply(Batch::new().join_capped(key, member, cap)).await
    }

    /// Stops counting `member`. A stranger's leave is refused.
    pub async fn leave(&self, key: &Key, member: &str) -> Result<Outcome> {
        self.apply(Batch::new().leave(key, member)).await
    }

    /// Replaces the value and keeps the members.
    ///
    /// On write-behind it first waits for the other live writers to flush, so that no earlier add
    /// lands on top of the new value. [`Batch::set`] never waits.
    pub async fn set(&self, key: &Key, value: i64) -> Result<()> {
        self.let_earlier_adds_land().await?;
        self.apply(Batch::new().set(key, value)).await.map(drop)
    }

    /// Makes the counter absent and forgets its members. It waits as [`set`](Self::set) does.
    pub async fn remove(&self, key: &Key) -> Result<()> {
        self.let_earlier_adds_land().await?;
        self.apply(Batch::new().remove(key)).await.map(drop)
    }

    pub(crate) async fn let_earlier_adds_land(&self) -> Result<()> {
        if self.buffer.is_some()
            && let Some(laggards) = if_supported(self.wait_for_writers().await)?
        {
            for writer in laggards.require_live()? {
                tracing::warn!(%writer, "a writer is silent, and any adds that it still has will land later");
            }
        }
        Ok(())
    }

    /// The outcome of the batch that first used this token, if the store still remembers it.
    pub async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        consume_budget().await;
        self.store.records()?.token_use(token).await
    }

    /// The value; 0 for a counter that was never written.
    pub async fn get(&self, key: &Key) -> Result<i64> {
        Ok(self.read(key).await?.value())
    }

    /// The values, in the order of the keys. They are not read at one moment.
    pub async fn get_many(&self, keys: &[Key]) -> Result<Vec<i64>> {
        consume_budget().await;
        let readings = self.store.read(keys).await?;
        Ok(readings.iter().map(Reading::value).collect())
    }

    /// The values of the key's name and id in each of the periods, in their order.
    pub async fn series(&self, key: &Key, periods: &[Period]) -> Result<Vec<i64>> {
        let keys = Vec::from_iter(periods.iter().map(|period| key.in_period(period)));
        self.get_many(&keys).await
    }

    /// The sum of a [`series`](Self::series). One that would overflow is an error.
    pub async fn sum(&self, key: &Key, periods: &[Period]) -> Result<i64> {
        let values = self.series(key, periods).await?;
        let sum: i128 = values.into_iter().map(i128::from).sum();
        sum.try_into().map_err(|_| rules::overflow(key))
    }

    /// The whole reading, which tells a written 0 from an absent counter.
    pub async fn read(&self, key: &Key) -> Result<Reading> {
        consume_budget().await;
        let reading = self.store.read(slice::from_ref(key)).await?.pop();
        reading.ok_or_else(|| Error::invalid("the store answered a read with no reading"))
    }

    /// Every selected counter, by id. [`list_page`](Self::list_page) does it in bounded memory.
    pub async fn list(&self, selection: &Selection) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        loop {
            let after = entries.last().map(Entry::id);
            let page = self.list_page(selection, after, LIST_PAGE_ROWS).await?;
            let last_page = page.len() < LIST_PAGE_ROWS;
            entries.extend(page);
            if last_page {
                return Ok(entries);
            }
        }
    }

    /// The next `limit` selected counters whose ids come after `after`.
    pub async fn list_page(
        &self,
        selection: &Selection,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        consume_budget().await;
        let after = after.unwrap_or_default().to_owned();
        let scan = Scan::new(selection, Order::Id { after }, limit)?;
        self.store.scanner()?.scan(&scan).await
    }

    /// The `count` highest counters, ties by id. Without an index it reads the whole selection.
    pub async fn top(&self, selection: &Selection, count: usize) -> Result<Vec<Entry>> {
        self.top_page(selection, None, count).await
    }

    /// The next page of [`top`](Self::top), after the row with this value and id. A counter that
    /// changes between two pages can be on both, or on neither.
    pub async fn top_page(
        &self,
        selection: &Selection,
        after: Option<(i64, &str)>,
        count: usize,
    ) -> Result<Vec<Entry>> {
        consume_budget().await;
        let after = after.map(|(value, id)| (value, id.to_owned()));
        let scan = Scan::new(selection, Order::ValueDescending { after }, count)?;
        self.store.scanner()?.scan(&scan).await
    }

    /// The counter as the database has it, with its held and charged units. `None` if it is absent
    /// and nothing of it is held. It does not see adds that write-behind has yet to flush.
    pub async fn entry(&self, key: &Key) -> Result<Option<Entry>> {
        consume_budget().await;
        Ok(self
            .store
            .records()?
            .entries(slice::from_ref(key))
            .await?
            .pop())
    }

    /// Completes a write made in the caller's own transaction, once that has committed: a cache or
    /// write-behind reads the receipt's keys again. Without either it does nothing.
    pub async fn refresh(&self, receipt: Receipt) -> Result<()> {
        if self.guarantee().freshness() == crate::Freshness::Linearizable {
            return Ok(());
        }
        let readings = receipt.outcome().readings().iter();
        let keys: Vec<Key> = readings.map(|(key, _)| key.clone()).collect();
        self.store.refresh(&keys).await.map(drop)
    }

    /// Does one bounded round of clearing up. An open store does this by itself.
    pub async fn maintain(&self) -> Result<Maintenance> {
        consume_budget().await;
        match if_supported(self.store.records())? {
            Some(records) => records.maintain().await,
            None => Ok(Maintenance::default()),
        }
    }

    /// The write-behind writers that have neither closed nor been retired, and what they hold.
    pub async fn writers(&self) -> Result<Vec<Writer>> {
        consume_budget().await;
        self.store.writers()?.list_writers().await
    }

    /// Fences a writer, ends its holds and returns them. If its process is alive after all, that
    /// goes on under a new id and loses no add. Safe to repeat.
    pub async fn retire_writer(
        &self,
        writer: WriterId,
        how: Retirement,
    ) -> Result<Vec<(Key, i64)>> {
        self.store.writers()?.retire_writer(writer, how).await
    }

    /// Returns once every write acknowledged so far is in the backing store's counters, and every
    /// pending add whose transaction has committed.
    pub async fn flush(&self) -> Result<()> {
        consume_budget().await;
        self.store.flush().await
    }

    /// Returns once every write-behind process, this one too, has stored all that it acknowledged
    /// before this call. With no other writer it costs one read.
    ///
    /// # Errors
    /// [`NotApplied`](crate::ErrorKind::NotApplied) if some [writers](Error::writers) have not
    /// flushed by the deadline, or have died and are neither recovered nor retired.
    pub async fn barrier(&self) -> Result<()> {
        self.flush().await?;
        self.wait_for_writers().await?.require_all()
    }

    /// Waits as the [barrier](Self::barrier) does, but only for other processes, and returns those
    /// that have not flushed instead of failing.
    pub async fn wait_for_writers(&self) -> Result<Laggards> {
        if let Some(buffer) = &self.buffer {
            return buffer.wait_for_other_writers().await;
        }
        let waited = async { self.store.writers()?.wait_for_writers().await };
        // A store that cannot stand behind write-behind has nobody to wait for.
        Ok(if_supported(waited.await)?.unwrap_or_default())
    }

    /// Flushes and stops the store, for every clone of this handle. If write-behind cannot flush,
    /// the error hands back what is [`unsent`](Error::unsent).
    pub async fn close(&self) -> Result<()> {
        self.store.close().await
    }

    /// What a crash can lose, and how stale a read can be.
    pub fn guarantee(&self) -> Guarantee {
        self.store.guarantee()
    }

    /// How the store divides its counters. One that does not has [one](Partitions::ONE) partition.
    pub fn partitions(&self) -> Partitions {
        let partitions = self.store().records().ok().and_then(|it| it.partitions());
        partitions.unwrap_or(Partitions::ONE)
    }

    /// A snapshot of the store's health.
    pub fn stats(&self) -> Stats {
        self.store.stats()
    }
}

impl From<Arc<dyn CounterStore>> for Counters {
    fn from(store: Arc<dyn CounterStore>) -> Self {
        let buffer = Arc::clone(&store).buffer();
        Self { store, buffer }
    }
}

fn if_supported<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        result => result.map(Some),
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counters").field(&self.guarantee()).finish()
    }
}
