//! When flushes start, and what goes into them. Time is simulated.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Key, Result, Selection};
use tokio::time::{Instant, sleep};

use crate::{
    remote::{Fate, Remote},
    stack::{NO_JOURNAL, Stack, assert_says, key, keys, manual, record_each, stats},
};

const SECOND: Duration = Duration::from_secs(1);

fn chunk_sizes(remote: &Remote) -> Vec<usize> {
    Vec::from_iter(remote.link().chunks.iter().map(|it| it.deltas().len()))
}

#[tokio::test(start_paused = true)]
async fn a_quiet_key_is_stored_on_time_and_once() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().flush_interval(10 * SECOND)).await?;
    store.record(&key("k"), 3).await?;
    sleep(9 * SECOND).await;
    let waiting = stats(&store);
    assert_eq!((waiting.pending_keys, waiting.since_last_flush), (1, None));
    assert_eq!(waiting.oldest_pending, Some(9 * SECOND));
    assert!(remote.link().reads.is_empty() && remote.link().chunks.is_empty());

    sleep(100 * SECOND).await;
    assert_eq!(stack.stored(&[key("k")]).await?, [3]);
    assert_eq!(chunk_sizes(&remote), [1]);
    let flushed = stats(&store);
    assert_eq!((flushed.pending_keys, flushed.oldest_pending), (0, None));
    assert_eq!(flushed.since_last_flush, Some(99 * SECOND));
    Ok(())
}

/// The longest that an add waits to be stored, while renewals of a hold keep the flusher busy.
async fn longest_wait_beside_renewals(trip: Duration) -> Result<Duration> {
    let stack = Stack::volatile(NO_JOURNAL);
    let config = manual().flush_interval(SECOND).escrow("n", 2);
    let (store, remote) = stack.open(0, config).await?;
    remote.link().lag = Some(trip);
    let spender = store.clone();
    let spending = tokio::spawn(async move {
        while spender.add_capped(&key("k"), 1, 9_999).await.is_ok() {
            sleep(trip / 7).await;
        }
    });
    let (plain, database) = (Key::new("plain", 0)?, stack.database().await?);
    let (mut made, mut longest) = (Vec::new(), Duration::ZERO);
    for _ in 0..2_000 {
        store.record(&plain, 1).await?;
        made.push(Instant::now());
        sleep(SECOND / 100).await;
        let oldest = made.get(database.get(&plain).await? as usize);
        longest = longest.max(oldest.map_or(Duration::ZERO, Instant::elapsed));
    }
    assert!(!spending.is_finished() && database.get(&key("k")).await? > 10);
    Ok(longest)
}

#[tokio::test(start_paused = true)]
async fn renewals_of_holds_do_not_put_a_flush_off() -> Result<()> {
    for trip in [130, 450, 700, 950].map(Duration::from_millis) {
        let longest = longest_wait_beside_renewals(trip).await?;
        assert!(
            longest <= SECOND + trip,
            "{longest:?} with trips of {trip:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_a_flush_just_before_one_is_due_does_not_put_it_off() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().flush_interval(SECOND)).await?;
    remote.link().lag = Some(SECOND * 8 / 10);
    // The second call finds its key on the way, so its own errand has nothing to send.
    store.record(&key("a"), 1).await?;
    let check = Batch::new().add_capped(&key("a"), 1, 9);
    let joins = async {
        sleep(SECOND / 10).await;
        store.top(&Selection::new("n"), 1).await
    };
    drop(tokio::try_join!(store.apply(check), joins)?);

    record_each(&store, &[key("b"), key("quiet")]).await?;
    let needs_a_flush = async {
        sleep(SECOND * 9 / 10).await;
        store.add_capped(&key("b"), 1, 9).await
    };
    let stored = async {
        sleep(2 * SECOND).await;
        stack.stored(&[key("quiet")]).await
    };
    assert_eq!(tokio::try_join!(needs_a_flush, stored)?.1, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn many_keys_are_flushed_early_in_paced_chunks() -> Result<()> {
    let config = manual()
        .flush_keys(25)
        .chunk_keys(10)
        .chunk_pause(10 * SECOND);
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, config).await?;
    record_each(&store, &keys(24)).await?;
    sleep(SECOND).await;
    assert!(chunk_sizes(&remote).is_empty());
    store.record(&key(24), 1).await?;
    sleep(SECOND).await;
    assert_eq!(chunk_sizes(&remote), [10]);
    sleep(10 * SECOND).await;
    assert_eq!(chunk_sizes(&remote), [10, 10]);
    sleep(10 * SECOND).await;
    assert_eq!(chunk_sizes(&remote), [10, 10, 5]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_round_of_several_sorted_runs_sends_each_key_once_in_order() -> Result<()> {
    let config = manual().flush_keys(1_000_000);
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, config).await?;
    let mut keys = keys(110_000);
    record_each(&store, &keys).await?;
    store.flush().await?;
    assert_eq!(chunk_sizes(&remote), [10_000; 11]);
    keys.sort_unstable();
    let link = remote.link();
    let sent = link.chunks.iter().flat_map(|chunk| chunk.deltas());
    assert!(sent.cloned().eq(keys.into_iter().map(|key| (key, 1))));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_changed_keys_go_out() -> Result<()> {
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, manual()).await?;
    record_each(&store, &keys(100)).await?;
    store.flush().await?;
    store.get_many(&keys(100)).await?;
    store.record(&key(7), 2).await?;
    store.record(&key(7), 3).await?;
    store.flush().await?;
    assert_eq!(chunk_sizes(&remote), [100, 1]);
    assert_eq!(remote.link().chunks[1].deltas(), [(key(7), 5)]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_never_split_across_chunks() -> Result<()> {
    let (store, remote) = Stack::volatile(NO_JOURNAL)
        .open(0, manual().chunk_keys(4))
        .await?;
    for id in 0..20 {
        let pair = Batch::new().add(&key(id), 1).add(&key(id + 100), -1);
        assert!(store.apply(pair).await?.is_applied());
    }
    // This flushes one key ahead of the rest.
    store.set(&key(19), 0).await?;
    store.flush().await?;
    assert_eq!(chunk_sizes(&remote), [4; 10]);
    for chunk in &remote.link().chunks {
        assert_eq!(chunk.deltas().iter().map(|(_, it)| it).sum::<i64>(), 0);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_resent_chunk_takes_no_later_adds() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().flush_interval(SECOND)).await?;
    remote.link().fates = [Fate::ReplyLostForGood].into();
    store.record(&key("k"), 5).await?;
    sleep(2 * SECOND).await;
    store.record(&key("k"), 2).await?;
    remote.link().down = false;
    store.flush().await?;
    for chunk in &remote.link().chunks {
        let delta = [5, 2][chunk.number() as usize - 1];
        assert_eq!(chunk.deltas(), [(key("k"), delta)]);
    }
    assert_eq!(stack.stored(&[key("k")]).await?, [7]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_retired_writer_moves_only_what_is_not_stored() -> Result<()> {
    for fate in [Fate::ReplyLostForGood, Fate::Refused] {
        let stack = Stack::volatile(NO_JOURNAL);
        let (store, remote) = stack.open(0, manual().flush_keys(1)).await?;
        remote.link().fates = [fate].into();
        store.record(&key("k"), 5).await?;
        sleep(Duration::from_millis(1)).await;
        assert_eq!(remote.link().faults, 1);
        let first = remote.link().chunks[0].writer();
        stack
            .database()
            .await?
            .retire_writer(first, counter_core::Retirement::Release)
            .await?;
        store.record(&key("k"), 2).await?;
        remote.link().down = false;
        store.flush().await?;
        assert_eq!(stack.stored(&[key("k")]).await?, [7]);
        assert_ne!(remote.link().chunks.last().unwrap().writer(), first);
        let error = stats(&store).last_error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Fenced);
        assert_says(&error, &["was retired"]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn chunks_are_not_paced_while_a_caller_waits_or_memory_is_half_full() -> Result<()> {
    let (stack, config) = (Stack::volatile(NO_JOURNAL), manual().chunk_keys(2));
    let config = config.chunk_pause(10 * SECOND);
    let (store, _) = stack.open(0, config.clone()).await?;
    record_each(&store, &keys(30)).await?;
    let start = tokio::time::Instant::now();
    store.flush().await?;
    assert!(start.elapsed() < SECOND);

    let (store, _) = stack.open(1, config.max_pending_keys(40)).await?;
    record_each(&store, &keys(38)).await?;
    sleep(SECOND).await;
    assert!((1..=20).contains(&stats(&store).pending_keys));
    Ok(())
}

#[tokio::test]
async fn a_flush_tells_how_many_keys_would_overflow() -> Result<()> {
    for (count, ending) in [(1, "was dropped"), (3, "those of 2 more keys")] {
        let stack = Stack::volatile(NO_JOURNAL);
        let (store, _) = stack.open(0, manual()).await?;
        for key in keys(count) {
            store.set(&key, i64::MAX).await?;
        }
        record_each(&store, &keys(count)).await?;
        let error = store.flush().await.unwrap_err();
        assert!(error.message().ends_with(ending), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_key_counts_for_its_length_and_again_for_a_rewrite_of_the_journal() -> Result<()> {
    let weight = async |journal, length| {
        let stack = Stack::volatile(journal);
        let (store, _) = stack.open(0, manual()).await?;
        store.record(&key("k".repeat(length)), 1).await?;
        let bytes = stats(&store).pending_bytes;
        store.close().await.map(|()| bytes)
    };
    let long = weight(NO_JOURNAL, 200).await?;
    assert!(long >= weight(NO_JOURNAL, 1).await? + 200);
    assert!(weight(crate::stack::WRITTEN, 200).await? >= long + 200);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_close_whose_time_is_up_still_waits_for_the_chunk_in_flight() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().deadline(10 * SECOND)).await?;
    store.record(&key("k"), 1).await?;
    remote.link().fates = [Fate::Refused].into();
    remote.link().lag = Some(7 * SECOND);
    store.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [1]);
    Ok(())
}
