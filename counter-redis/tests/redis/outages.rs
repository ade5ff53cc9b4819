//! A Redis that is absent, slow, full or restarted fails no call.

use std::time::{Duration, Instant};

use counter_check::servers::Proxy;
use counter_core::{Counters, Key};

use crate::support::*;

/// Adds and reads back, which must be exact whatever Redis does.
async fn count(cache: &Counters, rounds: usize) {
    for _ in 0..rounds {
        let value = cache.add(&key(1), 1).await.unwrap();
        assert_eq!(cache.get(&key(1)).await.unwrap(), value);
    }
}

#[track_caller]
fn assert_reports_an_outage(cache: &Counters) {
    let stats = stats(cache);
    assert!(stats.bypassed && stats.failed_publishes > 0, "{stats:?}");
    assert!(stats.last_error.unwrap().message().contains("Redis"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn absent_at_start_up_and_found_later() {
    let (mut redis, place) = (redis(), Place::sqlite());
    redis.kill().unwrap();
    let cache = open(place.open().await, config(&redis.url()).ttl(SHORT_TTL)).await;
    count(&cache, 5).await;
    assert_reports_an_outage(&cache);
    redis.restart().unwrap();
    assert_eq!(warm(&cache, &[key(1)]).await, [5]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_silent_redis_does_not_add_its_timeout_to_every_call() {
    const TIMEOUT: Duration = Duration::from_millis(400);
    const ROUNDS: u32 = 100;
    let (mut redis, place) = (redis(), Place::sqlite());
    let impatient = config(&redis.url()).ttl(SHORT_TTL).timeout(TIMEOUT);
    let running = open(place.open().await, impatient.clone()).await;
    warm(&running, &[key(1)]).await;
    redis.pause().unwrap();
    let (starting, ()) = tokio::join!(open(place.open().await, impatient), count(&running, 1));
    for cache in [&running, &starting] {
        let start = Instant::now();
        count(cache, ROUNDS as usize).await;
        // Waiting at each call would take eight times as long.
        assert!(start.elapsed() < TIMEOUT * ROUNDS / 4);
        assert_reports_an_outage(cache);
    }
    redis.resume().unwrap();
    assert_eq!(warm(&running, &[key(1)]).await, [201]);
    assert_eq!(warm(&starting, &[key(1)]).await, [201]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn slower_than_the_timeout() {
    let (redis, place) = (redis(), Place::sqlite());
    let proxy = Proxy::to(&redis.url()).unwrap();
    let impatient = config(&proxy.url()).timeout(Duration::from_millis(200));
    let cache = open(place.open().await, impatient.ttl(SHORT_TTL)).await;
    warm(&cache, &[key(1)]).await;
    proxy.delay(Duration::from_millis(250));
    count(&cache, 20).await;
    assert!(proxy.fired().delayed > 0);
    assert_reports_an_outage(&cache);
    proxy.heal();
    assert_eq!(warm(&cache, &[key(1)]).await, [20]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_full_redis_keeps_no_old_reading() {
    let (redis, place) = (redis(), Place::sqlite());
    let writer = open_trusting(place.open().await, config(&redis.url())).await;
    let reader = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&reader, &[key(1)]).await;
    tell(&redis, &["CONFIG", "SET", "maxmemory", "1"]);
    let late = open(place.open().await, config(&redis.url())).await;
    for cache in [&late, &writer, &reader] {
        let value = cache.add(&key(1), 1).await.unwrap();
        assert_eq!(reader.get(&key(1)).await.unwrap(), value);
        assert_eq!(stats(cache).failed_publishes, 0);
    }
    assert_eq!(names(&redis), [""; 0], "the server was not full");
    tell(&redis, &["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(warm(&reader, &[key(1)]).await, [3]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_that_evicts_for_room_stays_exact() {
    let (redis, place) = (
        redis_with(&["--maxmemory-policy", "allkeys-random"]),
        Place::sqlite(),
    );
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    let figure = |name: &str| -> u64 {
        let report: String = ask(&redis, &["INFO"]);
        let line = report.lines().find_map(|line| line.strip_prefix(name));
        line.unwrap().parse().unwrap()
    };
    let keys: Vec<Key> = (0..3_000).map(key).collect();
    warm(&cache, &keys).await;
    let room = (figure("used_memory:") - 200_000).to_string();
    tell(&redis, &["CONFIG", "SET", "maxmemory", &room]);
    for round in 1..=2 {
        for part in keys.chunks(1_000) {
            let adds = part
                .iter()
                .fold(counter_core::Batch::new(), |all, it| all.add(it, 1));
            assert!(cache.apply(adds).await.unwrap().is_applied());
        }
        assert!(cache.get_many(&keys).await.unwrap() == [round; 3_000]);
    }
    assert!(figure("evicted_keys:") > 0);
}

/// A snapshot brings back 10 where 15 was acknowledged.
#[tokio::test]
#[ignore = "needs Redis"]
async fn old_data_after_a_restart_is_not_believed() {
    let (mut redis, place) = (redis(), Place::sqlite());
    let writer = open_trusting(place.open().await, config(&redis.url())).await;
    let idle = open_trusting(place.open().await, config(&redis.url())).await;
    writer.set(&key(1), 10).await.unwrap();
    warm(&idle, &[key(1)]).await;
    tell(&redis, &["SAVE"]);
    writer.add(&key(1), 5).await.unwrap();
    assert_eq!(hit(&idle, &key(1)).await, 15);
    for is_new in [false, true] {
        redis.restart().unwrap();
        let entry: String = ask(&redis, &["GET", &only_name(&redis)]);
        assert!(
            entry.starts_with("f ") && entry.contains(" 10 0 "),
            "{entry}"
        );
        let reader = match is_new {
            true => open(place.open().await, config(&redis.url())).await,
            false => idle.clone(),
        };
        assert_eq!(reader.get(&key(1)).await.unwrap(), 15);
        assert!(stats(&reader).bypassed);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_publish_outlives_one_broken_connection_and_lost_scripts() {
    let (redis, place) = (redis(), Place::sqlite());
    let proxy = Proxy::to(&redis.url()).unwrap();
    let writer = open_trusting(place.open().await, config(&proxy.url())).await;
    let reader = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&reader, &[key(1)]).await;
    let faults: [&dyn Fn(); 4] = [
        &|| tell(&redis, &["SCRIPT", "FLUSH"]),
        &|| proxy.cut(),
        &|| proxy.drop_request("EVALSHA"),
        &|| proxy.drop_reply_to("EVALSHA"),
    ];
    for (fault, value) in faults.into_iter().zip(1..) {
        fault();
        assert_eq!(writer.add(&key(1), 1).await.unwrap(), value);
        assert_eq!(hit(&reader, &key(1)).await, value);
    }
    let fired = proxy.fired();
    assert_eq!(
        (fired.cut, fired.dropped_requests, fired.dropped_replies),
        (1, 1, 1)
    );
    assert_eq!(stats(&writer).failed_publishes, 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_writer_that_is_cut_off_leaves_others_at_most_a_ttl_behind() {
    let (redis, place) = (redis(), Place::sqlite());
    let proxy = Proxy::to(&redis.url()).unwrap();
    let writer = open(place.open().await, config(&proxy.url()).ttl(SHORT_TTL)).await;
    let reader = open(place.open().await, config(&redis.url()).ttl(SHORT_TTL)).await;
    warm(&writer, &[key(1)]).await;
    warm(&reader, &[key(1)]).await;
    proxy.refuse();
    proxy.cut();
    count(&writer, 1).await;
    assert_reports_an_outage(&writer);
    tokio::time::sleep(SHORT_TTL).await;
    assert_eq!(reader.get(&key(1)).await.unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn closing_or_dropping_a_cache_ends_its_connection() {
    let (redis, place) = (redis(), Place::sqlite());
    let clients = || ask::<String>(&redis, &["CLIENT", "LIST"]).lines().count() - 1;
    let closed = open(place.open().await, config(&redis.url())).await;
    let dropped = open(place.open().await, config(&redis.url())).await;
    assert_eq!(clients(), 2);
    closed.close().await.unwrap();
    drop(dropped);
    eventually("no client is left", || clients() == 0).await;
}
