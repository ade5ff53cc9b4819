//! Failures of other systems that need a look at Redis or the database. The suites have the rest.

use std::sync::atomic::Ordering::SeqCst;

use counter_core::{Batch, ErrorKind, Reason};
use futures_util::{
    FutureExt,
    future::{join_all, try_join_all},
};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_lost_reply_counts_once_and_leaves_no_stale_entry() {
    let (redis, place) = (redis(), Place::sqlite());
    let (tap, backing) = Tap::on(place.open().await);
    let cache = open_trusting(backing, config(&redis.url())).await;
    cache.add(&key(1), 1).await.unwrap();
    let add = Batch::new().add(&key(1), 1);
    for (batch, value) in [(add.clone().token("t"), 2), (add.clone(), 3)] {
        warm(&cache, &[key(1)]).await;
        tap.loses_next_reply.store(true, SeqCst);
        let lost = cache.apply(batch).await.unwrap_err();
        assert_eq!(lost.kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(cache.get(&key(1)).await.unwrap(), value);
    }
    assert_eq!(cache.apply(add.token("t")).await.unwrap().value(), 2);
    assert_eq!(cache.get(&key(1)).await.unwrap(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_cold_cache_is_not_seeded_by_adding() {
    let (redis, place) = (redis(), Place::sqlite());
    place.open().await.set(&key(1), 100).await.unwrap();
    let process = async |_| open_trusting(place.open().await, config(&redis.url())).await;
    let processes = join_all((0..3).map(process)).await;
    let miss_then_add = async |cache: &counter_core::Counters| {
        cache.get(&key(1)).await?;
        cache.add(&key(1), 1).await
    };
    try_join_all(processes.iter().map(miss_then_add))
        .await
        .unwrap();
    for cache in &processes {
        assert_eq!(hit(cache, &key(1)).await, 103);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_miss_is_not_read_as_zero() {
    let (redis, place) = (redis(), Place::sqlite());
    place.open().await.set(&key(1), 5).await.unwrap();
    let (tap, backing) = Tap::on(place.open().await);
    let cache = open_trusting(backing, config(&redis.url())).await;
    for _ in 0..2 {
        let refused = cache.add_capped(&key(1), 1, 5).await.unwrap();
        assert_eq!((refused.reason(), refused.value()), (Some(Reason::Cap), 5));
        assert_eq!(warm(&cache, &[key(1)]).await, [5]);
        tell(&redis, &["DEL", &only_name(&redis)]);
    }
    tap.is_down.store(true, SeqCst);
    // The second read finds the unfilled entry that the first has left.
    for _ in 0..2 {
        let read = cache.get(&key(1)).await;
        assert_eq!(read.unwrap_err().kind(), ErrorKind::NotApplied);
    }
    assert!(cache.add_capped(&key(1), 1, 5).await.is_err());
    tap.is_down.store(false, SeqCst);
    assert_eq!(warm(&cache, &[key(1)]).await, [5]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn an_expired_key_does_not_stampede() {
    let (redis, place) = (redis(), Place::sqlite());
    let (tap, backing) = Tap::on(place.open().await);
    let cache = open_trusting(backing, config(&redis.url())).await;
    cache.set(&key(1), 7).await.unwrap();
    warm(&cache, &[key(1)]).await;
    // The first reader is left alone, or cancelled at one of its waits.
    for polls in 0..4 {
        tell(&redis, &["DEL", &only_name(&redis)]);
        tap.reads.store(0, SeqCst);
        let hot = key(1);
        let mut first = Box::pin(cache.get(&hot));
        for _ in 0..polls {
            if first.as_mut().now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
        let readers: Vec<_> = std::iter::repeat_n(cache.clone(), 100)
            .map(|cache| tokio::spawn(async move { cache.get(&key(1)).await.unwrap() }))
            .collect();
        drop(first);
        assert_eq!(try_join_all(readers).await.unwrap(), [7; 100]);
        assert!((1..=2).contains(&tap.reads.load(SeqCst)));
    }
}
