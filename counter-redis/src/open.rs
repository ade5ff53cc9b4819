//! Opens a cache on a real Redis, or on any port.

use std::sync::Arc;

use counter_core::{
    CounterStore, Counters, ErrorKind, Result,
    protocol::{Clock, TokioClock},
};
use futures_util::future::BoxFuture;

use crate::{
    CacheConfig, RedisCache,
    protocol::{Connector, Lanes, Timing, check_backing, lanes},
    server::RedisConnector,
    stall::Watched,
};

impl RedisCache {
    /// Puts a cache in front of `backing`. It opens even if Redis cannot be reached, and connects
    /// when it can. It must be called inside a Tokio runtime, which then runs its connections.
    ///
    /// # Errors
    /// If the configuration is invalid or needs a TLS feature that is off, if Redis answers and its
    /// set-up cannot work, or if `backing` is write-behind or another cache.
    pub async fn open(backing: Counters, config: CacheConfig) -> Result<Self> {
        open_here(backing, config).await
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn open_here(backing: Counters, config: CacheConfig) -> BoxFuture<'static, Result<RedisCache>> {
    Box::pin(open(backing, config))
}

#[tracing::instrument(name = "open_cache", skip_all)]
async fn open(backing: Counters, config: CacheConfig) -> Result<RedisCache> {
    let backing = backing.store().clone();
    check_backing(&*backing)?;
    let connector = RedisConnector::new(&config, backing.records()?.store_id()?)?;
    let timing = connector.timing();
    let attempts = || {
        // Each half of a random UUID has a few fixed bits, at different places.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    };
    let clock = TokioClock::default();
    let (lanes, driver) = lanes(backing.clone(), connector, clock, attempts, timing);
    let lanes = Watched::spawn(lanes, driver, backing.clone(), timing);
    match lanes.connect_error().await {
        Some(error) if error.kind() == ErrorKind::Invalid => Err(error),
        _ => Ok(RedisCache::assemble(backing, lanes, timing.ttl)),
    }
}

/// A cache and its driver, which connects and ends when the last handle is dropped.
///
/// `attempts` must never give the same number twice, in any process.
///
/// # Errors
/// If `backing` is not linearizable.
pub fn cache<P: Connector, C: Clock, A: Fn() -> u64 + Send + Sync + 'static>(
    backing: Arc<dyn CounterStore>,
    connector: P,
    clock: C,
    attempts: A,
    timing: Timing,
) -> Result<(RedisCache, impl Future<Output = ()> + Send + use<P, C, A>)> {
    check_backing(&*backing)?;
    let (lanes, driver) = lanes(backing.clone(), connector, clock, attempts, timing);
    Ok((RedisCache::assemble(backing, lanes, timing.ttl), driver))
}
