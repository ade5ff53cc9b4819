//! The database is down. Time is simulated.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Key, Result};
use counter_memory::WriteBehindConfig;
use tokio::time::{Instant, sleep};

use crate::{
    remote::{Fate, Remote},
    stack::{NO_JOURNAL, Stack, assert_says, key, keys, record_each, stats},
};

const DEADLINE: Duration = Duration::from_secs(10);

async fn open_with_room_for(keys: usize) -> Result<(Stack, Counters, Remote)> {
    let stack = Stack::volatile(NO_JOURNAL);
    let config = WriteBehindConfig::new().deadline(DEADLINE);
    let (store, remote) = stack.open(0, config.max_pending_keys(keys)).await?;
    Ok((stack, store, remote))
}

#[tokio::test(start_paused = true)]
async fn adds_are_taken_up_to_the_bound_and_none_is_dropped() -> Result<()> {
    let (stack, store, remote) = open_with_room_for(100).await?;
    remote.link().down = true;
    record_each(&store, &keys(100)).await?;
    let start = Instant::now();
    let error = store.record(&key(100), 1).await.unwrap_err();
    assert_eq!(
        (error.kind(), start.elapsed()),
        (ErrorKind::Overloaded, DEADLINE)
    );
    assert_says(&error, &["100 keys are pending", "broke the link"]);
    // A key that is pending already takes no more memory.
    record_each(&store, &keys(100)).await?;
    let stuck = stats(&store);
    assert_eq!(
        (stuck.pending_keys, stuck.oldest_pending),
        (100, Some(DEADLINE))
    );
    assert_says(&stuck.last_error.unwrap(), &["broke the link"]);

    remote.link().down = false;
    sleep(DEADLINE).await;
    let stored = stack.stored(&keys(101)).await?;
    assert_eq!((&stored[..100], stored[100]), (&[2; 100][..], 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_waiting_add_goes_on_when_the_database_is_back() -> Result<()> {
    let (stack, store, remote) = open_with_room_for(10).await?;
    remote.link().down = true;
    let adder = store.clone();
    let adder = tokio::spawn(async move { record_each(&adder, &keys(1_000)).await });
    sleep(DEADLINE / 2).await;
    assert_eq!(stats(&store).pending_keys, 10);
    remote.link().down = false;
    adder.await.unwrap()?;
    store.close().await?;
    assert_eq!(stack.stored(&keys(1_000)).await?, [1; 1_000]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn long_keys_fill_the_bound_sooner() -> Result<()> {
    let (_stack, store, remote) = open_with_room_for(100).await?;
    remote.link().down = true;
    let long: Vec<Key> = (0..100).map(|id| key(format!("{id:01200}"))).collect();
    let error = record_each(&store, &long).await.unwrap_err();
    assert_eq!(
        (error.kind(), stats(&store).pending_keys),
        (ErrorKind::Overloaded, 10)
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn with_stale_reads_a_loaded_value_goes_on_counting() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let config = WriteBehindConfig::new().stale_reads(6 * DEADLINE);
    let (store, remote) = stack.open(0, config).await?;
    let (loaded, flushed) = (key("loaded"), key("flushed"));
    assert_eq!(store.get(&loaded).await?, 0);
    assert_eq!(store.add(&flushed, 1).await?, 1);
    remote.link().down = true;
    for step in 1..=5 {
        sleep(DEADLINE).await;
        let start = Instant::now();
        assert_eq!(store.add(&flushed, 1).await?, 1 + step);
        assert_eq!(store.add(&loaded, 1).await?, step);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
    stack.database().await?.add(&loaded, 100).await?;
    remote.link().down = false;
    sleep(7 * DEADLINE).await;
    assert_eq!(store.get_many(&[loaded, flushed]).await?, [105, 6]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_flush_and_a_direct_write_fail_at_their_deadline() -> Result<()> {
    let (stack, store, remote) = open_with_room_for(100).await?;
    remote.link().down = true;
    store.record(&key("k"), 5).await?;
    let start = Instant::now();
    let errors = [
        store.flush().await.unwrap_err(),
        store
            .apply(Batch::new().set(&key("k"), 100))
            .await
            .unwrap_err(),
    ];
    assert_eq!(start.elapsed(), 2 * DEADLINE);
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::NotApplied);
        assert_says(&error, &["broke the link"]);
    }
    remote.link().down = false;
    store.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [5]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_direct_write_of_unknown_outcome_is_settled_before_the_next_read() -> Result<()> {
    let (_stack, store, remote) = open_with_room_for(100).await?;
    assert_eq!(store.get(&key("k")).await?, 0);
    remote.link().fates = [Fate::ReplyLostForGood].into();
    let error = store.apply(Batch::new().add_capped(&key("k"), 1, 9)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert!(store.get(&key("k")).await.is_err(), "0 would be wrong");
    remote.link().down = false;
    sleep(DEADLINE).await;
    assert_eq!(store.get(&key("k")).await?, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failed_close_tells_what_is_unsent_from_what_is_in_doubt() -> Result<()> {
    let (stack, store, remote) = open_with_room_for(100).await?;
    remote.link().fates = [Fate::ReplyLostForGood].into();
    store.record(&key("k"), 5).await?;
    sleep(DEADLINE).await;
    store.record(&key("k"), 2).await?;
    let error = store.close().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(error.in_doubt(), [(key("k"), 5)]);
    assert_eq!(error.unsent(), [(key("k"), 2)]);

    remote.link().down = false;
    store.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [5]);
    Ok(())
}

#[test]
fn a_store_whose_runtime_has_gone_refuses_adds_and_hands_back_the_rest() -> Result<()> {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
    };
    let store = runtime().block_on(async {
        let (_, store, _) = open_with_room_for(100).await?;
        store.record(&key("k"), 5).await.map(|()| store)
    })?;
    runtime().block_on(async {
        let error = store.record(&key("k"), 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Closed);
        assert_eq!(store.close().await.unwrap_err().unsent(), [(key("k"), 5)]);
    });
    Ok(())
}
