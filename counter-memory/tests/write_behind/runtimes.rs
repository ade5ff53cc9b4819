//! A store shares its threads with its callers, or has them on another runtime.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use counter_core::{Counters, ErrorKind, Result};
use counter_memory::VolatileStore;
use tokio::runtime::{Builder, Runtime};

use crate::stack::{
    Database, NO_JOURNAL, Stack, WRITTEN, assert_says, key, manual, restless, stats,
};

/// Far more than a task's budget lasts for.
const CALLS: usize = 100_000;

fn one_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn one_worker() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
}

async fn lets_others_run(call: impl AsyncFn() -> Result<()>) -> Result<bool> {
    // The first call may have to load a value or ask for units.
    call().await?;
    let has_run = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_run);
    tokio::spawn(async move { flag.store(true, SeqCst) });
    for _ in 0..CALLS {
        call().await?;
        if has_run.load(SeqCst) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[tokio::test]
async fn every_call_that_memory_answers_yields_now_and_then() -> Result<()> {
    let config = manual().escrow("n", i64::MAX);
    let (buffer, _) = Stack::volatile(NO_JOURNAL).open(0, config).await?;
    let (plain, capped) = (key("plain"), key("capped"));
    // The hold is then so large that no later add has to wait for units.
    assert!(
        buffer
            .add_capped(&capped, 1 << 40, i64::MAX)
            .await?
            .is_applied()
    );
    for store in [buffer, Counters::new(VolatileStore::new())] {
        assert!(lets_others_run(async || store.flush().await).await?);
        assert!(lets_others_run(async || store.record(&plain, 1).await).await?);
        assert!(lets_others_run(async || store.add(&plain, 1).await.map(drop)).await?);
        assert!(lets_others_run(async || store.get(&plain).await.map(drop)).await?);
        assert!(lets_others_run(async || store.get_many(&[]).await.map(drop)).await?);
        let spend = async || store.add_capped(&capped, 1, i64::MAX).await.map(drop);
        assert!(lets_others_run(spend).await?);
    }
    Ok(())
}

#[test]
fn a_task_that_only_records_is_flushed() -> Result<()> {
    for runtime in [one_thread(), one_worker()] {
        let task = runtime.spawn(async {
            let stack = Stack::volatile(NO_JOURNAL);
            let (store, remote) = stack.open(0, manual().flush_keys(1)).await?;
            for _ in 0..CALLS {
                store.record(&key("k"), 1).await?;
            }
            Result::<usize>::Ok(remote.link().chunks.len())
        });
        assert!(runtime.block_on(task).unwrap()? > 0);
    }
    Ok(())
}

#[test]
fn a_store_works_from_runtimes_that_come_and_go() -> Result<()> {
    let (home, stack) = (one_worker(), Stack::new(Database::Sqlite, WRITTEN));
    let (store, _) = home.block_on(stack.open(0, restless().escrow("n", 4)))?;
    for round in 1..=3 {
        one_thread().block_on(async {
            store.record(&key(0), 1).await?;
            assert_eq!(store.add(&key(0), 1).await?, 2 * round);
            assert!(store.add_capped(&key(1), 1, 9).await?.is_applied());
            assert!(store.join(&key(2), &round.to_string()).await?.is_applied());
            store.flush().await
        })?;
    }
    one_thread().block_on(store.close())?;
    assert_eq!(home.block_on(stack.stored(&[0, 1, 2].map(key)))?, [6, 3, 3]);
    Ok(())
}

#[test]
fn calls_end_while_the_stores_runtime_stands_still() -> Result<()> {
    let deadline = Duration::from_millis(200);
    let (home, stack) = (one_thread(), Stack::volatile(WRITTEN));
    let (store, _) = home.block_on(stack.open(0, manual().deadline(deadline)))?;
    let calls = async {
        for kind in [ErrorKind::OutcomeUnknown, ErrorKind::NotApplied] {
            let error = store.record(&key(0), 1).await.unwrap_err();
            assert_eq!(error.kind(), kind);
            assert_says(&error, &["runtime"]);
        }
        assert!(stats(&store).oldest_pending >= Some(deadline));
        assert!(store.get(&key(0)).await.is_err());
        assert!(store.set(&key(0), 5).await.is_err());
        assert!(store.set(&key(1), 5).await.is_err());
        assert!(store.flush().await.is_err());
        assert!(stats(&store).oldest_pending >= Some(5 * deadline));
        assert_says(&store.close().await.unwrap_err(), &["stay in the journal"]);
    };
    let in_time = async { tokio::time::timeout(crate::stack::PATIENCE, calls).await };
    one_thread().block_on(in_time).expect("a call hangs");
    Ok(())
}
