//! Failures that users of other counting systems have met, as far as the trait alone can stage them.
//!
//! `closing_loses_nothing` and `cancelled_calls_harm_no_other` are two more.

use counter_core::{Batch, Counters, ErrorKind, Key, Period, Reason, Result};

use super::concurrent::{applied, cancel_after};
use crate::suite::fixture::{Fixture, expect_totals, failure, is_buffered, key, race, tagged};

/// The first reply is lost, and the retry goes through another process.
pub async fn a_retry_does_not_count_twice(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    processes[0].add(&k, 1).await?;
    let add = Batch::new().add(&k, 1).token("request-1");
    drop(processes[0].apply(add.clone()).await?);
    let retry = processes[1].apply(add).await?;
    assert_eq!((retry.value(), retry.is_replay()), (2, true));
    expect_totals(&processes, &[(&k, 2)]).await
}

/// Two aggregators must not both take the same pending counts.
pub async fn overlapping_flushes_count_once(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    for _ in 0..5 {
        processes[0].record(&k, 10).await?;
        race(&processes, 8, async |store, _| store.flush().await).await?;
    }
    expect_totals(&processes, &[(&k, 50)]).await
}

/// Three that miss together must not each seed a cache by adding what they loaded.
pub async fn cold_processes_add_to_the_stored_value(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<4>().await?, key("k"));
    processes[0].set(&k, 100).await?;
    race(&processes[1..], 3, async |store, _| {
        let before = store.get(&key("k")).await?;
        assert!((100..=102).contains(&before), "read {before}");
        store.add(&key("k"), 1).await
    })
    .await?;
    expect_totals(&processes, &[(&k, 103)]).await
}

/// By a process that has never seen the key, or has seen it only before it was spent.
pub async fn a_spent_cap_is_not_read_as_zero(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<3>().await?, key("k"));
    assert_eq!(processes[1].get(&k).await?, 0);
    assert!(processes[0].add_capped(&k, 5, 5).await?.is_applied());
    for late in &processes[1..] {
        let outcome = late.add_capped(&k, 1, 5).await?;
        assert_eq!((outcome.reason(), outcome.value()), (Some(Reason::Cap), 5));
    }
    Ok(())
}

/// Neither more, nor less.
pub async fn a_cap_is_delivered_exactly(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let show = async |store: Counters, _| store.add_capped(&key("k"), 1, 10).await;
    assert_eq!(applied(&race(&processes, 70, show).await?), 10);
    expect_totals(&processes, &[(&key("k"), 10)]).await
}

/// A duplicate is recognised before any cap, an earlier operation's too.
pub async fn a_winner_is_not_told_full(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, tagged("k"));
    let already = Some(Reason::AlreadyMember);
    for (who, reason) in [("a", None), ("a", already), ("b", Some(Reason::Cap))] {
        assert_eq!(store.join_capped(&k, who, 1).await?.reason(), reason);
    }
    let budget_first = Batch::new()
        .add_capped(&tagged("budget"), 1, 0)
        .join(&k, "a");
    assert_eq!(store.apply(budget_first).await?.reason(), already);
    assert_eq!(
        store.leave(&k, "b").await?.reason(),
        Some(Reason::NotMember)
    );
    Ok(())
}

/// So a count of members never goes negative.
pub async fn leaving_twice_counts_once(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    let both = Batch::new().join(&k, "a").join(&k, "b");
    assert!(processes[0].apply(both).await?.is_applied());
    let leave = async |store: Counters, task: usize| {
        store.leave(&key("k"), ["a", "stranger"][task / 4]).await
    };
    let outcomes = race(&processes, 8, leave).await?;
    assert_eq!((applied(&outcomes[..4]), applied(&outcomes[4..])), (1, 0));
    expect_totals(&processes, &[(&k, 1)]).await
}

/// A thousand batches each way, some through a buffer's flush and some past it.
pub async fn opposite_key_orders_do_not_deadlock(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    race(&processes, 100, async |store, task| {
        let (first, second) = (tagged(task % 2), tagged(1 - task % 2));
        for round in 0..20 {
            let batch = match Batch::new().add(&first, 1) {
                batch if round % 10 == 9 => batch.add_capped(&second, 1, 2_000),
                batch => batch.add(&second, 1),
            };
            assert!(store.apply(batch).await?.is_applied());
        }
        store.flush().await
    })
    .await?;
    expect_totals(&processes, &[(&tagged(0), 2_000), (&tagged(1), 2_000)]).await
}

/// Of 250 keys, every good one is counted once, and later flushes work.
pub async fn one_overflow_does_not_poison_a_flush(fixture: &Fixture) -> Result<()> {
    const FULL: usize = 125;
    let processes = fixture.open_many::<2>().await?;
    processes[1].set(&key(FULL), i64::MAX).await?;
    race(&processes[..1], 250, async |store, id| {
        let answer = store.record(&key(id), 1).await;
        if id != FULL || (answer.is_ok() && is_buffered(&store)) {
            return answer;
        }
        assert_eq!(failure(answer), Some(ErrorKind::Invalid));
        Ok(())
    })
    .await?;
    let told_now = is_buffered(&processes[0]).then_some(ErrorKind::Invalid);
    let flushed = failure(processes[0].flush().await);
    assert!(flushed.is_none() || flushed == told_now, "{flushed:?}");
    processes[0].record(&key(250), 1).await?;
    let keys: Vec<Key> = (0..=250).map(key).collect();
    let mut totals: Vec<_> = keys.iter().map(|key| (key, 1)).collect();
    totals[FULL].1 = i64::MAX;
    expect_totals(&processes, &totals).await
}

/// However late they are flushed.
pub async fn counts_stay_in_their_own_period(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    let eve = k.in_period(&Period::new("1999-12-31")?);
    let next_day = k.in_period(&Period::new("2000-01-01")?);
    processes[0].record(&eve, 5).await?;
    processes[0].record(&next_day, 2).await?;
    expect_totals(&processes, &[(&eve, 5), (&next_day, 2), (&k, 0)]).await
}

/// Ten members, a count corrupted to 3, and a correction while two join and one leaves. It sets
/// the value only if that is still what it saw.
pub async fn a_recount_does_not_undo_racing_changes(fixture: &Fixture) -> Result<()> {
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    let members = (0..10).fold(Batch::new(), |all, who| all.join(&k, who.to_string()));
    assert!(processes[0].apply(members.set(&k, 3)).await?.is_applied());
    let outcomes = race(&processes, 4, async |store, task| {
        let (k, mut seen) = (key("k"), 3);
        match task {
            0 => store.leave(&k, "0").await,
            1 | 2 => store.join(&k, &format!("new {task}")).await,
            _ => loop {
                let correct = Batch::new().require(&k, seen..=seen).set(&k, seen + 7);
                let outcome = store.apply(correct).await?;
                if outcome.is_applied() || outcome.value() == seen {
                    return Ok(outcome);
                }
                seen = outcome.value();
            },
        }
    });
    assert_eq!(applied(&outcomes.await?), 4);
    expect_totals(&processes, &[(&k, 11)]).await
}

/// A hundred readers of a cold key, whose first has gone.
pub async fn a_stampede_outlives_its_first_reader(fixture: &Fixture) -> Result<()> {
    let [writer, reader] = fixture.open_many().await?;
    writer.set(&key("k"), 7).await?;
    let readers = [reader];
    let values = race(&readers, 101, async |store, task| match task {
        0 => (cancel_after(1, store.get(&key("k"))).await).unwrap_or(Ok(7)),
        _ => store.get(&key("k")).await,
    });
    assert_eq!(values.await?, [7; 101]);
    Ok(())
}
