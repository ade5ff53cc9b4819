//! A store seen over an unreliable network.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
};

use counter_core::{
    Batch, Counters, Error, ErrorKind, Key, Outcome, Result, async_trait,
    settle::{Chunk, Settlement},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};

use super::wrapper::{Wrapper, wrapped};

/// A handle on a store that stays open when the handle is closed. With it, one store in memory
/// can stand for a database that several processes open.
pub fn share(store: &Counters) -> Counters {
    wrapped(Link {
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
    inner: Counters,
    wire: Arc<Wire>,
    /// `None` if closing the link closes the store.
    closed: Option<AtomicBool>,
}

impl Link {
    pub fn owning(store: Counters, wire: Arc<Wire>) -> Self {
        Self {
            inner: store,
            wire,
            closed: None,
        }
    }

    async fn write<T: Send>(&self, call: impl Future<Output = Result<T>> + Send) -> Result<T> {
        let Some(fault) = self.wire.armed.lock().take() else {
            return self.carry(call).await;
        };
        if fault != Fault::LoseRequest {
            drop(self.carry(call).await);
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
impl Wrapper for Link {
    fn inner(&self) -> &Counters {
        &self.inner
    }

    async fn carry<T: Send>(&self, call: impl Future<Output = Result<T>> + Send) -> Result<T> {
        if self.closed.as_ref().is_some_and(|it| it.load(SeqCst)) {
            return Err(Error::closed());
        }
        let Some(answer) = self.wire.carry(call).await else {
            return pending().await;
        };
        answer
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.inner.store().apply(batch)).await
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.write(self.inner.record(key, delta)).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.write(self.inner.store().writers()?.settle(chunk))
            .await
    }

    async fn close(&self) -> Result<()> {
        let Some(closed) = &self.closed else {
            return self.carry(self.inner.close()).await;
        };
        if closed.swap(true, SeqCst) {
            return Ok(());
        }
        self.inner.flush().await
    }
}
