//! What hits and misses cost, and what they may never return.

use std::sync::atomic::Ordering::SeqCst;

use counter_check::servers::Server;
use counter_check::suite::{Wrapper, wrapped};
use counter_core::{
    Batch, Counters, Durability, ErrorKind, Freshness, Guarantee, Key,
    settle::{Chunk, HoldRequest},
};
use counter_redis::RedisCache;
use futures_util::future::try_join_all;

use crate::support::*;

/// Each command that clients and scripts have sent since the last call, and how often.
fn commands(server: &Server) -> Vec<(String, u64)> {
    let report: String = ask(server, &["INFO", "commandstats"]);
    tell(server, &["CONFIG", "RESETSTAT"]);
    let count = |line: &str| {
        let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
    };
    let mut counts: Vec<(String, u64)> = report.lines().filter_map(count).collect();
    counts.retain(|(name, _)| !name.starts_with("config") && !name.starts_with("client"));
    counts.sort();
    counts
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_hit_is_one_command_and_no_sql() {
    let (redis, place) = (redis(), Place::sqlite());
    let (tap, backing) = Tap::on(place.open().await);
    let cache = open_trusting(backing, config(&redis.url())).await;
    assert_eq!(cache.get(&key(1)).await.unwrap(), 0);
    cache.add(&key(1), 7).await.unwrap();
    commands(&redis);
    assert_eq!(hit(&cache, &key(1)).await, 7);
    assert_eq!(commands(&redis), [("mget".to_owned(), 1)]);
    assert_eq!(tap.reads.load(SeqCst), 1);
    let stats = stats(&cache);
    assert_eq!(
        (stats.hits, stats.misses, stats.failed_publishes),
        (1, 1, 0)
    );
    assert!(!stats.bypassed && stats.last_error.is_none());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn concurrent_reads_and_publishes_are_gathered() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    let keys: Vec<Key> = (0..200).map(key).collect();
    warm(&cache, &keys).await;
    let sent = |command: &str| {
        let mut counts = commands(&redis).into_iter();
        counts.find(|(name, _)| name == command).unwrap().1
    };
    commands(&redis);
    let adds = keys.iter().map(|key| cache.add(key, 3));
    try_join_all(adds).await.unwrap();
    assert!(sent("evalsha") <= 20);
    let values = try_join_all(keys.iter().map(|key| cache.get(key))).await;
    assert_eq!(values.unwrap(), [3; 200]);
    assert!(sent("mget") <= 20);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn callers_that_keep_reading_together_share_one_command() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    let keys: Vec<Key> = (0..10).map(key).collect();
    warm(&cache, &keys).await;
    let round = || try_join_all(keys.iter().map(|key| cache.get(key)));
    round().await.unwrap();
    commands(&redis);
    for _ in 0..5 {
        round().await.unwrap();
    }
    assert_eq!(commands(&redis), [("mget".to_owned(), 5)]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_long_read_mixes_hits_and_misses_in_order() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    let sets = (0..1_000).fold(Batch::new(), |all, id| all.set(&key(id), id));
    assert!(cache.apply(sets).await.unwrap().is_applied());
    warm(&cache, &Vec::from_iter((0..1_000).step_by(3).map(key))).await;
    // More keys than Lua can unpack, with repeats.
    let ids = (0..10_000).rev().chain(0..1_000);
    let keys: Vec<Key> = ids.clone().map(key).collect();
    let values: Vec<i64> = ids.map(|id| if id < 1_000 { id } else { 0 }).collect();
    assert!(cache.get_many(&keys).await.unwrap() == values);
    assert!(hits(&cache, &keys).await == Some(values));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_foreign_or_corrupt_value_is_a_miss() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&cache, &[key("other")]).await;
    let others: String = ask(&redis, &["GETDEL", &only_name(&redis)]);
    let mut value = cache.add(&key(1), 500).await.unwrap();
    warm(&cache, &[key(1)]).await;
    let name = only_name(&redis);
    let sound: String = ask(&redis, &["GET", &name]);
    let altered = sound.replace(" 500 ", " 900 ");
    assert_ne!(altered, sound);
    let damages: [&[&str]; 9] = [
        &["SET", &name, "42"],
        &["SET", &name, ""],
        &["SET", &name, "f 计数 \u{0} \r\n"],
        &["HSET", &name, "value", "42"],
        &["RPUSH", &name, "42"],
        &["SET", &name, &altered],
        &["SET", &name, &altered, "EX", "3600"],
        &["SET", &name, &sound[..67], "EX", "3600"],
        &["SET", &name, &others, "EX", "3600"],
    ];
    for damage in damages {
        for writes_first in [false, true] {
            tell(&redis, &["DEL", &name]);
            tell(&redis, damage);
            if writes_first {
                value = cache.add(&key(1), 1).await.unwrap();
            }
            for _ in 0..3 {
                assert_eq!(cache.get(&key(1)).await.unwrap(), value, "{damage:?}");
            }
            assert!(ask::<i64>(&redis, &["PTTL", &name]) > 0, "{damage:?} stays");
        }
    }
    assert!(stats(&cache).last_error.is_none());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn two_databases_never_mix_and_other_keys_are_left_alone() {
    let (redis, places) = (redis(), [Place::sqlite(), Place::sqlite()]);
    tell(&redis, &["SET", "counters:theirs", "kept"]);
    commands(&redis);
    let first = open_trusting(places[0].open().await, config(&redis.url())).await;
    let second = open_trusting(places[1].open().await, config(&redis.url())).await;
    first.set(&key(1), 10).await.unwrap();
    assert_eq!(warm(&first, &[key(1)]).await, [10]);
    assert_eq!(warm(&second, &[key(1)]).await, [0]);
    second.set(&key(1), 20).await.unwrap();
    second.add(&key(1), 1).await.unwrap();
    assert_eq!(hit(&first, &key(1)).await, 10);
    let all = counter_core::Selection::new("n");
    assert_eq!(first.purge(&all).await.unwrap(), 1);
    assert_eq!(hit(&first, &key(1)).await, 0);
    first.close().await.unwrap();
    assert_eq!(hit(&second, &key(1)).await, 21);
    let allowed = [
        "del", "eval", "evalsha", "hello", "mget", "pttl", "set", "time",
    ];
    for (command, _) in commands(&redis) {
        assert!(allowed.contains(&&*command), "it sent {command}");
    }
    assert_eq!(ask::<String>(&redis, &["GET", "counters:theirs"]), "kept");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_write_round_the_cache_is_seen_within_a_ttl() {
    let (redis, place) = (redis(), Place::sqlite());
    let database = place.open().await;
    let cache = open(database.clone(), config(&redis.url()).ttl(SHORT_TTL)).await;
    assert_eq!(
        cache.guarantee().freshness(),
        Freshness::Cached { ttl: SHORT_TTL }
    );
    warm(&cache, &[key(1)]).await;
    database.set(&key(1), 5).await.unwrap();
    let written = std::time::Instant::now();
    // Being read all the time does not keep the entry alive.
    while written.elapsed() < SHORT_TTL {
        cache.get(&key(1)).await.unwrap();
    }
    assert_eq!(cache.get(&key(1)).await.unwrap(), 5);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_new_client_publishes_but_trusts_no_entry() {
    let (redis, place) = (redis(), Place::sqlite());
    let old = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&old, &[key(1)]).await;
    place.open().await.set(&key(1), 5).await.unwrap();
    assert_eq!(hit(&old, &key(1)).await, 0);

    let new = open(place.open().await, config(&redis.url())).await;
    assert_eq!(new.get(&key(1)).await.unwrap(), 5);
    // It has no witness yet, so it deletes an entry that is behind.
    assert_eq!(warm(&old, &[key(1)]).await, [5]);
    new.add(&key(1), 1).await.unwrap();
    assert_eq!(warm(&old, &[key(1)]).await, [6]);
    assert!(stats(&new).bypassed && stats(&new).hits == 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn no_entry_is_left_behind_a_refusal_or_a_replay() {
    let (redis, place) = (redis(), Place::sqlite());
    let database = place.open().await;
    let cache = open_trusting(database.clone(), config(&redis.url())).await;
    warm(&cache, &[key(1)]).await;
    let once = Batch::new().add(&key(1), 5).token("t");
    assert!(database.apply(once.clone()).await.unwrap().is_applied());
    assert!(cache.apply(once.clone()).await.unwrap().is_replay());
    assert_eq!(warm(&cache, &[key(1)]).await, [5]);
    database.add(&key(1), 5).await.unwrap();
    assert!(!cache.add_capped(&key(1), 1, 10).await.unwrap().is_applied());
    assert_eq!(hit(&cache, &key(1)).await, 10);
    assert_eq!(cache.apply(once).await.unwrap().value(), 5);
    assert_eq!(cache.get(&key(1)).await.unwrap(), 10);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_reading_of_a_draw_never_reaches_an_entry() {
    let (redis, place) = (redis(), Place::sqlite());
    let database = place.open().await;
    let cache = open_trusting(database.clone(), config(&redis.url())).await;
    warm(&cache, &[key(1)]).await;
    // This hold is not published, so the entry would take any reading of its version.
    let writers = database.store().writers().unwrap();
    let (writer, request) = (
        writers.open_writer().await.unwrap(),
        HoldRequest::keeping(key(1), 0),
    );
    let chunk = Chunk::new(writer, 1, Vec::new(), Vec::new()).unwrap();
    let chunk = chunk.with_holds(vec![request.asking(9, 9, 99).lending()]);
    assert_eq!(writers.settle(&chunk.unwrap()).await.unwrap().holds(), [9]);

    let once = Batch::new().add_capped(&key(1), 5, 99).token("t");
    for batch in [once.clone().drawing_on(writer, [key(1)]), once] {
        assert_eq!(cache.apply(batch).await.unwrap().value(), 5);
        assert_eq!(cache.get(&key(1)).await.unwrap(), 0);
    }
}

struct Declaring(Counters, Guarantee);

impl Wrapper for Declaring {
    fn inner(&self) -> &Counters {
        &self.0
    }

    fn guarantee(&self) -> Guarantee {
        self.1
    }
}

fn declaring(freshness: Freshness, durability: Durability) -> Counters {
    wrapped(Declaring(
        Counters::new(counter_memory::VolatileStore::new()),
        Guarantee::new(freshness, durability),
    ))
}

#[tokio::test]
async fn a_cache_over_write_behind_or_a_cache_is_refused() {
    let url = format!(
        "redis://127.0.0.1:{}",
        counter_check::servers::free_port().unwrap()
    );
    for (freshness, named) in [
        (
            Freshness::Buffered {
                staleness: SHORT_TTL,
            },
            "write-behind",
        ),
        (Freshness::Cached { ttl: SHORT_TTL }, "another cache"),
    ] {
        let backing = declaring(freshness, Durability::Flushed);
        let error = RedisCache::open(backing, config(&url)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.message().contains(named), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_cache_declares_the_durability_of_its_backing_store() {
    let redis = redis();
    for durability in [
        Durability::Volatile,
        Durability::Unsynced,
        Durability::Durable,
    ] {
        let backing = declaring(Freshness::Linearizable, durability);
        let cache = open(backing, config(&redis.url())).await;
        assert_eq!(cache.guarantee().durability(), durability);
    }
}
