//! What a read sees, and what it costs the database. Time is simulated.

use std::time::Duration;

use counter_core::{Freshness, Result};
use counter_memory::WriteBehindConfig;
use tokio::time::sleep;

use crate::stack::{NO_JOURNAL, Stack, eventually, key, keys, manual};

#[tokio::test(start_paused = true)]
async fn processes_see_each_other_within_the_declared_bound() -> Result<()> {
    let (stack, k) = (Stack::volatile(NO_JOURNAL), key("k"));
    let (a, _) = stack.open(0, WriteBehindConfig::new()).await?;
    let (b, _) = stack.open(1, WriteBehindConfig::new()).await?;
    let Freshness::Buffered { staleness } = a.guarantee().freshness() else {
        panic!("write-behind declares that it buffers");
    };
    // Each adds once in every tenth of the bound.
    for own in 1..=100 {
        for store in [&a, &b] {
            let others = store.add(&k, 1).await? - own;
            assert!((own - 10..=own).contains(&others), "{others} of {own}");
        }
        sleep(staleness / 10).await;
    }
    sleep(staleness).await;
    assert_eq!((a.get(&k).await?, b.get(&k).await?), (200, 200));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_keys_in_use_are_refreshed() -> Result<()> {
    let config = manual().refresh_interval(Duration::from_secs(1));
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, config).await?;
    store.get_many(&keys(500)).await?;
    remote.link().reads.clear();
    for own in 1..=100 {
        assert_eq!(store.add(&key(7), 1).await?, own);
        sleep(Duration::from_millis(100)).await;
    }
    sleep(Duration::from_secs(100)).await;
    let reads = remote.link().reads.concat();
    assert!((9..=20).contains(&reads.len()), "{} loads", reads.len());
    assert!(reads.iter().all(|it| *it == key(7)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_load_that_overlapped_a_write_is_not_kept() -> Result<()> {
    for is_direct in [false, true] {
        let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, manual()).await?;
        remote.hold_reads(true);
        let reader = store.clone();
        let reader = tokio::spawn(async move { reader.get(&key("k")).await });
        eventually("the load reads 0", async || remote.link().reads.len() == 1).await;
        if is_direct {
            store.set(&key("k"), 5).await?;
        } else {
            store.record(&key("k"), 5).await?;
            store.flush().await?;
        }
        remote.hold_reads(false);
        reader.await.unwrap()?;
        assert_eq!(store.get(&key("k")).await?, 5);
        assert_eq!(remote.link().reads.len(), 1, "the write's reply serves");
    }
    Ok(())
}
