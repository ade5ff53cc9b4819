//! Failures that users of other buffers have met, and that need a broken link or chosen settings.
//! The shared suite has the rest.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Period, Reason, Result};
use futures_util::future::{join_all, try_join_all};

use crate::{
    remote::Fate::*,
    stack::{
        Stack, assert_says, eventually, key, keys, manual, on_every_stack, record_each, stats,
    },
};

on_every_stack!(
    lost_replies_count_once,
    a_miss_is_not_read_as_zero,
    a_cap_holds_while_flushes_are_paused,
    a_failed_close_loses_nothing,
    a_failed_flush_keeps_its_counts_and_their_periods,
    one_bad_chunk_or_key_poisons_no_other,
    eviction_loses_no_count,
    a_stampede_loads_once,
);

async fn lost_replies_count_once(stack: Stack) -> Result<()> {
    let ((store, remote), k) = (stack.open(0, manual()).await?, key("k"));
    store.record(&k, 10).await?;
    remote.link().fates = [RequestLost, ReplyLost].into();
    try_join_all([store.flush(), store.flush()]).await?;
    remote.link().fates = [ReplyLost].into();
    let capped = store.add_capped(&k, 1, 100).await?;
    assert_eq!((capped.value(), capped.is_replay()), (11, false));
    assert_eq!(remote.link().faults, 3);
    assert_eq!(store.get(&k).await?, 11);
    assert_eq!(stack.stored(&[k]).await?, [11]);
    store.close().await
}

async fn a_miss_is_not_read_as_zero(stack: Stack) -> Result<()> {
    let k = key("k");
    stack.database().await?.set(&k, 5).await?;
    let (store, remote) = stack.open(0, manual().cached_keys(0)).await?;
    for _evicted in 0..2 {
        remote.link().down = true;
        // A refresh in progress keeps the value from eviction.
        crate::stack::eventually("the eviction", async || store.get(&k).await.is_err()).await;
        let errors = [
            store.get(&k).await.unwrap_err(),
            store.add(&k, 1).await.unwrap_err(),
            store.add_capped(&k, 1, 5).await.unwrap_err(),
        ];
        assert_eq!(errors.map(|it| it.kind()), [ErrorKind::NotApplied; 3]);
        remote.link().down = false;
        let outcome = store.add_capped(&k, 1, 5).await?;
        assert_eq!((outcome.reason(), outcome.value()), (Some(Reason::Cap), 5));
    }
    store.close().await
}

async fn a_cap_holds_while_flushes_are_paused(stack: Stack) -> Result<()> {
    let (a, b) = (
        stack.open(0, manual()).await?.0,
        stack.open(1, manual()).await?.0,
    );
    let k = key("k");
    let attempts = (0..70).map(|turn| [&a, &b][turn % 2].add_capped(&k, 1, 10));
    let outcomes = try_join_all(attempts).await?;
    assert_eq!(outcomes.iter().filter(|it| it.is_applied()).count(), 10);
    assert_eq!(stack.stored(&[k]).await?, [10]);
    a.close().await.and(b.close().await)
}

async fn a_failed_close_loses_nothing(stack: Stack) -> Result<()> {
    let config = manual().deadline(Duration::from_millis(300));
    let ((store, remote), k) = (stack.open(0, config).await?, key("k"));
    store.record(&k, 7).await?;
    remote.link().down = true;
    let error = store.close().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied);
    assert!(error.in_doubt().is_empty());
    if stack.journal.is_none() {
        assert_eq!(error.unsent(), [(k.clone(), 7)]);
        let again = store.close().await.unwrap_err();
        assert!(again.unsent().is_empty(), "handed back twice");
        assert_eq!(stack.stored(&[k]).await?, [0]);
        return Ok(());
    }
    assert!(error.unsent().is_empty(), "the journal has them too");
    assert_says(&error, &["stay in the journal"]);
    // The recovery's own flush overlaps this one.
    let (next, _) = stack.open(0, manual()).await?;
    next.close().await?;
    assert_eq!(stack.stored(&[k]).await?, [7]);
    Ok(())
}

async fn a_failed_flush_keeps_its_counts_and_their_periods(stack: Stack) -> Result<()> {
    let config = manual().flush_interval(Duration::from_millis(5));
    let (store, remote) = stack.open(0, config).await?;
    let today = key("k").in_period(&Period::new("2026-12-25")?);
    let tomorrow = key("k").in_period(&Period::new("2026-12-26")?);
    remote.link().down = true;
    store.record(&today, 5).await?;
    eventually("a flush fails", async || remote.link().faults > 0).await;
    store.record(&today, 2).await?;
    store.record(&tomorrow, 2).await?;
    remote.link().down = false;
    eventually("all is flushed", async || stats(&store).pending_keys == 0).await;
    assert_eq!(stack.stored(&[today, tomorrow]).await?, [7, 2]);
    store.close().await
}

async fn one_bad_chunk_or_key_poisons_no_other(stack: Stack) -> Result<()> {
    let keys = keys(250);
    stack.database().await?.set(&keys[200], i64::MAX).await?;
    let (store, remote) = stack.open(0, manual().chunk_keys(100)).await?;
    record_each(&store, &keys).await?;
    remote.link().fates = [Delivered, ReplyLost].into();
    let error = store.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_says(&error, &["n \"200\"", "overflow", "dropped"]);
    let sizes = Vec::from_iter(remote.link().chunks.iter().map(|it| it.deltas().len()));
    assert_eq!(sizes, [100, 100, 100, 50]);
    assert_eq!(stats(&store).dropped_deltas, 1);
    let mut expected = [1; 250];
    expected[200] = i64::MAX;
    assert_eq!(store.get_many(&keys).await?, expected);
    assert_eq!(stack.stored(&keys).await?, expected);
    store.close().await
}

async fn eviction_loses_no_count(stack: Stack) -> Result<()> {
    let ((store, _), keys) = (stack.open(0, manual().cached_keys(2)).await?, keys(1_000));
    let values = try_join_all(keys.iter().map(|key| store.add(key, 1))).await?;
    assert_eq!(values, [1; 1_000]);
    let two_keys = Batch::new().add(&keys[0], 0).add(&keys[1], 0);
    assert_eq!(store.apply(two_keys).await?.value(), 1);
    store.close().await?;
    assert_eq!(stack.stored(&keys).await?, [1; 1_000]);
    Ok(())
}

async fn a_stampede_loads_once(stack: Stack) -> Result<()> {
    stack.database().await?.set(&key("k"), 7).await?;
    let (store, remote) = stack.open(0, manual()).await?;
    let read = || {
        let store = store.clone();
        tokio::spawn(async move { store.get(&key("k")).await })
    };
    remote.hold_reads(true);
    let first = read();
    eventually("the load is sent", async || !remote.link().reads.is_empty()).await;
    let others = Vec::from_iter((0..100).map(|_| read()));
    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    remote.hold_reads(false);
    for value in join_all(others).await {
        assert_eq!(value.unwrap()?, 7);
    }
    assert!(remote.link().reads.len() <= 2);
    store.close().await
}
