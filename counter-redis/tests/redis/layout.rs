//! The formats as they are stored, and the scripts' rules. Releases share entries, so neither may change.

use std::time::Duration;

use counter_check::servers::Server;
use counter_core::{Key, Reading, StoreId};
use counter_redis::protocol::{
    Claim, Connection, Connector, Nonce, RedisConnection, RedisConnector, Update, Witness,
};

use crate::support::*;

/// Lines of name, period, id, Redis key and entry, with tabs between them.
const FORMAT_1: &str = include_str!("format-1.tsv");
const FORMAT_2: &str = include_str!("format-2.tsv");
const KNOWN: &[Witness] = &[Witness(0xef)];
const FOREIGN: &[Witness] = &[Witness(0xee)];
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
    match port
        .claim(std::slice::from_ref(key), 0xcd, KNOWN)
        .await
        .unwrap()[..]
    {
        [Claim::Unfilled(nonce)] => nonce,
        ref other => panic!("{other:?}"),
    }
}

async fn raise(port: &RedisConnection, key: &Key, reading: Reading, fills: Option<Nonce>) {
    let update = (key.clone(), Update::Raise { reading, fills });
    port.publish(&[update], KNOWN).await.unwrap();
}

async fn look_up(port: &RedisConnection, key: &Key) -> Option<Reading> {
    port.lookup(std::slice::from_ref(key), KNOWN).await.unwrap()[0]
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn format_2_is_read_and_written() {
    let redis = redis();
    let port = connect(&redis, LONG_TTL).await;
    assert_eq!(FORMAT_2.lines().count(), STORED_READINGS.len());
    for (line, reading) in FORMAT_2.lines().zip(STORED_READINGS) {
        let [name, period, id, stored_name, entry] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        let key = Key::from_parts(name, period, id).unwrap();
        tell(&redis, &["SET", stored_name, entry, "EX", "60"]);
        assert_eq!(look_up(&port, &key).await, Some(reading), "{line}");
        tell(&redis, &["DEL", stored_name]);

        let nonce = claim(&port, &key).await;
        let stored = || ask::<String>(&redis, &["GET", stored_name]);
        assert_eq!(
            stored(),
            format!("p 03600000 {:032x} 00000000000000ef ", nonce.0)
        );
        raise(&port, &key, reading, Some(nonce)).await;
        let (ours, theirs) = (format!("{:032x}", nonce.0), entry.split(' ').nth(2));
        assert_eq!(stored().replace(&ours, theirs.unwrap()), entry);
    }
}

/// During a rolling upgrade. The scripts are those of the release that had format 1.
#[tokio::test]
#[ignore = "needs Redis"]
async fn clients_of_formats_1_and_2_delete_each_others_entries_and_never_read_them() {
    let redis = redis();
    let port = connect(&redis, LONG_TTL).await;
    assert_eq!(FORMAT_1.lines().count(), STORED_READINGS.len());
    for (line, reading) in FORMAT_1.lines().zip(STORED_READINGS) {
        let [name, period, id, stored_name, entry] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        let key = Key::from_parts(name, period, id).unwrap();
        let store_old = || tell(&redis, &["SET", stored_name, entry, "EX", "60"]);
        store_old();
        assert_eq!(look_up(&port, &key).await, None, "{line}");
        raise(&port, &key, reading, None).await;
        assert_eq!(names(&redis), [""; 0]);

        store_old();
        raise(&port, &key, reading, Some(claim(&port, &key).await)).await;
        assert_eq!(look_up(&port, &key).await, Some(reading));
        let (publish, old_reading) = (include_str!("format-1.publish.lua"), &entry[44..]);
        tell(
            &redis,
            &["EVAL", publish, "1", stored_name, old_reading, ""],
        );
        assert_eq!(names(&redis), [""; 0]);

        raise(&port, &key, reading, Some(claim(&port, &key).await)).await;
        let (old_claim, attempt) = (include_str!("format-1.claim.lua"), "00000000000000cd");
        let words = [
            "EVAL",
            old_claim,
            "1",
            stored_name,
            "03600000",
            "60000",
            attempt,
        ];
        let [claimed]: [String; 1] = ask(&redis, &words);
        assert!(claimed.starts_with("P "), "{claimed}");
        tell(&redis, &["DEL", stored_name]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_client_without_the_witness_can_only_stop_an_entry_from_answering() {
    let (redis, key) = (redis(), key(1));
    let port = connect(&redis, LONG_TTL).await;
    let foreign = async |version, fills| {
        let reading = Reading::new(-1, version);
        let update = (key.clone(), Update::Raise { reading, fills });
        port.publish(&[update], FOREIGN).await.unwrap();
    };
    let ours = Reading::new(100, 5);
    for (version, answer) in [(4, Some(ours)), (5, Some(ours)), (6, None)] {
        let nonce = claim(&port, &key).await;
        foreign(version, Some(nonce)).await;
        assert_eq!(look_up(&port, &key).await, None);
        raise(&port, &key, ours, Some(nonce)).await;
        assert_eq!(look_up(&port, &key).await, answer, "before the fill");
        tell(&redis, &["FLUSHALL"]);

        raise(&port, &key, ours, Some(claim(&port, &key).await)).await;
        let found = port.lookup(std::slice::from_ref(&key), FOREIGN).await;
        assert_eq!(found.unwrap(), [None]);
        foreign(version, None).await;
        assert_eq!(look_up(&port, &key).await, answer, "after the fill");
        tell(&redis, &["FLUSHALL"]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_slot_keeps_only_a_witness_that_was_posted_within_the_clients_ttl() {
    let redis = redis();
    let (lax, strict) = (
        connect(&redis, LONG_TTL).await,
        connect(&redis, LONG_TTL / 2).await,
    );
    let post = async |port: &RedisConnection, candidate| {
        port.post(3, Witness(candidate))
            .await
            .unwrap()
            .unwrap()
            .witness
            .0
    };
    assert_eq!([post(&lax, 1).await, post(&lax, 2).await], [1, 1]);
    let name = "counters:v1:000000000000000000000000000000ab:witness-3";
    assert_eq!(
        ask::<String>(&redis, &["GET", name]),
        "03600000 0000000000000001"
    );
    assert_eq!([post(&strict, 3).await, post(&lax, 4).await], [3, 3]);
    let damages: [&[&str]; 3] = [
        &["PERSIST", name],
        &["EXPIRE", name, "9999"],
        &["APPEND", name, "0"],
    ];
    for (damage, candidate) in damages.into_iter().zip(5..) {
        tell(&redis, damage);
        assert_eq!(post(&lax, candidate).await, candidate, "{damage:?}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn only_the_entrys_own_nonce_fills_it() {
    let (redis, key) = (redis(), key(1));
    let port = connect(&redis, LONG_TTL).await;
    let (old, new) = (Reading::new(1, 1), Reading::new(2, 2));
    let evicted = claim(&port, &key).await;
    port.publish(&[(key.clone(), Update::Evict)], KNOWN)
        .await
        .unwrap();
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
