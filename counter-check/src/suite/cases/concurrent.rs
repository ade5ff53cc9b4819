//! Many tasks on two processes.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    task::Poll,
};

use counter_core::{Batch, ErrorKind, Outcome, Reason, Result};

use crate::suite::fixture::{Fixture, expect_totals, failure, in_step, key, race, tagged};

const TASKS: usize = 16;
const ROUNDS: usize = 10;
const CALLS: i64 = (TASKS * ROUNDS) as i64;

pub(super) fn applied<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> usize {
    outcomes.into_iter().filter(|it| it.is_applied()).count()
}

/// Up and down, by every way of adding, between flushes and reads.
pub async fn concurrent_adds_are_conserved(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    race(&processes, TASKS, async |store, task| {
        for round in 0..ROUNDS {
            store.record(&key("hot"), 3).await?;
            store.add(&key(round), 1).await?;
            match (task + round) % 5 {
                0 => store.flush().await?,
                1 => drop(store.get(&key("hot")).await?),
                2 => drop(store.add_capped(&key("hot"), 0, 0).await?),
                _ => {}
            }
            store.add(&key("hot"), -1).await?;
        }
        Ok(())
    })
    .await?;
    let keys: Vec<_> = (0..ROUNDS).map(key).collect();
    let mut totals: Vec<_> = keys.iter().map(|key| (key, TASKS as i64)).collect();
    let hot = key("hot");
    totals.push((&hot, 2 * CALLS));
    expect_totals(&processes, &totals).await
}

/// So the value can serve as a ticket number.
pub async fn concurrent_adds_get_distinct_values(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let tickets = race(in_step(&processes), TASKS, async |store, task| {
        let mut mine = Vec::new();
        for round in 0..ROUNDS {
            mine.push(store.add(&key("k"), 1).await?);
            if round == task {
                store.flush().await?;
            }
        }
        assert!(mine.is_sorted(), "one task's values fell: {mine:?}");
        Ok(mine)
    });
    let mut tickets = tickets.await?.concat();
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(1..=CALLS));
    Ok(())
}

/// A read is no lower than any answer given before it, and no higher than the adds begun.
pub async fn concurrent_reads_see_finished_writes(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let marks = Arc::new([AtomicI64::new(0), AtomicI64::new(0)]);
    race(in_step(&processes), TASKS / 2, |store, task| {
        let marks = marks.clone();
        async move {
            let [begun, told] = &*marks;
            for round in 0..ROUNDS * 6 {
                if (task + round) % 3 == 0 {
                    begun.fetch_add(1, SeqCst);
                    told.fetch_max(store.add(&key("k"), 1).await?, SeqCst);
                } else if (task + round) % 20 == 0 {
                    store.flush().await?;
                }
                let least = told.load(SeqCst);
                let value = store.get(&key("k")).await?;
                let most = begun.load(SeqCst);
                assert!(value >= least, "stale read: {value} after {least} was told");
                assert!(value <= most, "read {value} when {most} adds had begun");
                told.fetch_max(value, SeqCst);
            }
            Ok(())
        }
    })
    .await
    .map(drop)
}

/// Stock is never oversold, and none is left over.
pub async fn concurrent_takers_stop_at_the_floor(fixture: &Fixture) -> Result<()> {
    let (processes, stock) = (fixture.open_many::<2>().await?, key("stock"));
    processes[0].set(&stock, 41).await?;
    let take =
        async |store: counter_core::Counters, _| store.add_floored(&key("stock"), -2, 0).await;
    assert_eq!(applied(&race(&processes, 60, take).await?), 20);
    expect_totals(&processes, &[(&stock, 1)]).await
}

/// And what is paid with the join is paid once.
pub async fn concurrent_joins_count_each_member_once(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let outcomes = race(&processes, 100, async |store, task| {
        let win = Batch::new().join(&tagged("winners"), format!("user:{}", task / 4));
        store.apply(win.add(&tagged("payout"), 500)).await
    });
    for tries in outcomes.await?.chunks(4) {
        let duplicate = |it: &&Outcome| it.reason() == Some(Reason::AlreadyMember);
        assert_eq!(
            (applied(tries), tries.iter().filter(duplicate).count()),
            (1, 3)
        );
    }
    expect_totals(
        &processes,
        &[(&tagged("winners"), 25), (&tagged("payout"), 12_500)],
    )
    .await
}

/// All who send it are told the same, and one that it was the first.
pub async fn concurrent_repeats_of_a_token_apply_once(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let outcomes = race(&processes, 100, async |store, task| {
        let batch = Batch::new().add_capped(&key("k"), 1, 20);
        store.apply(batch.token(format!("t{}", task / 4))).await
    });
    let outcomes = outcomes.await?;
    for tries in outcomes.chunks(4) {
        let told = |it: &Outcome| (it.refusal(), it.value());
        assert!(
            tries.iter().all(|it| told(it) == told(&tries[0])),
            "{tries:?}"
        );
        assert_eq!(tries.iter().filter(|it| !it.is_replay()).count(), 1);
    }
    assert_eq!(applied(&outcomes), 80);
    expect_totals(&processes, &[(&key("k"), 20)]).await
}

/// Units move between two counters, and no batch sees any on the way.
pub async fn concurrent_batches_are_atomic(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    processes[0].set(&tagged(0), 10).await?;
    let moved = race(&processes, TASKS, async |store, task| {
        let (from, to) = (task / 2 % 2, 1 - task / 2 % 2);
        let mut moved_to_one = 0;
        for _ in 0..ROUNDS {
            let transfer = Batch::new()
                .add(&tagged(to), 3)
                .add_floored(&tagged(from), -3, 0);
            let outcome = store.apply(transfer).await?;
            let values = outcome.readings().iter().map(|(_, it)| it.value());
            assert_eq!(values.sum::<i64>(), 10, "a batch was torn: {outcome:?}");
            if outcome.is_applied() {
                moved_to_one += if to == 1 { 3 } else { -3 };
            }
        }
        Ok(moved_to_one)
    });
    let moved: i64 = moved.await?.iter().sum();
    expect_totals(&processes, &[(&tagged(0), 10 - moved), (&tagged(1), moved)]).await
}

/// Callers that share a transaction do not share an overflow, a misused token or a refusal.
pub async fn a_failing_batch_harms_no_other(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let fill = Batch::new().set(&tagged("full"), i64::MAX).token("used");
    assert!(processes[0].apply(fill).await?.is_applied());
    race(&processes, 80, async |store, task| {
        let (add, invalid) = (Batch::new().add(&tagged("k"), 1), Some(ErrorKind::Invalid));
        match task / 2 % 4 {
            0 => assert_eq!(
                failure(store.apply(add.join(&tagged("full"), "m")).await),
                invalid
            ),
            1 => assert_eq!(failure(store.apply(add.token("used")).await), invalid),
            2 => assert!(
                !store
                    .apply(add.leave(&tagged("k"), "m"))
                    .await?
                    .is_applied()
            ),
            _ => assert!(store.apply(add).await?.is_applied()),
        }
        Ok(())
    })
    .await?;
    expect_totals(
        &processes,
        &[(&tagged("k"), 20), (&tagged("full"), i64::MAX)],
    )
    .await
}

/// Polls a call, each time that it is woken, at most `polls` times; then drops it.
pub(super) async fn cancel_after<T>(polls: usize, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut left) = (pin!(call), polls);
    poll_fn(|context| {
        left -= 1;
        match call.as_mut().poll(context) {
            Poll::Pending if left == 0 => Poll::Ready(None),
            progress => progress.map(Some),
        }
    })
    .await
}

/// A call dropped at any await applies wholly or not at all, and leaves nothing locked or open.
pub async fn cancelled_calls_harm_no_other(fixture: &Fixture) -> Result<()> {
    const MOST_POLLS: usize = 8;
    const TRIES: i64 = 4 * MOST_POLLS as i64;
    let processes = fixture.open_many::<2>().await?;
    let finished = race(&processes, 4, async |store, task| {
        let mut finished = 0;
        for polls in 1..=MOST_POLLS {
            let pair = Batch::new().add(&tagged("a"), 1).add(&tagged("b"), 1);
            let once = Batch::new()
                .add(&tagged("once"), 1)
                .token(format!("{task}/{polls}"));
            let answer = cancel_after(polls, store.apply(pair)).await;
            finished += i64::from(answer.transpose()?.is_some());
            drop(
                cancel_after(polls, store.apply(once.clone()))
                    .await
                    .transpose()?,
            );
            cancel_after(polls, store.get(&tagged("a")))
                .await
                .transpose()?;
            cancel_after(polls, store.flush()).await.transpose()?;
            store.add(&tagged("bystander"), 1).await?;
            assert!(store.apply(once).await?.is_applied());
        }
        store.flush().await?;
        Ok(finished)
    });
    let finished: i64 = finished.await?.iter().sum();
    expect_totals(
        &processes,
        &[(&tagged("bystander"), TRIES), (&tagged("once"), TRIES)],
    )
    .await?;
    // One batch reads both at one moment, even while a cancelled call is still landing.
    let look = Batch::new()
        .require(&tagged("a"), ..)
        .require(&tagged("b"), ..);
    let pair = processes[0].apply(look).await?;
    let b = pair.reading(&tagged("b")).map(|it| it.value());
    assert_eq!(Some(pair.value()), b, "a cancelled batch was torn");
    assert!((finished..=TRIES).contains(&pair.value()), "{pair:?}");
    Ok(())
}
