//! Waiting for the adds that other processes have buffered.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Result, Retirement};
use counter_memory::WriteBehindConfig;
use tokio::time::sleep;

use crate::stack::{NO_JOURNAL, Stack, assert_says, eventually, key, manual, on_every_stack};

on_every_stack!(a_barrier_a_set_and_a_remove_wait_for_other_writers);

async fn a_barrier_a_set_and_a_remove_wait_for_other_writers(stack: Stack) -> Result<()> {
    // Slow enough that a busy machine does not make the writer look dead.
    let config = || manual().heartbeat_interval(Duration::from_secs(1));
    let ((a, _), (b, _)) = (
        stack.open(0, config()).await?,
        stack.open(1, config()).await?,
    );
    let (database, k) = (stack.database().await?, key("k"));
    a.record(&k, 100).await?;
    b.record(&k, 1).await?;
    database.barrier().await?;
    assert_eq!(database.get(&k).await?, 101);

    a.record(&k, 100).await?;
    b.set(&k, 0).await?;
    a.flush().await?;
    assert_eq!(database.get(&k).await?, 0);
    a.record(&k, 100).await?;
    b.remove(&k).await?;
    a.flush().await?;
    assert!(!database.read(&k).await?.exists());
    a.close().await.and(b.close().await)
}

#[tokio::test(start_paused = true)]
async fn a_late_writer_is_named_and_a_batch_does_not_wait_for_it() -> Result<()> {
    let (stack, k) = (Stack::volatile(NO_JOURNAL), key("k"));
    let config = manual().heartbeat_interval(Duration::from_secs(20));
    let (late, link) = stack.open(0, config).await?;
    // Three such deadlines pass before the late writer has missed enough heartbeats to look dead.
    let impatient = manual().deadline(Duration::from_secs(5));
    let (database, (store, remote)) = (stack.database().await?, stack.open(1, impatient).await?);
    let writer = database.writers().await?[0].id();
    database.set(&k, 7).await?;
    late.record(&k, 100).await?;
    link.link().down = true;
    for failed in [
        store.barrier().await,
        store.set(&k, 0).await,
        store.remove(&k).await,
    ] {
        let error = failed.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotApplied);
        assert_says(
            &error,
            &[
                &format!("writer {writer} (process"),
                "did not flush in time",
            ],
        );
        assert_eq!(
            Vec::from_iter(error.writers().iter().map(|it| it.id())),
            [writer]
        );
    }
    assert_eq!(database.get(&k).await?, 7);

    remote.link().barrier_calls = 0;
    assert!(store.apply(Batch::new().set(&k, 0)).await?.is_applied());
    assert_eq!(remote.link().barrier_calls, 0);
    link.link().down = false;
    stack.open(2, manual()).await?.0.barrier().await?;
    assert_eq!(database.get(&k).await?, 100);
    Ok(())
}

#[tokio::test]
async fn a_dead_writer_fails_a_barrier_and_holds_no_set_up() -> Result<()> {
    let stack = Stack::volatile(crate::stack::SYNCED);
    let config = manual().heartbeat_interval(Duration::from_millis(1));
    stack.crash_after(0, config, async |store| store.record(&key("k"), 5).await)?;
    sleep(Duration::from_millis(10)).await;
    let (store, _) = stack.open(1, manual()).await?;
    assert_says(
        &store.barrier().await.unwrap_err(),
        &["may have died", "journals/0"],
    );
    store.set(&key("other"), 1).await?;
    stack.drain(0, false).await?;
    store.barrier().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [5]);
    Ok(())
}

#[tokio::test]
async fn with_no_other_writer_it_costs_one_read() -> Result<()> {
    let (store, remote) = Stack::volatile(NO_JOURNAL)
        .open(0, WriteBehindConfig::new())
        .await?;
    store.barrier().await?;
    assert_eq!(remote.link().barrier_calls, 1);
    assert!(remote.link().chunks.is_empty() && remote.link().reads.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_was_retired_while_idle_comes_back_for_the_next_barrier() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (database, (store, _)) = (stack.database().await?, stack.open(0, manual()).await?);
    let writer = database.writers().await?[0].id();
    database.retire_writer(writer, Retirement::Charge).await?;
    eventually("it has a new id", async || {
        !database.writers().await.unwrap().is_empty()
    })
    .await;
    store.record(&key("k"), 5).await?;
    database.barrier().await?;
    assert_eq!(database.get(&key("k")).await?, 5);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_set_still_waits_behind_a_failing_store() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let ((own, _), (other, _)) = (
        stack.open(0, manual()).await?,
        stack.open(1, manual()).await?,
    );
    other.record(&key(1), 5).await?;
    let wrapped = counter_memory::FailingStore::new(own).counters();
    wrapped.set(&key(1), 0).await?;
    tokio::try_join!(wrapped.close(), other.close())?;
    assert_eq!(stack.stored(&[key(1)]).await?, [0]);
    Ok(())
}

/// The barrier once took every writer that left the list for one that had closed.
#[tokio::test(start_paused = true)]
async fn a_live_writer_that_is_retired_during_a_barrier_is_still_waited_for() -> Result<()> {
    for comes_back in [true, false] {
        let stack = Stack::volatile(NO_JOURNAL);
        let (database, (store, link)) = (stack.database().await?, stack.open(0, manual()).await?);
        store.record(&key("k"), 5).await?;
        link.link().down = true;
        let writer = database.writers().await?[0].id();
        let retire = async {
            sleep(Duration::from_millis(200)).await;
            database
                .retire_writer(writer, Retirement::Charge)
                .await
                .unwrap();
            sleep(Duration::from_secs(1)).await;
            link.link().down = !comes_back;
        };
        let barrier = async { database.barrier().await.and(database.get(&key("k")).await) };
        match tokio::join!(barrier, retire).0 {
            Ok(stored) => assert_eq!((stored, comes_back), (5, true)),
            Err(error) => assert_eq!((error.writers()[0].id(), comes_back), (writer, false)),
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_closes_during_a_barrier_is_not_expected_back() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let config = manual().heartbeat_interval(Duration::from_secs(20));
    let (database, (store, _)) = (stack.database().await?, stack.open(0, config).await?);
    store.record(&key("k"), 5).await?;
    let close = async {
        sleep(Duration::from_millis(200)).await;
        store.close().await
    };
    tokio::try_join!(database.barrier(), close).map(drop)
}
