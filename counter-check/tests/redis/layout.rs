//! Format 1 as it is stored, and the scripts' rules. Releases share entries, so neither may change.

use std::time::Duration;

use counter_check::servers::Server;
use counter_core::{Key, Reading, StoreId};
use counter_redis::protocol::{
    Claim, Connection, Connector, Nonce, RedisConnection, RedisConnector, Update,
};

use crate::support::*;

/// Lines of name, period, id, Redis key and entry, with tabs between them.
const FORMAT_1: &str = include_str!("format-1.tsv");
const STORED_READINGS: [Reading; 4] = [
    Reading::new(42, 7),
    Reading::absent(0),
    Reading::new(i64::MIN, u64::MAX).with_held(3),
    Reading::new(0, 1),
];

async fn connect(redis: &Server, ttl: Duration) -> RedisConnection {
    let connector = RedisConnector::new(&config(&redis.url()).ttl(ttl), StoreId::new(0xab));
    connector.unwrap().connect().await.unwrap()
}

async fn claim(port: &RedisConnection, key: &Key) -> Nonce {
    match port.claim(std::slice::from_ref(key), 0xcd).await.unwrap()[..] {
        [Claim::Unfilled(nonce)] => nonce,
        ref other => panic!("{other:?}"),
    }
}

async fn raise(port: &RedisConnection, key: &Key, reading: Reading, fills: Option<Nonce>) {
    let update = (key.clone(), Update::Raise { reading, fills });
    port.publish(&[update]).await.unwrap();
}

async fn look_up(port: &RedisConnection, key: &Key) -> Option<Reading> {
    port.lookup(std::slice::from_ref(key)).await.unwrap()[0]
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn format_1_is_read_and_written() {
    let redis = redis();
    let port = connect(&redis, LONG_TTL).await;
    assert_eq!(FORMAT_1.lines().count(), STORED_READINGS.len());
    for (line, reading) in FORMAT_1.lines().zip(STORED_READINGS) {
        let [name, period, id, stored_name, entry] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        let key = Key::from_parts(name, period, id).unwrap();
        tell(&redis, &["SET", stored_name, entry, "EX", "60"]);
        assert_eq!(look_up(&port, &key).await, Some(reading), "{line}");
        tell(&redis, &["DEL", stored_name]);

        let nonce = claim(&port, &key).await;
        let stored = || ask::<String>(&redis, &["GET", stored_name]);
        assert_eq!(stored(), format!("P 03600000 {:032x} ", nonce.0));
        raise(&port, &key, reading, Some(nonce)).await;
        let (ours, theirs) = (format!("{:032x}", nonce.0), entry.split(' ').nth(2));
        assert_eq!(stored().replace(&ours, theirs.unwrap()), entry);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn only_the_entrys_own_nonce_fills_it() {
    let (redis, key) = (redis(), key(1));
    let port = connect(&redis, LONG_TTL).await;
    let (old, new) = (Reading::new(1, 1), Reading::new(2, 2));
    let evicted = claim(&port, &key).await;
    port.publish(&[(key.clone(), Update::Evict)]).await.unwrap();
    raise(&port, &key, old, Some(evicted)).await;
    assert_eq!(names(&redis), [""; 0], "a publish created an entry");

    // The same attempt again, as when the cluster client resends it.
    let nonce = claim(&port, &key).await;
    assert_ne!(nonce, evicted);
    assert_eq!(claim(&port, &key).await, nonce);
    raise(&port, &key, old, Some(evicted)).await;
    raise(&port, &key, new, None).await;
    assert_eq!(look_up(&port, &key).await, None);
    raise(&port, &key, old, Some(nonce)).await;
    assert_eq!(look_up(&port, &key).await, Some(new));
}

/// Lua's numbers cannot tell these versions apart.
#[tokio::test]
#[ignore = "needs Redis"]
async fn the_higher_version_stays() {
    let redis = redis();
    let port = connect(&redis, LONG_TTL).await;
    for version in [9, 1 << 53, i64::MAX as u64, u64::MAX - 1] {
        let key = key(version);
        let (lower, higher) = (Reading::new(9, version), Reading::new(1, version + 1));
        raise(&port, &key, lower, Some(claim(&port, &key).await)).await;
        for reading in [higher, lower] {
            raise(&port, &key, reading, None).await;
            assert_eq!(look_up(&port, &key).await, Some(higher));
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_entry_is_never_extended() {
    let (redis, key) = (redis(), key(1));
    let port = connect(&redis, LONG_TTL).await;
    let nonce = claim(&port, &key).await;
    let name = only_name(&redis);
    let left = || ask::<i64>(&redis, &["PTTL", &name]);
    assert!((3_000_000..3_600_000).contains(&left()));
    tell(&redis, &["PEXPIRE", &name, "1000000"]);
    claim(&port, &key).await;
    raise(&port, &key, Reading::new(1, 1), Some(nonce)).await;
    raise(&port, &key, Reading::new(2, 2), None).await;
    assert!(look_up(&port, &key).await.is_some());
    assert!((1..=1_000_000).contains(&left()));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_client_uses_no_entry_that_outlives_its_own_ttl() {
    let (redis, key) = (redis(), key(1));
    let (lax, strict) = (
        connect(&redis, LONG_TTL).await,
        connect(&redis, LONG_TTL / 2).await,
    );
    let reading = Reading::new(1, 1);
    raise(&lax, &key, reading, Some(claim(&lax, &key).await)).await;
    assert_eq!(look_up(&strict, &key).await, None);
    raise(&strict, &key, reading, Some(claim(&strict, &key).await)).await;
    assert_eq!(look_up(&strict, &key).await, Some(reading));
    assert_eq!(look_up(&lax, &key).await, Some(reading));
}
