//! What a read sees, and what it costs the database. Time is simulated.

use std::time::Duration;

use counter_core::{Entry, Freshness, Result, Selection};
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

#[tokio::test(start_paused = true)]
async fn past_the_declared_bound_a_read_fails_unless_it_may_be_stale() -> Result<()> {
    let minute = Duration::from_secs(60);
    for (oldest, is_silent) in [Duration::ZERO, minute]
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let (stack, k) = (Stack::volatile(NO_JOURNAL), key("k"));
        let (store, remote) = stack
            .open(0, WriteBehindConfig::new().stale_reads(oldest))
            .await?;
        let Freshness::Buffered { staleness } = store.guarantee().freshness() else {
            panic!("write-behind declares that it buffers");
        };
        let database = stack.database().await?;
        database.set(&k, 5).await?;
        assert_eq!(store.get(&k).await?, 5);
        remote.hold_reads(is_silent);
        remote.link().down = !is_silent;
        database.set(&k, 1_000).await?;

        let start = tokio::time::Instant::now();
        while start.elapsed() < oldest {
            let asked = start.elapsed();
            assert_eq!((store.get(&k).await?, start.elapsed()), (5, asked));
            sleep(oldest / 10).await;
        }
        tokio::time::sleep_until(start + staleness).await;
        assert!(store.get(&k).await.is_err() && store.add(&k, 1).await.is_err());
        assert!(remote.link().faults > 0 || remote.link().reads.len() > 1);

        remote.hold_reads(false);
        remote.link().down = false;
        assert_eq!(store.get(&k).await?, 1_000);
    }
    Ok(())
}

#[tokio::test]
async fn top_and_list_include_the_processs_own_adds() -> Result<()> {
    // With more keys than a chunk holds, all are flushed.
    for chunk_keys in [2, 100] {
        let (store, _) = Stack::volatile(NO_JOURNAL)
            .open(0, manual().chunk_keys(chunk_keys))
            .await?;
        let values = |entries: Vec<Entry>| Vec::from_iter(entries.iter().map(Entry::value));
        for (key, delta) in keys(4).iter().zip(1..) {
            store.record(key, delta).await?;
        }
        assert_eq!(
            values(store.list(&Selection::new("n")).await?),
            [1, 2, 3, 4]
        );
        store.record(&key(0), 9).await?;
        assert_eq!(values(store.top(&Selection::new("n"), 2).await?), [10, 4]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_value_in_use_is_refreshed_in_the_second_half_of_its_life() -> Result<()> {
    let config = manual().refresh_interval(Duration::from_secs(1));
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, config).await?;
    for (pause, loads) in [(5_000, 1), (400, 1), (200, 2)] {
        sleep(Duration::from_millis(pause)).await;
        store.get(&key("k")).await?;
        sleep(Duration::from_millis(1)).await;
        assert_eq!(remote.link().reads.len(), loads);
    }
    Ok(())
}
