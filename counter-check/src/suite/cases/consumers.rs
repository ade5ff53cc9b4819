//! The consumers of feeds, and their leases. No case waits for a lease to run out.

use std::time::Instant;

use counter_core::{
    Batch, Consumer, Counters, ErrorKind, Result,
    feed::{LeaseStep::*, Offer, Stretch},
};

use super::feeds::{billing, commit};
use crate::suite::{
    fixture::{Fixture, SLACK, failure, key, let_a_moment_pass, race},
    over_time::round,
};

/// Each consumer's id, and whether it is open.
async fn listed(store: &Counters) -> Result<Vec<(String, bool)>> {
    let all = store.consumers().await?.into_iter();
    Ok(Vec::from_iter(
        all.map(|it| (it.consumer().id().into(), it.is_open())),
    ))
}

/// One that is deleted starts anew, and the others keep what they know.
pub async fn consumers_are_listed_and_deleted(fixture: &Fixture) -> Result<()> {
    let ([store, other], audit) = (fixture.open_many().await?, Consumer::new("n", "audit")?);
    commit(&store, Batch::new().add(&key("a"), 1)).await?;
    assert!(!store.delete_consumer(&audit).await?);
    assert_eq!(listed(&store).await?, []);
    let mut kept = store.feed(&billing()?).await?;
    round(&mut kept, true).await?;
    let mut feed = store.feed(&audit).await?;
    let changes = feed.next_changes().await?.expect("a counter is new");
    changes.acknowledge().await?;
    feed.close().await?;
    let both = [("audit".into(), false), ("billing".into(), true)];
    assert_eq!(listed(&other).await?, both);

    assert!(other.delete_consumer(&audit).await?);
    assert_eq!(listed(&store).await?, both[1..], "after the deletion");
    let late = failure(changes.acknowledge().await);
    assert_eq!(late, Some(ErrorKind::Fenced));
    assert_eq!(round(&mut kept, true).await?, []);
    drop(kept);
    let start = Instant::now();
    while listed(&other).await? != [("billing".into(), false)] {
        assert!(start.elapsed() < SLACK, "a dropped feed stays open");
        let_a_moment_pass().await;
    }
    let mut feed = store.feed(&audit).await?;
    assert_eq!(round(&mut feed, true).await?, [(key("a"), Some(1))]);
    feed.close().await
}

/// Of those that race for a new consumer or a released one, one gets it.
pub async fn a_lease_has_one_owner(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let (feeds, consumer) = (processes[0].store().records()?.feeds()?, billing()?);
    for first in [100, 200] {
        let take = move |store: Counters, task: usize| async move {
            let feeds = store.store().records()?.feeds()?;
            feeds.lease(&billing()?, first + task as u64, Take).await
        };
        let taken = Vec::from_iter(race(&processes, 6, take).await?.into_iter().flatten());
        assert_eq!(taken.len(), 1, "owners of one lease");
        let (owner, release) = (taken[0].owner, Release { is_at_end: true });
        for step in [Renew, release] {
            assert_eq!(feeds.lease(&consumer, 7, step).await?, None, "a stranger");
        }
        for step in [Take, Renew, release] {
            assert!(feeds.lease(&consumer, owner, step).await?.is_some());
        }
        let late = feeds.lease(&consumer, owner, Renew).await?;
        assert_eq!(late, None, "a renewal after the release");
    }
    Ok(())
}

/// It gets no more changes, but can still tell which it has applied.
pub async fn a_feed_that_was_taken_over_is_fenced(fixture: &Fixture) -> Result<()> {
    const OLD: u64 = 100;
    let ([store, other], a, consumer) = (fixture.open_many().await?, key("a"), billing()?);
    let feeds = store.store().records()?.feeds()?;
    let offer = |number| Offer {
        owner: OLD,
        number,
        stretch: Stretch::default(),
        until: None,
    };
    commit(&store, Batch::new().add(&a, 1)).await?;
    feeds.lease(&consumer, OLD, Take).await?;
    let old = feeds.offer(&consumer, &offer(OLD + 1)).await?.changes;
    let release = Release { is_at_end: true };
    feeds.lease(&consumer, OLD, release).await?;

    let mut feed = other.feed(&consumer).await?;
    commit(&store, Batch::new().remove(&a)).await?;
    let fenced = [
        failure(feeds.offer(&consumer, &offer(OLD + 2)).await),
        failure(feeds.delete_consumer(&consumer, OLD).await),
    ];
    assert_eq!(fenced, [Some(ErrorKind::Fenced); 2]);
    let removal = [(a, None)];
    assert_eq!(round(&mut feed, true).await?, removal);
    feeds.acknowledge(&consumer, OLD + 1, &old).await?;
    let again = round(&mut feed, true).await?;
    assert_eq!(again, removal, "the old feed has put the counter back");
    feed.close().await
}
