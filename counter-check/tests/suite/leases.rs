//! Leases that run out, on a paused clock. The shared suite cannot wait for that.

use counter_core::{
    Consumer, Counters, ErrorKind, Key, Result, feed::LeaseStep, limits::FEED_LEASE,
};
use counter_memory::{FailingStore, VolatileStore};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};

fn fresh() -> Result<(Counters, Consumer)> {
    let consumer = Consumer::new("n", "billing")?;
    Ok((Counters::new(VolatileStore::new()), consumer))
}

#[tokio::test(start_paused = true)]
async fn an_idle_feed_keeps_its_lease() -> Result<()> {
    let (store, consumer) = fresh()?;
    let mut feed = store.feed(&consumer).await?;
    sleep(10 * FEED_LEASE).await;
    let errors = [
        store.feed(&consumer).await.unwrap_err(),
        store.delete_consumer(&consumer).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|it| it.kind()), [ErrorKind::NotApplied; 2]);
    store.add(&Key::new("n", "a")?, 1).await?;
    assert!(feed.next_changes().await?.is_some());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_dead_feed_runs_out() -> Result<()> {
    let (store, consumer) = fresh()?;
    let (feeds, start) = (store.store().records()?.feeds()?, Instant::now());
    feeds.lease(&consumer, 7, LeaseStep::Take).await?;
    let feed = store.feed(&consumer).await?;
    assert!(start.elapsed() >= FEED_LEASE);
    assert_eq!(feeds.lease(&consumer, 7, LeaseStep::Renew).await?, None);
    feed.close().await?;
    sleep(FEED_LEASE).await;
    assert_eq!(store.consumers().await?[0].idle(), FEED_LEASE);
    Ok(())
}

/// Also while nothing changes, so that it does not look like a feed that is idle.
#[tokio::test(start_paused = true)]
async fn the_stream_of_a_feed_that_was_cut_off_ends() -> Result<()> {
    let (store, consumer) = fresh()?;
    let failing = FailingStore::new(store.clone());
    let cut_off = failing.counters().feed(&consumer).await?;
    // More renewals than there are in one lease.
    (0..6).for_each(|_| failing.fail_next(ErrorKind::NotApplied));
    let _next = store.feed(&consumer).await?;
    sleep(FEED_LEASE).await;
    let stream = cut_off.into_stream(FEED_LEASE);
    let errors = stream.map(|it| it.unwrap_err().kind()).collect::<Vec<_>>();
    let errors = timeout(10 * FEED_LEASE, errors).await;
    assert_eq!(errors.expect("the stream ends"), [ErrorKind::Fenced]);
    Ok(())
}
