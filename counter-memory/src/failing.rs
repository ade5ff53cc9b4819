//! A store for an application's own tests, whose calls fail on demand.

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Batch, Buffer, CounterStore, Counters, Entry, Error, ErrorKind, Guarantee, Key, Laggards,
    Maintenance, Merged, OpenReservation, Outcome, Partitions, Peek, Ranges, Reading, Records,
    Result, Scan, Scanner, Selection, Stats, StoreId, TokenUse, Writers, feed::Feeds,
};
use parking_lot::Mutex;

/// Wraps a store, as a rule `memory://`, and makes its next calls fail. Its clones share those failures.
///
/// Each failure is used up by one call to the store, in the order in which they were asked for.
#[derive(Clone, Debug)]
pub struct FailingStore {
    inner: Counters,
    /// Each with whether the call takes effect first.
    failures: Arc<Mutex<VecDeque<(ErrorKind, bool)>>>,
}

impl FailingStore {
    /// It passes every call on to `inner` until it is told otherwise.
    pub fn new(inner: Counters) -> Self {
        let failures = Arc::default();
        Self { inner, failures }
    }

    /// The handle to give to the code that is being tested.
    pub fn counters(&self) -> Counters {
        Counters::new(self.clone())
    }

    /// The next call does nothing, and fails with this kind of error.
    pub fn fail_next(&self, kind: ErrorKind) {
        self.failures.lock().push_back((kind, false));
    }

    /// The next call takes effect, and then fails with this kind of error. A real store does that only
    /// with [`OutcomeUnknown`](ErrorKind::OutcomeUnknown).
    pub fn fail_next_after_applying(&self, kind: ErrorKind) {
        self.failures.lock().push_back((kind, true));
    }

    /// How many of those failures no call has met yet.
    pub fn failures_left(&self) -> usize {
        self.failures.lock().len()
    }

    async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let Some((kind, applies)) = self.failures.lock().pop_front() else {
            return call.await;
        };
        if applies {
            drop(call.await);
        }
        Err(failure(kind))
    }

    /// For a call that changes no count, so that it makes no difference whether it takes effect.
    fn fail_at_once(&self) -> Result<()> {
        let next = self.failures.lock().pop_front();
        next.map_or(Ok(()), |(kind, _)| Err(failure(kind)))
    }
}

fn failure(kind: ErrorKind) -> Error {
    Error::new(kind, "the test made this call fail")
}

#[async_trait]
impl CounterStore for FailingStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.run(self.inner.store().apply(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.run(self.inner.store().read(keys)).await
    }

    async fn flush(&self) -> Result<()> {
        self.run(self.inner.flush()).await
    }

    async fn close(&self) -> Result<()> {
        self.run(self.inner.close()).await
    }

    fn guarantee(&self) -> Guarantee {
        self.inner.guarantee()
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.run(self.inner.store().refresh(keys)).await
    }

    fn stats(&self) -> Stats {
        self.inner.stats()
    }

    fn buffer(self: Arc<Self>) -> Option<Arc<dyn Buffer>> {
        let inner = Arc::clone(self.inner.store()).buffer();
        inner.map(|_| self as Arc<dyn Buffer>)
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        self.inner.store().scanner().map(|_| self as &dyn Scanner)
    }

    fn records(&self) -> Result<&dyn Records> {
        self.inner.store().records().map(|_| self as &dyn Records)
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.inner.store().writers()
    }
}

#[async_trait]
impl Buffer for FailingStore {
    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.run(self.inner.record(key, delta)).await
    }

    fn try_record(&self, _key: &Key, _delta: i64) -> bool {
        false
    }

    fn try_add_capped(&self, _key: &Key, _delta: i64, _cap: i64) -> Option<Reading> {
        None
    }

    fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek {
        self.inner.peek(key, delta, cap)
    }

    async fn wait_for_other_writers(&self) -> Result<Laggards> {
        self.inner.wait_for_writers().await
    }

    fn backing(&self) -> Arc<dyn CounterStore> {
        let (inner, failures) = (self.inner.past_write_behind(), Arc::clone(&self.failures));
        Arc::new(Self { inner, failures })
    }
}

#[async_trait]
impl Scanner for FailingStore {
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.run(self.inner.store().scanner()?.scan(scan)).await
    }
}

#[async_trait]
impl Records for FailingStore {
    fn store_id(&self) -> Result<StoreId> {
        self.inner.store().records()?.store_id()
    }

    fn partitions(&self) -> Option<Partitions> {
        self.inner.store().records().ok()?.partitions()
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.run(self.inner.token_use(token)).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.inner.store().records()?.forget_tokens(tokens).await
    }

    async fn has_member(&self, keys: &[Key], member: &str) -> Result<Vec<bool>> {
        self.run(self.inner.is_member_of(keys, member)).await
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Result<Vec<String>> {
        self.run(self.inner.members_page(key, Some(after), limit))
            .await
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        self.run(self.inner.store().records()?.erase_member(member, name))
            .await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        self.run(
            self.inner
                .store()
                .records()?
                .list_reservations(name, after, limit),
        )
        .await
    }

    async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>> {
        self.run(self.inner.store().records()?.selections(name))
            .await
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        self.run(self.inner.store().records()?.entries(keys)).await
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        self.fail_at_once()?;
        self.inner.store().records()?.feeds()
    }

    fn ranges(&self) -> Result<&dyn Ranges> {
        self.fail_at_once()?;
        self.inner.store().records()?.ranges()
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        self.run(self.inner.store().records()?.merge(from, to))
            .await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.run(self.inner.maintain()).await
    }
}
