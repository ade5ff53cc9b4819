//! A store in front of another, which writes down only the calls that it changes.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, Buffer, CounterStore, Counters, Entry, Freshness, Guarantee, Key, Laggards, Maintenance,
    Merged, OpenReservation, Outcome, Partitions, Peek, Purger, Ranges, Reading, Records, Result,
    Retirement, Scan, Scanner, Selection, Stats, StoreId, TokenUse, Writer, Writers, async_trait,
    feed::Feeds,
    protocol::{TokioClock, barrier},
    settle::{Chunk, Settlement, Standing, WriterId},
};

const BARRIER_DEADLINE: Duration = Duration::from_secs(10);

/// Each provided method passes its call on to the inner store, by way of [`carry`](Self::carry).
#[async_trait]
#[expect(missing_docs, reason = "the other methods are those of a store")]
pub trait Wrapper: Send + Sync + 'static {
    fn inner(&self) -> &Counters;

    async fn carry<T: Send>(&self, call: impl Future<Output = Result<T>> + Send) -> Result<T> {
        call.await
    }

    /// Whether it is a [`Buffer`]. Only then is [`record`](Self::record) called.
    fn is_buffer(&self) -> bool {
        self.inner().store().clone().buffer().is_some()
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.carry(self.inner().store().apply(batch)).await
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.carry(self.inner().record(key, delta)).await
    }

    async fn record_batch(&self, batch: &Batch) -> Result<bool> {
        match self.inner().store().clone().buffer() {
            Some(buffer) => self.carry(buffer.record_batch(batch)).await,
            None => Ok(false),
        }
    }

    fn try_add_capped(&self, _key: &Key, _delta: i64, _cap: i64) -> Option<Reading> {
        None
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.carry(self.inner().store().read(keys)).await
    }

    async fn flush(&self) -> Result<()> {
        self.carry(self.inner().store().flush()).await
    }

    async fn close(&self) -> Result<()> {
        self.inner().close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.inner().guarantee()
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.carry(self.inner().store().scanner()?.scan(scan)).await
    }

    fn store_id(&self) -> Result<StoreId> {
        self.inner().store().records()?.store_id()
    }

    fn partitions(&self) -> Option<Partitions> {
        self.inner().store().records().ok()?.partitions()
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.carry(self.inner().token_use(token)).await
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        self.carry(self.inner().erase_member(member, name)).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        let records = self.inner().store().records()?;
        self.carry(records.list_reservations(name, after, limit))
            .await
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        self.carry(self.inner().store().records()?.entries(keys))
            .await
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        self.carry(self.inner().store().records()?.merge(from, to))
            .await
    }

    /// Its calls do not go by way of [`carry`](Self::carry).
    fn ranges(&self) -> Result<&dyn Ranges> {
        self.inner().store().records()?.ranges()
    }

    /// Nor do these.
    fn feeds(&self) -> Result<&dyn Feeds> {
        self.inner().store().records()?.feeds()
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.carry(self.inner().store().writers()?.settle(chunk))
            .await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.carry(self.inner().retire_writer(writer, how)).await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.carry(self.inner().writers()).await
    }

    async fn wait_for_other_writers(&self) -> Result<Laggards> {
        self.carry(self.inner().wait_for_writers()).await
    }
}

/// The store that a wrapper makes.
pub fn wrapped(wrapper: impl Wrapper) -> Counters {
    Counters::new(Wrapped(wrapper))
}

struct Wrapped<W>(W);

impl<W: Wrapper> Wrapped<W> {
    fn inner(&self) -> &dyn CounterStore {
        &**self.0.inner().store()
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl<W: Wrapper> CounterStore for Wrapped<W> {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.0.apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.0.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        match self.inner().guarantee().freshness() {
            Freshness::Linearizable => self.0.read(keys).await,
            _ => self.0.carry(self.inner().refresh(keys)).await,
        }
    }

    fn stats(&self) -> Stats {
        self.inner().stats()
    }

    fn buffer(self: Arc<Self>) -> Option<Arc<dyn Buffer>> {
        self.0.is_buffer().then_some(self)
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        self.inner().scanner().map(|_| self as &dyn Scanner)
    }

    /// So that the wrapper sees each removal.
    fn purger(&self) -> Option<&dyn Purger> {
        None
    }

    fn records(&self) -> Result<&dyn Records> {
        self.inner().records().map(|_| self as &dyn Records)
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.inner().writers().map(|_| self as &dyn Writers)
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl<W: Wrapper> Buffer for Wrapped<W> {
    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.0.record(key, delta).await
    }

    async fn record_batch(&self, batch: &Batch) -> Result<bool> {
        self.0.record_batch(batch).await
    }

    fn try_record(&self, _key: &Key, _delta: i64) -> bool {
        false
    }

    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        self.0.try_add_capped(key, delta, cap)
    }

    fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek {
        self.0.inner().peek(key, delta, cap)
    }

    async fn wait_for_other_writers(&self) -> Result<Laggards> {
        self.0.wait_for_other_writers().await
    }

    fn backing(&self) -> Arc<dyn CounterStore> {
        Arc::clone(self.0.inner().past_write_behind().store())
    }
}

#[async_trait]
impl<W: Wrapper> Scanner for Wrapped<W> {
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.0.scan(scan).await
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl<W: Wrapper> Records for Wrapped<W> {
    fn store_id(&self) -> Result<StoreId> {
        self.0.store_id()
    }

    fn partitions(&self) -> Option<Partitions> {
        self.0.partitions()
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.0.token_use(token).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.0
            .carry(self.inner().records()?.forget_tokens(tokens))
            .await
    }

    async fn has_member(&self, keys: &[Key], member: &str) -> Result<Vec<bool>> {
        self.0
            .carry(self.inner().records()?.has_member(keys, member))
            .await
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        self.0.erase_member(member, name).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        self.0.list_reservations(name, after, limit).await
    }

    async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>> {
        self.0.carry(self.inner().records()?.selections(name)).await
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        self.0.entries(keys).await
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        self.0.merge(from, to).await
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Result<Vec<String>> {
        self.0
            .carry(self.inner().records()?.list_members(key, after, limit))
            .await
    }

    fn ranges(&self) -> Result<&dyn Ranges> {
        self.0.ranges()
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        self.0.feeds()
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.0.carry(self.inner().records()?.maintain()).await
    }
}

#[async_trait]
impl<W: Wrapper> Writers for Wrapped<W> {
    async fn open_writer(&self) -> Result<WriterId> {
        self.0.carry(self.inner().writers()?.open_writer()).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.0.settle(chunk).await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.0.retire_writer(writer, how).await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Result<Standing> {
        self.0
            .carry(self.inner().writers()?.standing(writer, keys, opened))
            .await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.0.list_writers().await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.0
            .carry(self.inner().writers()?.ask_to_flush(writer))
            .await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        barrier::pass(self, &TokioClock::default(), None, BARRIER_DEADLINE).await
    }
}
