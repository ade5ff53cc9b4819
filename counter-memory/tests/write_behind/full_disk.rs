//! The journal's disk is full, and the database is healthy.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Result};
use counter_memory::{JournalMode, WriteBehindConfig};
use tokio::time::sleep;

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{
        NO_JOURNAL, PATIENCE, Stack, assert_says, key, keys, long_keys, manual, record_each, stats,
    },
};

#[tokio::test(start_paused = true)]
async fn one_rewrite_is_enough_to_flush_everything() -> Result<()> {
    let (stack, file) = (Stack::volatile(NO_JOURNAL), MemoryFile::default());
    let remote = Remote::to(stack.database().await?);
    let store = file.open(&remote, manual().chunk_keys(10)).await?;
    record_each(&store, &keys(100)).await?;
    {
        let mut disk = file.disk();
        (disk.full, disk.reserves) = (true, 1);
    }
    let unknown = store.record(&key(0), 10).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::OutcomeUnknown);
    store.flush().await?;
    assert_eq!(file.disk().reserves, 0);
    assert_eq!(stack.stored(&keys(100)).await?.iter().sum::<i64>(), 110);

    let refused = store.record(&key(0), 100).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::NotApplied);
    assert_says(&refused, &["free some space"]);
    file.disk().full = false;
    sleep(PATIENCE).await;
    store.record(&key(0), 1_000).await?;
    store.close().await?;
    assert_eq!(stack.stored(&[key(0)]).await?, [1_011]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_power_loss_after_any_chunk_neither_loses_nor_doubles() -> Result<()> {
    for delivered in 0..4 {
        let (stack, file) = (Stack::volatile(NO_JOURNAL), MemoryFile::default());
        let remote = Remote::to(stack.database().await?);
        let config = WriteBehindConfig::new()
            .chunk_keys(2)
            .journal_mode(JournalMode::Written);
        let store = file.open(&remote, config.clone()).await?;
        record_each(&store, &keys(8)).await?;
        let pair = Batch::new().add(&key(0), 1).add(&key(7), 1);
        assert!(store.apply(pair).await?.is_applied());
        file.disk().reserves = 1;
        file.disk().full = true;
        remote.link().fates = vec![Fate::Delivered; delivered].into();
        remote.link().fates.push_back(Fate::ReplyLostForGood);
        sleep(Duration::from_secs(5)).await;
        assert!(remote.link().down && stats(&store).pending_keys > 0);
        file.crash(store);

        remote.link().down = false;
        file.after_power_loss()
            .open(&remote, config)
            .await?
            .close()
            .await?;
        assert_eq!(stack.stored(&keys(8)).await?, [2, 1, 1, 1, 1, 1, 1, 2]);
    }
    Ok(())
}

/// The name of the next journal leads to the device that is always full.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_rewrite_that_finds_no_space_goes_into_the_reserve() -> Result<()> {
    use std::{
        fs,
        os::unix::fs::{MetadataExt, symlink},
    };

    let stack = Stack::volatile(crate::stack::WRITTEN);
    let path = |name| stack.journal_directory(0).join(name);
    let files = || ["journal", "reserve"].map(|name| fs::metadata(path(name)).unwrap());
    for round in 1..=3 {
        stack.crash_after(0, manual(), async |store| {
            let keys = keys(5_000);
            futures_util::future::try_join_all(keys.iter().map(|key| store.record(key, 1)))
                .await
                .map(drop)
        })?;
        let [journal, reserve] = files();
        assert!(reserve.len() > 2 * journal.len());

        symlink("/dev/full", path("journal.new")).unwrap();
        let (store, _) = stack.open(0, manual()).await?;
        assert_eq!(files().map(|it| it.ino()), [reserve.ino(), journal.ino()]);
        store.close().await?;
        assert_eq!(stack.stored(&keys(5_000)).await?, [round; 5_000]);
    }
    assert!(!path("reserve").exists());
    Ok(())
}

#[tokio::test]
async fn the_reserve_keeps_up_with_one_large_write() -> Result<()> {
    let stack = Stack::volatile(crate::stack::WRITTEN);
    let (store, _) = stack.open(0, manual()).await?;
    store.record_all(&long_keys(), 1).await?;
    let bytes = |name| {
        stack
            .journal_directory(0)
            .join(name)
            .metadata()
            .unwrap()
            .len()
    };
    assert!(bytes("journal") > 200_000 && bytes("reserve") > 2 * bytes("journal"));
    store.close().await
}
