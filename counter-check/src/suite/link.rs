//! A store seen over an unreliable network.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use counter_core::{
    Batch, CounterStore, Counters, Entry, Error, ErrorKind, Guarantee, Key, Laggards, Maintenance,
    Outcome, Peek, Reading, Result, Retirement, Scan, Selection, Stats, StoreId, TokenUse, Writer,
    async_trait,
    settle::{Chunk, Settlement, Standing, WriterId},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};

/// A handle on a store that stays open when the handle is closed. With it, one store in memory
/// can stand for a database that several processes open.
pub fn share(store: &Counters) -> Counters {
    Counters::new(Link {
        closed: Some(AtomicBool::new(false)),
        ..Link::owning(store.clone(), Arc::default())
    })
}

/// What happens to the next write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    LoseRequest,
    LoseReply,
    /// It executes, and the process dies before it hears of that.
    DieBeforeReply,
}

/// The suite's end of a process's links.
#[derive(Debug, Default)]
pub(super) struct Wire {
    armed: Mutex<Option<Fault>>,
    fired: AtomicU64,
    dead: AtomicBool,
    died: Notify,
    /// Held for reading by each call in flight.
    traffic: RwLock<()>,
}

impl Wire {
    pub fn arm(&self, fault: Option<Fault>) {
        *self.armed.lock() = fault;
    }

    pub fn fired(&self) -> u64 {
        self.fired.load(SeqCst)
    }

    /// Completes once [`Fault::DieBeforeReply`] has fired.
    pub async fn died(&self) {
        self.died.notified().await;
    }

    /// No call starts or is answered from now on. Waits for those in flight to execute, so that
    /// none lands after the next process has started.
    pub async fn cut(&self) {
        self.dead.store(true, SeqCst);
        drop(self.traffic.write().await);
    }

    /// `None` if the process is dead.
    async fn carry<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let _in_flight = self.traffic.read().await;
        if self.dead.load(SeqCst) {
            return None;
        }
        Some(call.await).filter(|_| !self.dead.load(SeqCst))
    }
}

pub(super) struct Link {
    inner: Arc<dyn CounterStore>,
    wire: Arc<Wire>,
    /// `None` if closing the link closes the store.
    closed: Option<AtomicBool>,
}

impl Link {
    pub fn owning(store: Counters, wire: Arc<Wire>) -> Self {
        Self {
            inner: store.store().clone(),
            wire,
            closed: None,
        }
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        if self.closed.as_ref().is_some_and(|it| it.load(SeqCst)) {
            return Err(Error::closed());
        }
        let Some(answer) = self.wire.carry(call).await else {
            return pending().await;
        };
        answer
    }

    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(fault) = self.wire.armed.lock().take() else {
            return self.call(call).await;
        };
        if fault != Fault::LoseRequest {
            drop(self.call(call).await);
        }
        self.wire.fired.fetch_add(1, SeqCst);
        if fault == Fault::DieBeforeReply {
            self.wire.dead.store(true, SeqCst);
            self.wire.died.notify_one();
            return pending().await;
        }
        let message = "the suite lost a message";
        Err(Error::new(ErrorKind::OutcomeUnknown, message))
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl CounterStore for Link {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.inner.apply(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.call(self.inner.read(keys)).await
    }

    async fn flush(&self) -> Result<()> {
        self.call(self.inner.flush()).await
    }

    async fn close(&self) -> Result<()> {
        let Some(closed) = &self.closed else {
            return self.call(self.inner.close()).await;
        };
        if closed.swap(true, SeqCst) {
            return Ok(());
        }
        self.inner.flush().await
    }

    fn guarantee(&self) -> Guarantee {
        self.inner.guarantee()
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        let counters = Counters::from(self.inner.clone());
        self.write(counters.record(key, delta)).await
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

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.call(self.inner.refresh(keys)).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.call(self.inner.scan(scan)).await
    }

    async fn purge(&self, selection: &Selection) -> Result<u64> {
        self.write(self.inner.purge(selection)).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.call(self.inner.maintain()).await
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.call(self.inner.store_id()).await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.call(self.inner.open_writer()).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.write(self.inner.settle(chunk)).await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.call(self.inner.retire_writer(writer, how)).await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key]) -> Result<Standing> {
        self.call(self.inner.standing(writer, keys)).await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.call(self.inner.ask_to_flush(writer)).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.call(self.inner.wait_for_writers()).await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.call(self.inner.token_use(token)).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.call(self.inner.forget_tokens(tokens)).await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.call(self.inner.writers()).await
    }

    fn stats(&self) -> Stats {
        self.inner.stats()
    }
}
