//! What a feed delivers.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use counter_core::{Batch, Consumer, Counters, Feed, Key, Period, Result, Selection, limits};
use futures_util::{FutureExt, StreamExt};

use super::concurrent::cancel_after;
use crate::suite::{
    fixture::{Fixture, key, race, write},
    mirror::{Call, Mirror},
    over_time::{self, round, values},
    texts::{awkward, incompressible},
};

/// The most rows of each table that one poll of the shipped stores reads.
const WINDOW: usize = 5_000;

pub(super) fn billing() -> Result<Consumer> {
    Consumer::new("n", "billing")
}

/// A feed sees committed values.
pub(super) async fn commit(store: &Counters, batch: Batch) -> Result<()> {
    write(store, batch).await?;
    store.flush().await
}

async fn expect_round(feed: &mut Feed, expected: &[(&Key, Option<i64>)], why: &str) -> Result<()> {
    let expected = Vec::from_iter(expected.iter().map(|&(key, value)| (key.clone(), value)));
    assert_eq!(round(feed, true).await?, expected, "{why}");
    Ok(())
}

/// It is told only of its own name, and no consumer takes another's changes.
pub async fn a_feed_gives_everything_and_then_the_latest_changes(fixture: &Fixture) -> Result<()> {
    let (store, [a, b, gone]) = (fixture.open().await?, ["a", "b", "gone"].map(key));
    let dated = a.in_period(&Period::new("2026-12-01")?);
    let first = Batch::new().add(&a, 1).set(&b, 0).add(&dated, -3);
    let others = [Key::new("m", "a")?, Key::new("nn", "a")?, gone.clone()];
    commit(&store, others.iter().fold(first, |all, it| all.add(it, 9))).await?;
    commit(&store, Batch::new().remove(&gone)).await?;
    let mut feed = store.feed(&billing()?).await?;
    let mut all = [(&a, Some(1)), (&b, Some(0)), (&dated, Some(-3))];
    expect_round(&mut feed, &all, "a new consumer").await?;
    expect_round(&mut feed, &[], "nothing has changed").await?;
    for _ in 0..3 {
        commit(&store, Batch::new().add(&a, 2)).await?;
    }
    expect_round(&mut feed, &[(&a, Some(7))], "changes coalesce").await?;

    let mut other = store.feed(&Consumer::new("n", "Billing")?).await?;
    all[0].1 = Some(7);
    expect_round(&mut other, &all, "another consumer").await?;
    commit(&store, Batch::new().add(&b, 1)).await?;
    expect_round(&mut other, &[(&b, Some(1))], "the first to ask").await?;
    other.close().await?;
    let mut stream = feed.into_stream(Duration::from_millis(1));
    for value in 1..=2 {
        let changes = stream.next().await.expect("the stream has no end")?;
        assert_eq!(values(&changes), [(b.clone(), Some(value))]);
        changes.acknowledge().await?;
        commit(&store, Batch::new().add(&b, 1)).await?;
    }
    Ok(())
}

/// Even if the counter has since gone back to what was last acknowledged.
pub async fn unacknowledged_changes_come_again(fixture: &Fixture) -> Result<()> {
    let ([store, next], [a, b]) = (fixture.open_many().await?, ["a", "b"].map(key));
    commit(&store, Batch::new().add(&a, 1)).await?;
    let mut feed = store.feed(&billing()?).await?;
    assert_eq!(round(&mut feed, false).await?, [(a.clone(), Some(1))]);
    expect_round(&mut feed, &[(&a, Some(1))], "it comes again").await?;
    commit(&store, Batch::new().add(&a, 1).add(&b, 1)).await?;
    assert_eq!(round(&mut feed, false).await?.len(), 2);
    feed.close().await?;
    commit(&store, Batch::new().add(&a, -1).remove(&b)).await?;
    let mut feed = next.feed(&billing()?).await?;
    let undone = [(&a, Some(1)), (&b, None)];
    expect_round(&mut feed, &undone, "the consumer may have either").await?;
    expect_round(&mut feed, &[], "all is acknowledged").await?;
    feed.close().await
}

/// Also after maintenance has cleared away all that the counters left.
pub async fn removals_and_purges_are_delivered_once(fixture: &Fixture) -> Result<()> {
    let (store, [a, zero]) = (fixture.open().await?, ["a", "zero"].map(key));
    let old = a.in_period(&Period::new("2026-12-01")?);
    commit(&store, Batch::new().add(&a, 1).set(&zero, 0).add(&old, 3)).await?;
    let mut feed = store.feed(&billing()?).await?;
    assert_eq!(round(&mut feed, true).await?.len(), 3);
    commit(&store, Batch::new().remove(&zero)).await?;
    let purged = store.purge_before("n", &Period::new("2026-12-02")?).await?;
    assert_eq!(purged, 1);
    store.maintain().await?;
    expect_round(&mut feed, &[(&zero, None), (&old, None)], "removals").await?;
    expect_round(&mut feed, &[], "a removal comes once").await?;
    commit(&store, Batch::new().add(&old, 3)).await?;
    assert_eq!(store.purge(&Selection::new("n")).await?, 1);
    expect_round(&mut feed, &[(&a, None), (&old, Some(3))], "it is back").await?;
    feed.close().await
}

/// An old delivery may have been applied on top of a newer one, so its counters come again.
pub async fn a_late_acknowledgement_hides_no_change(fixture: &Fixture) -> Result<()> {
    let (store, [a, b]) = (fixture.open().await?, ["a", "b"].map(key));
    let mut feed = store.feed(&billing()?).await?;
    for (value, order) in [(1, [0, 1]), (3, [1, 0])] {
        let mut deliveries = Vec::new();
        let older = Batch::new().set(&a, value).set(&b, value);
        for batch in [older, Batch::new().add(&a, 1).remove(&b)] {
            commit(&store, batch).await?;
            deliveries.extend(feed.next_changes().await?);
            assert_eq!(round(&mut feed, false).await?, []);
        }
        let mut copy = BTreeMap::new();
        for changes in order.map(|it| &deliveries[it]) {
            copy.extend(values(changes));
            changes.acknowledge().await?;
            changes.acknowledge().await?;
        }
        copy.extend(round(&mut feed, true).await?);
        let latest = [(a.clone(), Some(value + 1)), (b.clone(), None)];
        assert_eq!(copy, latest.into(), "the copy is stale");
        expect_round(&mut feed, &[], "all is acknowledged").await?;
    }
    feed.close().await
}

/// Changes in other periods wait until they are asked for. Any text can be a consumer, label or id.
pub async fn a_feed_can_keep_to_some_periods(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let (mut keys, mut labels) = (vec![key("undated")], Vec::new());
    for text in awkward() {
        keys.extend([key(text), Key::from_parts("n", text, text)?]);
        labels.push(Period::new(text)?);
    }
    let consumer = Consumer::new("n", &incompressible(limits::CONSUMER_BYTES, 'é'))?;
    let poll = |step: Option<usize>| {
        Call::OverTime(over_time::Call::Poll {
            consumer: consumer.clone(),
            periods: step.map(|it| labels.iter().rev().step_by(it).cloned().collect()),
            acknowledges: true,
        })
    };
    let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
    let removals = keys.iter().step_by(3).fold(Batch::new(), Batch::remove);
    #[rustfmt::skip]
    let calls = [
        Call::Apply(adds), poll(Some(7)), poll(None),
        Call::Apply(removals), poll(Some(5)), poll(None), poll(None),
    ];
    for call in calls {
        mirror.expect(&store, call).await;
    }
    Ok(())
}

/// So a consumer that never ends a round is not kept from the later keys by those that are hot.
pub async fn a_feed_goes_on_where_the_last_one_stopped(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let periods = [Period::new("p")?, Period::new("q")?, Period::new("r")?];
    let keys = [(0, "z"), (1, "a"), (1, "b"), (1, "c"), (2, "a")];
    let keys = keys.map(|(period, id)| key(id).in_period(&periods[period]));
    for (id, periods) in [("all", None), ("some", Some(&periods[..]))] {
        let open = async || {
            let feed = store.feed(&Consumer::new("n", id)?).await?;
            Result::<_>::Ok(periods.into_iter().fold(feed, Feed::in_periods))
        };
        commit(&store, keys.iter().fold(Batch::new(), Batch::remove)).await?;
        commit(&store, Batch::new().add(&keys[2], 1)).await?;
        let mut feed = open().await?;
        let changes = feed.next_changes().await?.expect("a counter has changed");
        changes.acknowledge().await?;
        feed.close().await?;
        for (value, order) in [(5, [3, 4, 0, 1, 2]), (6, [0, 1, 2, 3, 4])] {
            let all = keys.iter().fold(Batch::new(), |all, it| all.set(it, value));
            commit(&store, all).await?;
            let (mut feed, all) = (open().await?, order.map(|it| (&keys[it], Some(value))));
            expect_round(&mut feed, &all, "the order of a round").await?;
            feed.close().await?;
        }
    }
    Ok(())
}

/// The counters and what the consumer knows of them end their first windows at different keys.
pub async fn a_feed_misses_nothing_at_the_edge_of_a_window(fixture: &Fixture) -> Result<()> {
    let (store, period) = (fixture.open().await?, Period::new("p")?);
    let numbered = |number: usize| match key(format!("{number:04}")) {
        key if number < WINDOW / 2 => key,
        key => key.in_period(&period),
    };
    let keys = Vec::from_iter((0..WINDOW + 6).map(numbered));
    for part in keys.chunks(limits::BATCH_OPERATIONS) {
        let adds = part.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        commit(&store, adds).await?;
    }
    let mut feed = store.feed(&billing()?).await?;
    let delivered = round(&mut feed, true).await?;
    assert!(delivered.iter().map(|it| &it.0).eq(&keys), "wrong keys");

    let edge = &keys[WINDOW - 4..];
    let (removed, added) = ([&keys[0], &keys[1], &edge[3]], ["!", "!!", "!!!"].map(key));
    let removals = Vec::from_iter(removed.map(|it| (it.clone(), None)));
    let additions = Vec::from_iter(added.map(|it| (it, Some(1))));
    // The marks' window ends first, and then that of the counters.
    for (value, others) in [(2, removals), (3, additions)] {
        let mut changes = BTreeMap::from_iter(edge.iter().map(|it| (it.clone(), Some(value))));
        changes.extend(others);
        let batch = changes.iter().fold(Batch::new(), |all, it| match it {
            (key, Some(value)) => all.set(key, *value),
            (key, None) => all.remove(key),
        });
        commit(&store, batch).await?;
        assert_eq!(round(&mut feed, true).await?, Vec::from_iter(changes));
    }
    feed.close().await?;

    assert!(store.delete_consumer(&billing()?).await?);
    let mut feed = store.feed(&billing()?).await?;
    let count = round(&mut feed, false).await?.len();
    assert_eq!(count, keys.len() + 1, "the consumer was not deleted whole");
    feed.close().await
}

/// Under writers, removals and purges, with a consumer that stops at random points.
pub async fn a_copy_built_from_a_feed_ends_equal_to_the_store(fixture: &Fixture) -> Result<()> {
    let (processes, period) = (fixture.open_many::<2>().await?, Period::new("p")?);
    let keys = (0..8).flat_map(|id| [key(id), key(id).in_period(&period)]);
    let (keys, store) = (Vec::from_iter(keys), &processes[0]);
    let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
    commit(store, adds.add(&key("doomed"), 1)).await?;
    let mut feed = store.feed(&billing()?).await?;
    let mut copy = BTreeMap::from_iter(round(&mut feed, true).await?);
    feed.close().await?;

    let writers = race(&processes, 3, |store, task| {
        write_at_random(store, keys.clone(), task as u64)
    });
    let consumer = async |copy: &mut BTreeMap<_, _>, turn: usize| {
        follow_and_stop(&processes[turn % 2], copy, turn as u64).await
    };
    let (mut writers, mut turn) = (pin!(writers), 0);
    let written = loop {
        consumer(&mut copy, turn).await?;
        turn += 1;
        match writers.as_mut().now_or_never() {
            Some(written) => break written,
            None => tokio::task::yield_now().await,
        }
    };
    written?;

    let mut feed = store.feed(&billing()?).await?;
    copy.extend(round(&mut feed, true).await?);
    expect_round(&mut feed, &[], "all is acknowledged").await?;
    let mut stored = store.list(&Selection::new("n")).await?;
    stored.extend(store.list(&Selection::new("n").in_period(&period)).await?);
    let stored = stored.iter().map(|it| (it.key().clone(), Some(it.value())));
    copy.retain(|_, value| value.is_some());
    assert_eq!(copy, stored.collect(), "the copy is stale");
    feed.close().await
}

/// Small values, so that a counter often comes back to one that it had.
async fn write_at_random(store: Counters, keys: Vec<Key>, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for step in 0..30 {
        let key = &keys[random.usize(..keys.len())];
        let batch = match random.u8(..3) {
            0 => Batch::new().remove(key),
            1 => Batch::new().set(key, random.i64(0..2)),
            _ => Batch::new().add(key, 1),
        };
        commit(&store, batch).await?;
        if (seed, step) == (0, 15) {
            let dated = Selection::new("n").in_period(&Period::new("p")?);
            store.purge(&dated).await?;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    commit(&store, Batch::new().remove(&self::key("doomed"))).await
}

/// It stops inside a poll, halfway through the changes, inside the acknowledgement, or after it.
async fn follow_and_stop(
    store: &Counters,
    copy: &mut BTreeMap<Key, Option<i64>>,
    seed: u64,
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (stop, polls) = (random.u8(..4), random.usize(1..12));
    let patience = |step: u8| if stop == step { polls } else { usize::MAX };
    let mut feed = store.feed(&billing()?).await?;
    let next = cancel_after(patience(0), feed.next_changes()).await;
    if let Some(changes) = next.transpose()?.flatten() {
        let delivered = values(&changes);
        copy.extend(delivered.into_iter().take(patience(1)));
        if stop != 1 {
            let acknowledged = cancel_after(patience(2), changes.acknowledge()).await;
            acknowledged.transpose()?;
        }
    }
    feed.close().await
}
