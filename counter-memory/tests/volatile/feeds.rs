//! A feed's lease and its stream, on a paused clock.

use std::time::Duration;

use counter_core::{Consumer, Counters, ErrorKind::*, Key, Result, limits::FEED_LEASE};
use counter_memory::{FailingStore, VolatileStore};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_feed_keeps_others_out_until_it_is_dropped() -> Result<()> {
    let (counters, consumer) = (
        Counters::new(VolatileStore::new()),
        Consumer::new("n", "c")?,
    );
    let feed = counters.feed(&consumer).await?;
    assert_eq!(
        counters.feed(&consumer).await.unwrap_err().kind(),
        NotApplied
    );
    drop(feed);
    let started = Instant::now();
    counters.feed(&consumer).await?.close().await?;
    assert!(started.elapsed() < FEED_LEASE / 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stream_outlasts_an_outage_and_ends_when_it_is_taken_over() -> Result<()> {
    let (counters, consumer) = (
        Counters::new(VolatileStore::new()),
        Consumer::new("n", "c")?,
    );
    let cut_off = FailingStore::new(counters.clone());
    let mut stream = cut_off
        .counters()
        .feed(&consumer)
        .await?
        .into_stream(Duration::from_millis(10));
    cut_off.fail_next(NotApplied);
    assert_eq!(stream.next().await.unwrap().unwrap_err().kind(), NotApplied);
    for value in [1, 2] {
        counters.add(&Key::new("n", 1)?, 1).await?;
        let changes = stream.next().await.unwrap()?;
        assert_eq!(changes.readings()[0].1.value(), value);
        changes.acknowledge().await?;
    }

    (0..8).for_each(|_| cut_off.fail_next(NotApplied));
    sleep(FEED_LEASE).await;
    let _successor = counters.feed(&consumer).await?;
    sleep(FEED_LEASE).await;
    assert_eq!(stream.next().await.unwrap().unwrap_err().kind(), Fenced);
    assert!(stream.next().await.is_none());
    Ok(())
}

/// One poll reads 5,000 counters.
#[tokio::test]
async fn a_poll_goes_on_only_if_it_has_stopped_short_of_its_last_key() -> Result<()> {
    use counter_core::feed::{LeaseStep, Offer, Stretch};

    let store = Counters::new(VolatileStore::new());
    let key = |id: usize| Key::new("n", format!("{id:04}")).unwrap();
    for thousand in 0..6 {
        let ids = 1_000 * thousand..1_000 * (thousand + 1);
        let adds = ids.fold(counter_core::Batch::new(), |all, id| all.add(&key(id), 1));
        assert!(store.apply(adds).await?.is_applied());
    }
    let (feeds, consumer) = (
        store.store().records()?.feeds()?,
        Consumer::new("n", "copy")?,
    );
    feeds.lease(&consumer, 1, LeaseStep::Take).await?;
    for (until, changes, last) in [
        (9, 10, None),
        (4_999, 5_000, None),
        (5_500, 5_000, Some(4_999)),
    ] {
        let offer = Offer {
            owner: 1,
            number: until as u64,
            stretch: Stretch::default(),
            until: Some(key(until)),
        };
        let offered = feeds.offer(&consumer, &offer).await?;
        assert_eq!(
            (offered.changes.len(), offered.last),
            (changes, last.map(key))
        );
    }
    Ok(())
}
