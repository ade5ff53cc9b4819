//! A limiter on a clock that the test moves, and a store that it can watch.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use counter_core::{Scan, Scanner};
use counter_store::{
    Batch, CounterStore, Counters, Entry, Guarantee, Key, Outcome, Reading, Result, Selection,
    VolatileStore, async_trait,
    limiter::{Answer, Limit, Limiter},
};
use futures_util::future::BoxFuture;

pub const NANO: Duration = Duration::from_nanos(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn bucket(rate: &str) -> Limit {
    Limit::bucket("requests", rate.parse().unwrap()).unwrap()
}

#[derive(Clone)]
pub struct Clock(Arc<Mutex<SystemTime>>);

impl Clock {
    pub fn new() -> Self {
        let clock = Self(Arc::new(SystemTime::UNIX_EPOCH.into()));
        clock.set("2026-12-25T12:00:00Z");
        clock
    }

    pub fn set(&self, time: &str) {
        *self.0.lock().unwrap() = time.parse::<jiff::Timestamp>().unwrap().try_into().unwrap();
    }

    pub fn now(&self) -> SystemTime {
        *self.0.lock().unwrap()
    }

    pub fn advance(&self, by: Duration) {
        *self.0.lock().unwrap() += by;
    }

    pub fn limiter(&self, counters: &Counters) -> Limiter {
        let clock = self.clone();
        Limiter::with_clock(counters, move || clock.now())
    }
}

/// Counts the batches that reach a volatile store, and can let something happen before the next.
#[derive(Clone)]
pub struct Watched {
    inner: Counters,
    batches: Arc<AtomicUsize>,
    before_next: Arc<Mutex<Option<BoxFuture<'static, ()>>>>,
}

impl Watched {
    pub fn batches(&self) -> usize {
        self.batches.load(Relaxed)
    }

    pub fn before_next_batch(&self, event: impl Future<Output = ()> + Send + 'static) {
        *self.before_next.lock().unwrap() = Some(Box::pin(event));
    }
}

#[async_trait]
impl CounterStore for Watched {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.batches.fetch_add(1, Relaxed);
        let event = self.before_next.lock().unwrap().take();
        if let Some(event) = event {
            event.await;
        }
        self.inner.apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.inner.store().read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.inner.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.inner.guarantee()
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        Ok(self)
    }
}

#[async_trait]
impl Scanner for Watched {
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.inner.store().scanner()?.scan(scan).await
    }
}

#[derive(Clone)]
pub struct Rig {
    pub clock: Clock,
    pub store: Watched,
    pub counters: Counters,
    pub limiter: Limiter,
}

impl Rig {
    pub fn new() -> Self {
        let store = Watched {
            inner: Counters::new(VolatileStore::new()),
            batches: Arc::default(),
            before_next: Arc::default(),
        };
        let (clock, counters) = (Clock::new(), Counters::new(store.clone()));
        Self {
            limiter: clock.limiter(&counters),
            clock,
            store,
            counters,
        }
    }

    /// The same store and clock, with a limiter of its own.
    pub fn other_process(&self) -> Self {
        let limiter = self.clock.limiter(&self.counters);
        Self {
            limiter,
            ..self.clone()
        }
    }

    pub async fn check(&self, limit: &Limit, cost: u64) -> Answer {
        self.limiter.check(limit, "ann", cost).await.unwrap()
    }

    /// Spends single units until one is refused, and tells how many were admitted.
    pub async fn drain(&self, limit: &Limit) -> u64 {
        let mut admitted = 0;
        while self.check(limit, 1).await.is_admitted() {
            admitted += 1;
            assert!(admitted <= limit.allowance());
        }
        admitted
    }
}

/// The buckets, and then the windows.
pub async fn rows(counters: &Counters) -> Vec<Entry> {
    let list = async |name| counters.list(&Selection::new(name)).await.unwrap();
    [list("limiter:buckets").await, list("limiter:windows").await].concat()
}

/// Admitted, remaining, retry after and whole after.
pub fn told(answer: &Answer) -> (bool, u64, Option<Duration>, Duration) {
    (
        answer.is_admitted(),
        answer.remaining(),
        answer.retry_after(),
        answer.whole_after(),
    )
}
