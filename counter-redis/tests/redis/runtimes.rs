//! A cache that is used from a runtime other than the one that opened it.

use std::time::Duration;

use counter_core::{Counters, Key};
use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};

use crate::support::*;

/// It runs only inside `block_on`.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn add_and_hit(cache: &Counters, value: i64) {
    assert_eq!(cache.add(&key(1), 1).await.unwrap(), value);
    assert_eq!(warm(cache, &[key(1)]).await, [value]);
}

#[test]
#[ignore = "needs Redis"]
fn a_connection_outlives_the_runtime_of_the_call_that_caused_it() {
    let (redis, place, home) = (redis(), Place::sqlite(), Runtime::new().unwrap());
    let brief = config(&redis.url()).ttl(SHORT_TTL);
    let cache = home.block_on(async { open(place.open().await, brief).await });
    let kill = || ask::<u32>(&redis, &["CLIENT", "KILL", "TYPE", "normal"]);
    let ours = || {
        let clients: String = ask(&redis, &["CLIENT", "LIST"]);
        let line = clients.lines().find(|it| it.contains("name=counter-store"));
        line.unwrap().split(' ').next().unwrap().to_owned()
    };
    let first = ours();
    assert!(kill() > 0);
    runtime().block_on(add_and_hit(&cache, 1));
    let second = ours();
    assert_ne!(first, second);
    runtime().block_on(add_and_hit(&cache, 2));
    home.block_on(add_and_hit(&cache, 3));
    assert_eq!((ours(), stats(&cache).failed_publishes), (second, 0));
}

#[test]
#[ignore = "needs Redis"]
fn every_call_ends_while_the_caches_runtime_stands_still() {
    let (redis, place) = (redis(), Place::sqlite());
    let (elsewhere, home) = (Runtime::new().unwrap(), runtime());
    let backing = elsewhere.block_on(place.open());
    let brief = config(&redis.url()).ttl(SHORT_TTL);
    let cache = home.block_on(open(backing, brief.timeout(Duration::from_millis(500))));
    home.block_on(add_and_hit(&cache, 1));
    let in_time = |calls: std::pin::Pin<Box<dyn Future<Output = ()>>>| {
        let limited = async { tokio::time::timeout(Duration::from_secs(60), calls).await };
        elsewhere.block_on(limited).expect("a call hung");
    };

    let caller = cache.clone();
    in_time(Box::pin(async move {
        assert_eq!(caller.add(&key(1), 1).await.unwrap(), 2);
        let cause = stats(&caller).last_error.unwrap();
        assert!(cause.message().contains("stands still"), "{cause}");
        let keys: [Key; 3] = [1, 1, 2].map(key);
        let reads = try_join_all(keys.iter().map(|key| caller.get(key)));
        assert_eq!(reads.await.unwrap(), [2, 2, 0]);
    }));
    home.block_on(add_and_hit(&cache, 3));
    in_time(Box::pin(async move { cache.close().await.unwrap() }));
}
