//! The backing store declines chunks that have a locked key. Time is simulated.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Key, Result, Retirement, StoreId};
use counter_memory::WriteBehindConfig;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tokio::time::{Instant, sleep};

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{NO_JOURNAL, Stack, assert_says, key, keys, manual, record_each, stats},
};

const AWHILE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);

fn config() -> WriteBehindConfig {
    WriteBehindConfig::new().deadline(DEADLINE)
}

async fn with_locked(locked: &[Key]) -> Result<(Stack, Remote)> {
    let stack = Stack::volatile(NO_JOURNAL);
    let remote = Remote::to(stack.database().await?);
    remote.link().locked.extend(locked.iter().cloned());
    Ok((stack, remote))
}

async fn add_to_both(store: &Counters, first: usize, second: usize) -> Result<()> {
    let batch = Batch::new().add(&key(first), 1).add(&key(second), 1);
    store.apply(batch).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn other_keys_go_on_and_the_locked_one_follows() -> Result<()> {
    let (stack, remote) = with_locked(&[key(1)]).await?;
    let store = MemoryFile::default().open(&remote, config()).await?;
    for round in 1..=3 {
        record_each(&store, &keys(3)).await?;
        sleep(AWHILE).await;
        assert_eq!(stack.stored(&keys(3)).await?, [round, 0, round]);
        assert_eq!(store.get_many(&keys(3)).await?, [round; 3]);
    }
    let stuck = stats(&store);
    assert_eq!((stuck.locked_keys, stuck.pending_keys), (1, 1));
    assert_eq!(stuck.oldest_pending, Some(3 * AWHILE));
    assert_eq!(remote.link().declined, 1, "a known lock costs no chunk");
    store.set(&key(0), 10).await?;

    let start = Instant::now();
    for error in [store.flush().await, store.set(&key(1), 10).await] {
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotApplied);
        assert_says(&error, &["n \"1\" locked"]);
    }
    assert_eq!(start.elapsed(), 2 * DEADLINE);

    remote.link().locked.clear();
    sleep(AWHILE).await;
    assert_eq!(stack.stored(&keys(3)).await?, [10, 3, 3]);
    assert_eq!(
        (stats(&store).locked_keys, stats(&store).pending_bytes),
        (0, 0)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn keys_that_come_free_together_are_asked_about_in_growing_parts() -> Result<()> {
    let (stack, all) = (Stack::volatile(NO_JOURNAL), keys(1_344));
    let (store, remote) = stack.open(0, manual().flush_keys(all.len())).await?;
    remote.link().locked.extend(all.clone());
    for key in &all {
        store.record(key, 1).await?;
    }
    sleep(Duration::from_secs(30)).await;
    remote.link().probes = 0;
    remote.link().locked.clear();
    store.flush().await?;
    let probes = remote.link().probes;
    assert!((3..=5).contains(&probes), "{probes}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_flush_outwaits_a_lock_and_a_close_hands_back_only_what_waits() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual()).await?;
    remote.link().locked.insert(key(1));
    record_each(&store, &keys(2)).await?;
    let unlock = async {
        sleep(AWHILE).await;
        store.record(&key(1), 1).await?;
        remote.link().locked.clear();
        Ok(())
    };
    tokio::try_join!(store.flush(), unlock)?;
    assert_eq!(stack.stored(&keys(2)).await?, [1, 2]);

    remote.link().locked.insert(key(1));
    record_each(&store, &keys(2)).await?;
    let error = store.close().await.unwrap_err();
    assert_says(&error, &["n \"1\" locked"]);
    assert_eq!(
        (error.unsent(), error.in_doubt()),
        (&[(key(1), 1)][..], &[][..])
    );
    assert_eq!(stack.stored(&keys(2)).await?, [2, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_whole_and_alone_through_crashes() -> Result<()> {
    let ((stack, remote), file) = (with_locked(&[key(0)]).await?, MemoryFile::default());
    for round in 1..=3 {
        let store = file.open(&remote, config()).await?;
        add_to_both(&store, 0, 1).await?;
        add_to_both(&store, 2, 3).await?;
        sleep(AWHILE).await;
        // A later add to a key of the waiting batch is no part of it.
        store.record(&key(1), 100).await?;
        sleep(AWHILE).await;
        assert_eq!(
            stack.stored(&keys(4)).await?,
            [0, 100 * round, round, round]
        );
        file.crash(store);
    }
    remote.link().locked.clear();
    file.open(&remote, config()).await?.close().await?;
    assert_eq!(stack.stored(&keys(4)).await?, [3, 303, 3, 3]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_locked_hold_stays_covered_while_others_are_renewed() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, config().escrow("n", 8)).await?;
    assert!(store.add_capped(&key(0), 1, 100).await?.is_applied());
    remote.link().locked.insert(key(0));
    for _ in 0..100 {
        assert!(store.add_capped(&key(1), 1, 100).await?.is_applied());
        sleep(Duration::from_millis(100)).await;
    }
    let error = store.add_capped(&key(0), 8, 100).await.unwrap_err();
    assert_says(&error, &["n \"0\" locked"]);
    let database = stack.database().await?;
    let waiting = database.read(&key(0)).await?;
    assert!(waiting.value() == 0 && waiting.held() >= 1, "{waiting:?}");
    assert_eq!(database.get(&key(1)).await?, 100);

    // The charge counts the spend that waits, so the writer must not send it as well.
    let writer = database.writers().await?[0].id();
    database.retire_writer(writer, Retirement::Charge).await?;
    remote.link().locked.clear();
    store.close().await?;
    assert_eq!(stack.stored(&keys(2)).await?, [waiting.held(), 100]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn more_locked_keys_than_one_probe_takes_all_come_free() -> Result<()> {
    let keys = keys(200);
    let (stack, remote) = with_locked(&keys).await?;
    let store = MemoryFile::default()
        .open(&remote, config().flush_keys(10))
        .await?;
    record_each(&store, &keys).await?;
    sleep(AWHILE).await;
    assert_eq!(stats(&store).locked_keys, 200);
    remote.link().locked.retain(|it| *it == key(0));
    sleep(AWHILE).await;
    assert_eq!(stack.stored(&keys).await?[1..], [1; 199]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_chunk_waits_for_a_lock_while_some_key_is_known_to_be_locked() -> Result<()> {
    let (_stack, remote) = with_locked(&[key("locked")]).await?;
    let config = manual().flush_interval(AWHILE);
    let store = MemoryFile::default().open(&remote, config).await?;
    for (id, waits) in [("locked", true), ("free", false)] {
        remote.link().chunks.clear();
        store.record(&key(id), 1).await?;
        sleep(3 * AWHILE).await;
        assert_eq!(
            remote.link().chunks[0].patience().unwrap().is_zero(),
            !waits
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_locked_key_does_not_keep_many_others_from_being_flushed_early() -> Result<()> {
    let ((stack, remote), keys) = (with_locked(&[key(0)]).await?, keys(40));
    let store = (MemoryFile::default().open(&remote, manual().flush_keys(10))).await?;
    record_each(&store, &keys[..10]).await?;
    sleep(AWHILE).await;
    // The last keys come during a flush, when the ledger is past its line already.
    remote.link().lag = Some(AWHILE);
    record_each(&store, &keys[10..20]).await?;
    sleep(AWHILE / 2).await;
    record_each(&store, &keys[20..]).await?;
    sleep(3 * AWHILE).await;
    assert_eq!(stack.stored(&keys[1..]).await?, [1; 39]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_chunk_from_a_rewritten_journal_waits_only_with_its_locked_key() -> Result<()> {
    let ((stack, remote), file) = (with_locked(&[key(0)]).await?, MemoryFile::default());
    let store = file
        .open(&remote, config().journal_rewrite_bytes(1))
        .await?;
    remote.link().down = true;
    record_each(&store, &keys(2)).await?;
    sleep(AWHILE).await;
    let before = file.disk().replacements;
    while file.disk().replacements == before {
        store.record(&key("later"), 1).await?;
    }
    file.crash(store);
    remote.link().down = false;
    let _store = file.open(&remote, config()).await?;
    sleep(AWHILE).await;
    assert_eq!(stack.stored(&keys(2)).await?, [0, 1]);
    Ok(())
}

/// The first chunk of the fixture holds only `a`.
#[tokio::test(start_paused = true)]
async fn a_chunk_from_a_journal_of_format_1_steps_aside() -> Result<()> {
    let dated = Key::from_parts("浏览", "2026-12-25", "post:42")?;
    let (stack, remote) = with_locked(&[key("a")]).await?;
    remote.link().store_id = Some(StoreId::new(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef));
    stack
        .database()
        .await?
        .store()
        .writers()?
        .open_writer()
        .await?;
    let file = MemoryFile::holding(include_bytes!("format-1.journal").into());
    let store = file.open(&remote, config()).await?;
    store.record(&key("later"), 1).await?;
    sleep(AWHILE).await;
    assert!(remote.link().declined > 0);
    let keys = [key("a"), key("b"), key("later"), dated];
    assert_eq!(stack.stored(&keys).await?, [0, 0, 1, 1 << 40]);
    remote.link().locked.clear();
    store.close().await?;
    assert_eq!(stack.stored(&keys).await?, [8, -3, 1, 1 << 40]);
    Ok(())
}

#[derive(Clone, Debug)]
enum Step {
    /// Adds to one of the first keys, and takes as much from one of the last.
    Move(usize, usize, i64),
    Record(usize, i64),
    Toggle(usize),
    Lose(Fate),
    Fill(bool),
    Pause(u64),
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..3_usize, 3..6_usize, 1..100_i64).prop_map(|(to, from, n)| Step::Move(to, from, n)),
        2 => (6..9_usize, 1..100_i64).prop_map(|(id, delta)| Step::Record(id, delta)),
        2 => (0..9_usize).prop_map(Step::Toggle),
        1 => prop_oneof![Just(Fate::ReplyLost), Just(Fate::RequestLost)].prop_map(Step::Lose),
        1 => prop::bool::weighted(0.3).prop_map(Step::Fill),
        3 => (0..3_000_u64).prop_map(Step::Pause),
        1 => Just(Step::Crash),
    ]
}

/// Tells how many chunks were declined.
async fn act_out(steps: &[Step], rewrite_bytes: u64) -> Result<usize> {
    let ((stack, remote), file) = (with_locked(&[]).await?, MemoryFile::default());
    file.disk().reserves = usize::MAX;
    let config = config().chunk_keys(4).journal_rewrite_bytes(rewrite_bytes);
    let (mut store, mut totals) = (file.open(&remote, config.clone()).await?, [0; 9]);
    // An add in doubt is in memory, and the pause lets the rewrite take it.
    let counts = async |result: Result<()>| {
        sleep(Duration::from_millis(if result.is_err() {
            1_100
        } else {
            0
        }))
        .await;
        i64::from(
            result
                .err()
                .is_none_or(|it| it.kind() == ErrorKind::OutcomeUnknown),
        )
    };
    for step in steps {
        match *step {
            Step::Move(to, from, amount) => {
                let batch = Batch::new().add(&key(to), amount).add(&key(from), -amount);
                let amount = amount * counts(store.apply(batch).await.map(drop)).await;
                (totals[to], totals[from]) = (totals[to] + amount, totals[from] - amount);
            }
            Step::Record(id, delta) => {
                totals[id] += delta * counts(store.record(&key(id), delta).await).await
            }
            Step::Toggle(id) => {
                let locked = &mut remote.link().locked;
                let _ = locked.remove(&key(id)) || locked.insert(key(id));
            }
            Step::Lose(fate) => remote.link().fates = [fate].into(),
            Step::Fill(is_full) => file.disk().full = is_full,
            Step::Pause(time) => sleep(Duration::from_millis(time)).await,
            Step::Crash => {
                file.crash(store);
                remote.link().fates.clear();
                store = file.open(&remote, config.clone()).await?;
            }
        }
        let moved = stack.stored(&keys(6)).await?;
        assert_eq!(moved.iter().sum::<i64>(), 0, "a batch was split");
    }
    remote.link().locked.clear();
    store.close().await?;
    assert_eq!(stack.stored(&keys(9)).await?, totals);
    Ok(remote.link().declined)
}

#[test]
fn random_locks_full_disks_and_crashes_count_once_and_split_no_batch() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let declined = std::cell::Cell::new(0);
    proptest!(config, |(steps in vec(step(), 0..60), rewrite_bytes in 100..2_000_u64)| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        declined.set(declined.get() + runtime.block_on(act_out(&steps, rewrite_bytes)).unwrap());
    });
    assert!(
        declined.get() > 100,
        "only {declined:?} chunks were declined"
    );
}
