use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use counter_check::suite::wrapped;
use counter_check::{
    servers::ServerConfig,
    suite::{Process, Subject},
};
use counter_core::{CacheStats, Counters, Result};
use counter_redis::protocol::RedisConnector;
use redis::AsyncCommands;

use super::{forgetful::Forgetful, warming::Warming};
use crate::support::{self, Database, Place, config, eventually, stats};

const VERY_SHORT_TTL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    /// Entries never expire, and are filled before each write, so reads depend on its publish.
    Warm,
    /// Entries expire at once, and are evicted at random before that.
    Churning,
    /// `Warm`, with a deliberate bug.
    Forgetful,
}

/// What all of a subject's processes met.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    ended: Arc<parking_lot::Mutex<Vec<CacheStats>>>,
    evictions: Arc<AtomicU64>,
}

impl Tally {
    pub fn count(&self, stats: CacheStats) {
        self.ended.lock().push(stats);
    }

    pub fn hits(&self) -> u64 {
        self.ended.lock().iter().map(|stats| stats.hits).sum()
    }

    pub fn misses(&self) -> u64 {
        self.ended.lock().iter().map(|stats| stats.misses).sum()
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(SeqCst)
    }
}

pub async fn subject(database: Database, cache: Cache) -> Subject {
    tallied(database, cache, &Tally::default()).await
}

/// `Warm`, on two shards behind twemproxy.
pub async fn sharded(database: Database) -> Subject {
    let shards = [(); 2].map(|()| support::redis());
    let proxy = ServerConfig::twemproxy_for(&shards.each_ref().map(|shard| shard.port()));
    let proxy = proxy.start().unwrap();
    at(proxy.url(), database, Cache::Warm, &Tally::default()).keep((proxy, shards))
}

pub async fn tallied(database: Database, cache: Cache, tally: &Tally) -> Subject {
    let redis = support::redis();
    at(redis.url(), database, cache, tally).keep(redis)
}

fn at(url: String, database: Database, cache: Cache, tally: &Tally) -> Subject {
    let (place, tally) = (Place::new(database), tally.clone());
    if cache == Cache::Churning {
        tokio::spawn(evict_at_random(url.clone(), tally.evictions.clone()));
    }
    let open = move |process: Process| {
        let (url, place, tally) = (url.clone(), place.clone(), tally.clone());
        async move {
            let backing = process.link(place.open().await);
            Ok(wrapped(Warming {
                cache: open(cache, backing, &url).await?,
                fills_first: cache != Cache::Churning,
                tally,
            }))
        }
    };
    Subject::new(open)
}

async fn open(cache: Cache, backing: Counters, url: &str) -> Result<Counters> {
    Ok(match cache {
        Cache::Warm => support::open_trusting(backing, config(url)).await,
        Cache::Churning => {
            let counters = support::open(backing, config(url).ttl(VERY_SHORT_TTL)).await;
            eventually("the bypass ends", || !stats(&counters).bypassed).await;
            counters
        }
        Cache::Forgetful => {
            let real = RedisConnector::new(&config(url), backing.store().records()?.store_id()?)?;
            support::trusting(backing, real.timing(), Forgetful(real)).await
        }
    })
}

async fn evict_at_random(url: String, evictions: Arc<AtomicU64>) -> redis::RedisResult<()> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = redis::Client::open(url)?;
    let connecting = client.get_multiplexed_async_connection_with_config(&config);
    let (mut redis, mut random) = (connecting.await?, fastrand::Rng::with_seed(1));
    loop {
        tokio::time::sleep(Duration::from_millis(random.u64(1..8))).await;
        let name: Option<Vec<u8>> = redis::cmd("RANDOMKEY").query_async(&mut redis).await?;
        if let Some(name) = name {
            evictions.fetch_add(redis.del(name).await?, SeqCst);
        }
    }
}
