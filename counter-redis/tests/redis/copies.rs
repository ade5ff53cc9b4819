//! Databases that have one store id: copies that share a Redis, and backups that are restored.

use std::{
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use counter_check::servers::Server;
use counter_core::Counters;
use counter_sql::{SqlConfig, SqlStore};

use crate::support::*;

async fn client(place: &Place, url: &str) -> Counters {
    open(place.open().await, config(url).ttl(SHORT_TTL)).await
}

/// The copy's versions are the higher for one key and the lower for the other. With only the store id
/// in their keys, each read whatever the other had published last.
pub async fn assert_a_copy_never_mixes(database: Database, url: &str) {
    let (place, keys) = (Place::new(database), [key(1), key(2)]);
    let production = client(&place, url).await;
    production.set(&keys[0], 100).await.unwrap();
    warm(&production, &keys).await;
    let staging = client(&place.copy().await, url).await;
    let id = async |it: &Counters| it.store().records().unwrap().store_id().unwrap();
    assert_eq!(id(&production).await, id(&staging).await);

    let (start, mut hits_in_turn, mut round) = (Instant::now(), [0, 0], 0);
    while hits_in_turn.contains(&0) || start.elapsed() < SHORT_TTL * 5 {
        round += 1;
        staging.set(&keys[0], 7).await.unwrap();
        production.add(&keys[1], 1).await.unwrap();
        let both = [(&production, [100, round]), (&staging, [7, 0])];
        for ((counters, values), count) in both.into_iter().zip(&mut hits_in_turn) {
            assert_eq!(counters.get_many(&keys).await.unwrap(), values);
            if let Some(found) = hits(counters, &keys).await {
                assert_eq!(found, values);
                *count += 1;
            }
        }
        wait_longer(start, "both get hits").await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_copy_of_sqlite_never_mixes() {
    assert_a_copy_never_mixes(Database::Sqlite, &redis().url()).await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL"]
async fn a_copy_of_postgres_never_mixes() {
    assert_a_copy_never_mixes(Database::Postgres, &redis().url()).await;
}

#[tokio::test]
#[ignore = "needs Redis, and MariaDB or MySQL"]
async fn a_copy_of_mysql_never_mixes() {
    assert_a_copy_never_mixes(Database::Mysql, &redis().url()).await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL"]
async fn clients_that_run_through_a_restore_forget_within_two_ttls() {
    let (redis, place) = (redis(), Place::new(Database::Postgres));
    let (writer, reader) = (
        client(&place, &redis.url()).await,
        client(&place, &redis.url()).await,
    );
    writer.set(&key(1), 10).await.unwrap();
    let backup = place.copy().await;
    for _ in 0..20 {
        writer.add(&key(1), 1).await.unwrap();
    }
    assert_eq!(warm(&reader, &[key(1)]).await, [30]);
    place.restore(&backup).await;
    let restored = Instant::now();
    assert_eq!(writer.add(&key(1), 1).await.unwrap(), 11);
    while restored.elapsed() < SHORT_TTL * 2 {
        assert!([11, 30].contains(&reader.get(&key(1)).await.unwrap()));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    for counters in [&reader, &writer] {
        assert_eq!(counters.get(&key(1)).await.unwrap(), 11);
        assert_eq!(warm(counters, &[key(1)]).await, [11]);
    }
}

/// The entry is made to outlive the new client's first TTL, as one does that took a late publish.
#[tokio::test]
#[ignore = "needs Redis"]
async fn a_client_opened_after_a_restore_sees_no_earlier_entry() {
    let (redis, place) = (redis(), Place::sqlite());
    let before = client(&place, &redis.url()).await;
    before.set(&key(1), 10).await.unwrap();
    warm(&before, &[key(1)]).await;
    let backup = place.copy().await;
    before.add(&key(1), 20).await.unwrap();
    let start = Instant::now();
    let (name, entry) = loop {
        warm(&before, &[key(1)]).await;
        let name = names(&redis).pop().unwrap_or_default();
        match ask::<Option<String>>(&redis, &["GET", &name]) {
            Some(entry) => break (name, entry),
            None => wait_longer(start, "the entry is caught alive").await,
        }
    };
    assert!(
        entry.starts_with("f ") && entry.contains(" 30 0 "),
        "{entry}"
    );
    before.close().await.unwrap();
    place.restore(&backup).await;

    let after = client(&place, &redis.url()).await;
    warm(&after, &[key(2)]).await;
    tell(&redis, &["SET", &name, &entry, "EX", "3600"]);
    assert_eq!(after.get(&key(1)).await.unwrap(), 10);
    assert_eq!(warm(&after, &[key(1)]).await, [10]);
}

fn slots(redis: &Server) -> Vec<String> {
    ask(redis, &["KEYS", "*:witness-*"])
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn clients_of_one_database_share_a_witness_and_a_hit_asks_the_database_nothing() {
    let (redis, place) = (redis(), Place::sqlite());
    let writer = open_trusting(place.open().await, config(&redis.url())).await;
    let mut elsewhere = place.clone();
    elsewhere.url = place.url.replace("/test.db", "/./test.db");
    let (tap, tapped) = Tap::on(elsewhere.open().await);
    let reader = open_trusting(tapped, config(&redis.url())).await;
    assert_eq!(slots(&redis).len(), 1);
    warm(&writer, &[key(1)]).await;
    for value in 1..=20 {
        writer.add(&key(1), 1).await.unwrap();
        assert_eq!(hit(&reader, &key(1)).await, value);
    }
    assert_eq!(
        (tap.token_calls.load(SeqCst), tap.reads.load(SeqCst)),
        (1, 0)
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn over_a_store_that_looks_no_token_up_each_client_has_its_own_witness() {
    let (redis, place) = (redis(), Place::sqlite());
    for clients in 1..=2 {
        let (tap, tapped) = Tap::on(place.open().await);
        tap.cannot_look_tokens_up.store(true, SeqCst);
        let cache = open_trusting(tapped, config(&redis.url())).await;
        assert_eq!(slots(&redis).len(), clients);
        assert_eq!(warm(&cache, &[key(1)]).await, [0]);
    }
}

/// A client that missed the token of its last witness would take its database for a replaced one.
#[tokio::test]
#[ignore = "needs Redis"]
async fn the_token_of_a_witness_outlives_its_use() {
    let (redis, place) = (redis(), Place::sqlite());
    let (tap, tapped) = Tap::on(place.open().await);
    open_trusting(tapped, config(&redis.url())).await;
    let life = tap.last_token_life.lock().unwrap().unwrap();
    assert!(life > 2 * LONG_TTL, "{life:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_short_command_writes_no_witness_and_still_invalidates() {
    let (redis, place) = (redis(), Place::sqlite());
    let service = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&service, &[key(1)]).await;
    let (tap, tapped) = Tap::on(place.open().await);
    let command = open(tapped, config(&redis.url())).await;
    assert_eq!(command.get(&key(1)).await.unwrap(), 0);
    assert_eq!(hit(&service, &key(1)).await, 0);
    command.add(&key(1), 5).await.unwrap();
    assert_eq!(service.get(&key(1)).await.unwrap(), 5);
    command.close().await.unwrap();
    assert_eq!(tap.token_calls.load(SeqCst), 0);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_client_that_may_only_read_says_why_it_bypasses_and_harms_nobody() {
    let (redis, place) = (redis(), Place::sqlite());
    let writer = client(&place, &redis.url()).await;
    let read_only = SqlConfig::new(place.url.replace("mode=rwc", "mode=ro"));
    let store = SqlStore::open(read_only.table_prefix(&place.prefix)).await;
    let settings = config(&redis.url()).ttl(SHORT_TTL);
    let reader = open(Counters::new(store.unwrap()), settings).await;
    let start = Instant::now();
    while stats(&reader).last_error.is_none() {
        assert_eq!(reader.get(&key(1)).await.unwrap(), 0);
        wait_longer(start, "it fails to write a witness").await;
    }
    for value in 1..=3 {
        writer.add(&key(1), 1).await.unwrap();
        assert_eq!(reader.get(&key(1)).await.unwrap(), value);
        assert_eq!(warm(&writer, &[key(1)]).await, [value]);
    }
    let seen = stats(&reader);
    assert!(seen.bypassed && seen.hits == 0, "{seen:?}");
    let cause = seen.last_error.unwrap();
    assert!(cause.message().contains("tied to the database"), "{cause}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_idle_client_leaves_no_witness_in_redis_and_writes_no_more() {
    let (redis, place) = (redis(), Place::sqlite());
    let (store, cache) = (place.store().await, client(&place, &redis.url()).await);
    warm(&cache, &[key(1)]).await;
    let start = Instant::now();
    while !slots(&redis).is_empty() {
        wait_longer(start, "the slots are empty").await;
    }
    let tokens = store.status().await.unwrap().tokens;
    assert!(tokens > 0);
    tokio::time::sleep(SHORT_TTL * 3).await;
    assert_eq!(store.status().await.unwrap().tokens, tokens);
    assert!(slots(&redis).is_empty());
}

/// Each refresh brings production's current witness into staging, whose client keeps running.
#[tokio::test]
#[ignore = "needs Redis and PostgreSQL"]
async fn refreshing_staging_under_its_client_leaves_production_alone() {
    let (redis, place) = (redis(), Place::new(Database::Postgres));
    let production = client(&place, &redis.url()).await;
    production.set(&key(1), 100).await.unwrap();
    let copy = place.copy().await;
    let staging = client(&copy, &redis.url()).await;
    for _ in 0..4 {
        warm(&staging, &[key(1)]).await;
        // Staging's next call will look for a witness, and find production's new one.
        tokio::time::sleep(SHORT_TTL * 2).await;
        warm(&production, &[key(1)]).await;
        copy.restore(&place).await;
        let start = Instant::now();
        while start.elapsed() < SHORT_TTL {
            staging.set(&key(1), 7).await.unwrap();
            staging.get(&key(1)).await.unwrap();
            assert_eq!(production.get(&key(1)).await.unwrap(), 100);
        }
    }
}
