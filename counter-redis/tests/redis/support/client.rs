use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use counter_core::{
    Counters,
    protocol::{Clock, TokioClock},
};
use counter_redis::{
    CacheConfig, RedisCache,
    protocol::{self, Connector, RedisConnector, Timing},
};

use super::{eventually, stats};

/// No entry expires during a test, so a wrong one stays to be found.
pub const LONG_TTL: Duration = Duration::from_secs(3_600);
/// For tests that wait for a TTL to pass.
pub const SHORT_TTL: Duration = Duration::from_millis(300);

/// The timeout is long, so that a busy machine does not look like a dead Redis.
pub fn config(url: &str) -> CacheConfig {
    let config = CacheConfig::new(url).ttl(LONG_TTL);
    config.timeout(Duration::from_secs(60))
}

/// As an application opens it.
pub async fn open(backing: Counters, config: CacheConfig) -> Counters {
    RedisCache::open(backing, config).await.unwrap().into()
}

/// A client whose first TTL of distrust has passed, without the wait, and that has a witness.
pub async fn open_trusting(backing: Counters, config: CacheConfig) -> Counters {
    let id = backing.store().records().unwrap().store_id().unwrap();
    let connector = RedisConnector::new(&config, id).unwrap();
    trusting(backing, connector.timing(), connector).await
}

pub async fn trusting(backing: Counters, timing: Timing, connector: impl Connector) -> Counters {
    let clock = SkippingClock {
        real: TokioClock::default(),
        step: timing.ttl,
        skips: Arc::default(),
    };
    let (backing, skips) = (backing.store().clone(), clock.skips.clone());
    let attempts = || fastrand::u64(..);
    let (cache, driver) = protocol::cache(backing, connector, clock, attempts, timing).unwrap();
    tokio::spawn(driver);
    let counters = Counters::from(cache.clone());
    eventually("the client connects", || {
        skips.fetch_add(1, SeqCst);
        !stats(&counters).bypassed
    })
    .await;
    cache.protocol_witness().await;
    counters
}

#[derive(Clone)]
struct SkippingClock {
    real: TokioClock,
    step: Duration,
    skips: Arc<AtomicU32>,
}

impl Clock for SkippingClock {
    fn now(&self) -> Duration {
        self.real.now() + self.step * self.skips.load(SeqCst)
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        self.real.sleep(duration)
    }

    fn yield_now(&self) -> impl Future<Output = ()> + Send {
        self.real.yield_now()
    }
}
