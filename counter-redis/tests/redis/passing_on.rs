//! Calls that the cache leaves to the store behind it, and writes that go round it.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Retirement};
use counter_memory::{WriteBehind, WriteBehindConfig};
use counter_sql::{Recount, SqlStore};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_token_is_looked_up_and_forgotten() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open_trusting(place.open().await, config(&redis.url())).await;
    warm(&cache, &[key(1)]).await;
    assert_eq!(cache.token_use("t").await.unwrap(), None);
    let pay = || cache.apply(Batch::new().add(&key(1), 5).token("t"));
    assert!(pay().await.unwrap().is_applied());
    let used = cache.token_use("t").await.unwrap().unwrap();
    assert!(used.is_applied() && used.readings()[0].value() == 5);
    cache
        .store()
        .records()
        .unwrap()
        .forget_tokens(&["t".into()])
        .await
        .unwrap();
    assert_eq!(cache.token_use("t").await.unwrap(), None);
    assert!(!pay().await.unwrap().is_replay());
    assert_eq!(hit(&cache, &key(1)).await, 10);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn after_a_barrier_the_entries_have_every_buffered_add() {
    let (redis, place) = (redis(), Place::sqlite());
    let cached = async || open_trusting(place.open().await, config(&redis.url())).await;
    let buffered = async || {
        let never = WriteBehindConfig::new().flush_interval(Duration::from_secs(3_600));
        Counters::new(WriteBehind::open(cached().await, never).await.unwrap())
    };
    let (cache, first, second) = (cached().await, buffered().await, buffered().await);
    warm(&cache, &[key(1)]).await;
    first.record(&key(1), 100).await.unwrap();
    assert_eq!(hit(&cache, &key(1)).await, 0);
    cache.barrier().await.unwrap();
    assert_eq!(hit(&cache, &key(1)).await, 100);

    first.record(&key(1), 100).await.unwrap();
    second.set(&key(1), 7).await.unwrap();
    first.close().await.unwrap();
    second.close().await.unwrap();
    assert_eq!(hit(&cache, &key(1)).await, 7);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_barrier_names_a_writer_that_does_not_flush() {
    let (redis, place) = (redis(), Place::sqlite());
    let hurried = SqlStore::open(place.config().deadline(Duration::from_secs(2))).await;
    let cache = open(Counters::new(hurried.unwrap()), config(&redis.url())).await;
    let writer = cache
        .store()
        .writers()
        .unwrap()
        .open_writer()
        .await
        .unwrap();
    let error = cache.barrier().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied);
    assert_eq!(error.writers()[0].id(), writer);
    cache
        .retire_writer(writer, Retirement::Charge)
        .await
        .unwrap();
    cache.barrier().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_recount_shows_within_a_ttl() {
    let (redis, place) = (redis(), Place::sqlite());
    let cache = open(place.open().await, config(&redis.url()).ttl(SHORT_TTL)).await;
    cache.set(&key(1), 100).await.unwrap();
    assert_eq!(warm(&cache, &[key(1)]).await, [100]);
    let recount = Recount::of_key(&key(1), "SELECT 7").pause(Duration::from_millis(1));
    let corrections = place.store().await.reconcile(&recount).await.unwrap();
    assert_eq!(corrections.len(), 1);
    tokio::time::sleep(SHORT_TTL).await;
    assert_eq!(cache.get(&key(1)).await.unwrap(), 7);
    assert_eq!(warm(&cache, &[key(1)]).await, [7]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_restored_dump_shares_no_entry_with_its_source() {
    let (redis, source, target) = (redis(), Place::sqlite(), Place::sqlite());
    let original = open_trusting(source.open().await, config(&redis.url())).await;
    original.set(&key(1), 10).await.unwrap();
    let mut dump = Vec::new();
    source.store().await.dump(&mut dump).await.unwrap();
    original.add(&key(1), 20).await.unwrap();
    assert_eq!(warm(&original, &[key(1)]).await, [30]);

    SqlStore::restore(target.config(), &dump[..]).await.unwrap();
    let restored = open_trusting(target.open().await, config(&redis.url())).await;
    assert_eq!(restored.get(&key(1)).await.unwrap(), 10);
    restored.set(&key(1), 11).await.unwrap();
    assert_eq!(hit(&restored, &key(1)).await, 11);
    assert_eq!(hit(&original, &key(1)).await, 30);
}
