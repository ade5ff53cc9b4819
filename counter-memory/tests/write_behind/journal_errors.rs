//! Each way in which a journal can be unusable gives advice, and destroys nothing.

use std::{fs, path::PathBuf, time::Duration};

use counter_check::suite::wrapped;
use counter_core::{Error, ErrorKind, Result, StoreId, settle::Chunk};
use counter_memory::JournalMode;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{
        Database, NO_JOURNAL, PATIENCE, SYNCED, Stack, WRITTEN, assert_says, key, keys, manual,
        open, record_each, stats,
    },
};

fn path(stack: &Stack, process: usize) -> PathBuf {
    stack.journal_directory(process).join("journal")
}

/// Leaves three adds of 1 in the journal, and returns its bytes.
async fn abandon(stack: &Stack) -> Result<Vec<u8>> {
    stack.crash_after(0, manual(), async |store| {
        record_each(store, &keys(3)).await?;
        assert_eq!(
            stats(store).journal_bytes,
            fs::metadata(path(stack, 0)).unwrap().len()
        );
        Ok(())
    })?;
    Ok(fs::read(path(stack, 0)).unwrap())
}

async fn refusal(stack: &Stack, bytes: &[u8]) -> Error {
    fs::create_dir_all(stack.journal_directory(0)).unwrap();
    fs::write(path(stack, 0), bytes).unwrap();
    let error = stack.open(0, manual()).await.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_says(&error, &[path(stack, 0).to_str().unwrap()]);
    assert_eq!(fs::read(path(stack, 0)).unwrap(), bytes);
    error
}

async fn in_memory() -> Result<(Stack, Remote, MemoryFile)> {
    let stack = Stack::volatile(NO_JOURNAL);
    let remote = Remote::to(stack.database().await?);
    Ok((stack, remote, MemoryFile::default()))
}

#[tokio::test]
async fn another_stores_journal() -> Result<()> {
    let [own, other] = [(); 2].map(|()| Stack::new(Database::Sqlite, WRITTEN));
    let bytes = abandon(&own).await?;
    fs::create_dir_all(other.journal_directory(0)).unwrap();
    fs::write(path(&other, 0), &bytes).unwrap();
    let (store, _) = other.open(0, manual()).await?;
    assert_says(
        &stats(&store).last_error.unwrap(),
        &["belongs to the store"],
    );
    store.close().await?;
    assert_eq!(fs::read(path(&other, 0)).unwrap(), bytes);
    assert_eq!(other.stored(&keys(3)).await?, [0; 3]);
    Ok(())
}

#[tokio::test]
async fn a_copy_that_is_behind_the_store() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, WRITTEN);
    let copy = abandon(&stack).await?;
    stack.open(0, manual()).await?.0.close().await?;
    assert!(!path(&stack, 0).exists(), "a clean close leaves nothing");
    assert_says(
        &refusal(&stack, &copy).await,
        &["behind the store", "move it away"],
    );
    assert_eq!(stack.stored(&keys(3)).await?, [1; 3]);
    Ok(())
}

#[tokio::test]
async fn a_copy_that_is_opened_beside_the_original() -> Result<()> {
    let stack = Stack::volatile(WRITTEN);
    let (original, _) = stack.open(0, manual()).await?;
    fs::create_dir_all(stack.journal_directory(1)).unwrap();
    fs::copy(path(&stack, 0), path(&stack, 1)).unwrap();
    let (copy, _) = stack.open(1, manual()).await?;
    original.record(&key("k"), 1).await?;
    copy.record(&key("k"), 10).await?;
    original.flush().await?;
    let error = copy.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced);
    assert_says(&error, &["another process"]);
    assert!(copy.record(&key("k"), 1).await.is_err());
    let closed = copy.close().await.unwrap_err();
    assert!(closed.unsent().is_empty());
    // Recovery would take the original's chunk for its own, and drop the 10 in silence.
    let error = stack.open(1, manual()).await.map(drop).unwrap_err();
    assert_says(&error, &["another process", "move it away"]);
    assert_eq!(stack.stored(&[key("k")]).await?, [1]);
    Ok(())
}

#[tokio::test]
async fn damage_and_foreign_files() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let good = abandon(&stack).await?;
    for (at, words) in [
        (0, "not a journal"),
        (8, "has format"),
        (20, "damaged"),
        (90, "damaged"),
    ] {
        let mut bytes = good.clone();
        bytes[at] ^= 2;
        assert_says(&refusal(&stack, &bytes).await, &[words, "move it away"]);
    }
    fs::write(path(&stack, 0), &good[..good.len() - 1]).unwrap();
    let (store, _) = stack.open(0, manual()).await?;
    assert!(stats(&store).journal_cut_bytes > 0);
    assert_eq!(store.get_many(&keys(3)).await?, [1, 1, 0]);
    Ok(())
}

/// No flush has synced any of it, which once made everything behind the bit pass for a torn tail.
#[tokio::test]
async fn a_flipped_bit_in_the_middle_costs_one_add_and_no_byte() -> Result<()> {
    let stack = Stack::volatile(WRITTEN);
    stack.crash_after(0, manual(), async |store| {
        record_each(store, &keys(500)).await
    })?;
    let mut bytes = fs::read(path(&stack, 0)).unwrap();
    let middle = bytes.len() / 3;
    bytes[middle] ^= 1;
    assert_says(
        &refusal(&stack, &bytes).await,
        &["damaged", "drain --anyway"],
    );
    assert_eq!(stack.stored(&keys(500)).await?, [0; 500]);

    assert_eq!(stack.drain(0, true).await?.applied, 1);
    assert_eq!(stack.stored(&keys(500)).await?.iter().sum::<i64>(), 499);
    let [kept] = &stack.files(0)[..] else {
        panic!("{:?}", stack.files(0))
    };
    assert_eq!(
        fs::read(stack.journal_directory(0).join(kept)).unwrap(),
        bytes
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_written_journal_is_synced_while_the_database_is_down() -> Result<()> {
    let (stack, remote, mut file) = in_memory().await?;
    let second = Duration::from_secs(1);
    file.origin = Some(counter_core::Origin::new("host".into(), 1, None, second));
    let store = file.open(&remote, manual().flush_interval(second)).await?;
    remote.link().down = true;
    for _ in 0..5 {
        store.record(&key("k"), 1).await?;
        sleep(2 * second).await;
    }
    assert!(remote.link().faults > 0);
    file.crash(store);
    remote.link().down = false;
    file.after_power_loss()
        .open(&remote, manual())
        .await?
        .close()
        .await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [5]);
    Ok(())
}

#[tokio::test]
async fn a_path_that_is_no_directory() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let file = stack.folder.path().join("notes");
    fs::write(&file, "mine").unwrap();
    let error = open(stack.database().await?, manual().journal(&file))
        .await
        .map(drop)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_says(&error, &["needs a directory", "--journal)", "set to none"]);
    assert_eq!(fs::read(file).unwrap(), b"mine");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_full_disk() -> Result<()> {
    let (stack, remote, file) = in_memory().await?;
    let store = file.open(&remote, manual()).await?;
    store.record(&key("k"), 1).await?;
    file.disk().full = true;
    for (delta, kind) in [
        (10, ErrorKind::OutcomeUnknown),
        (100, ErrorKind::NotApplied),
    ] {
        let error = store.record(&key("k"), delta).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(&error, &["free some space", "do not delete"]);
    }
    assert_says(&store.flush().await.unwrap_err(), &["free some space"]);
    assert!(remote.link().chunks.is_empty(), "sent before it was synced");

    // Had the process died now:
    let left = MemoryFile::holding(file.bytes());
    left.disk().full = true;
    let error = left.open(&remote, manual()).await.unwrap_err();
    assert_says(&error, &["free some space"]);
    assert_eq!(left.bytes(), file.bytes());

    file.disk().full = false;
    sleep(PATIENCE).await;
    store.record(&key("k"), 1_000).await?;
    file.crash(store);
    file.open(&remote, manual()).await?.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [1_011]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn flushing_resumes_within_a_second_of_the_disk() -> Result<()> {
    // The disk comes back at each point between the tries of the journal and of the flush.
    for tenths in 40..50 {
        let (_stack, remote, file) = in_memory().await?;
        let config = manual().flush_interval(Duration::from_millis(500));
        let store = file.open(&remote, config).await?;
        file.disk().full = true;
        store.record(&key("k"), 1).await.unwrap_err();
        sleep(Duration::from_millis(100 * tenths)).await;
        assert!(remote.link().chunks.is_empty());
        file.disk().full = false;
        sleep(Duration::from_millis(1_050)).await;
        assert_eq!(remote.link().chunks.len(), 1, "after {tenths} tenths");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_keeps_recovering_does_not_hurry_the_tries_at_the_database() -> Result<()> {
    let (_stack, remote, file) = in_memory().await?;
    let config = manual().flush_interval(Duration::from_millis(500));
    let store = file.open(&remote, config).await?;
    store.record(&key("k"), 1).await?;
    remote.link().fates = [Fate::Refused; 1_000].into();
    remote.link().lag = Some(Duration::from_millis(5));
    sleep(Duration::from_secs(3)).await;
    // Each append fails, and the rewrite that follows it succeeds.
    file.disk().failing_appends = true;
    let (tries, rewrites) = (remote.link().chunks.len(), file.disk().replacements);
    for _ in 0..5_000 {
        let _ = store.record(&key("k"), 1).await;
        sleep(Duration::from_millis(1)).await;
    }
    assert!(file.disk().replacements > rewrites + 50);
    let tries = remote.link().chunks.len() - tries;
    assert!((1..=7).contains(&tries), "{tries} tries in five seconds");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_is_not_trusted_when_the_next_succeeds() -> Result<()> {
    let (stack, remote, file) = in_memory().await?;
    let store = file.open(&remote, manual()).await?;
    store.record(&key("k"), 1).await?;
    file.disk().failing_sync = true;
    store.flush().await?;
    assert_says(&stats(&store).last_error.unwrap(), &["cannot sync"]);
    file.crash(store);
    file.after_power_loss()
        .open(&remote, manual())
        .await?
        .close()
        .await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_hangs() -> Result<()> {
    let (_stack, remote, file) = in_memory().await?;
    let store = file.open(&remote, manual()).await?;
    let hang = file.gate.write().await;
    for kind in [ErrorKind::OutcomeUnknown, ErrorKind::NotApplied] {
        let error = store.record(&key("k"), 1).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(&error, &["took over", "check its disk"]);
    }
    drop(hang);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(store.add(&key("k"), 1).await?, 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn synced_adds_share_writes_and_survive_a_power_loss() -> Result<()> {
    let ((stack, remote, file), keys) = (in_memory().await?, keys(25));
    let store = file
        .open(&remote, manual().journal_mode(JournalMode::Synced))
        .await?;
    try_join_all(keys.iter().map(|key| store.record(key, 1))).await?;
    assert_eq!(file.disk().appends, 1);
    file.crash(store);
    file.after_power_loss()
        .open(&remote, manual())
        .await?
        .close()
        .await?;
    assert_eq!(stack.stored(&keys).await?, [1; 25]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn disk_use_is_bounded_while_the_database_is_down() -> Result<()> {
    let (stack, remote, file) = in_memory().await?;
    let store = file
        .open(&remote, manual().journal_rewrite_bytes(1_000))
        .await?;
    remote.link().down = true;
    for _ in 0..500 {
        record_each(&store, &keys(3)).await?;
        assert!(file.bytes().len() < 1_100);
    }
    file.crash(store);
    remote.link().down = false;
    file.open(&remote, manual()).await?.close().await?;
    assert_eq!(stack.stored(&keys(3)).await?, [500; 3]);
    Ok(())
}

/// The file was written from the specification, not by the store. It has chunks 1 and 2 of writer 1,
/// a batch, adds before and after, and five bytes of a torn tail.
#[tokio::test]
async fn a_journal_of_format_1_still_opens() -> Result<()> {
    let (stack, remote, _) = in_memory().await?;
    remote.link().store_id = Some(StoreId::new(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef));
    let backing = wrapped(remote);
    let writer = backing.store().writers()?.open_writer().await?;
    let stored = Chunk::new(writer, 1, vec![(key("a"), 5)], Vec::new())?;
    backing.store().writers()?.settle(&stored).await?;

    let directory = stack.folder.path();
    fs::write(
        directory.join("journal"),
        include_bytes!("format-1.journal"),
    )
    .unwrap();
    let store = open(backing, manual().journal(directory)).await?;
    assert_eq!(stats(&store).journal_cut_bytes, 5);
    store.close().await?;
    let dated = counter_core::Key::from_parts("浏览", "2026-12-25", "post:42")?;
    let keys = [key("a"), key("b"), dated];
    assert_eq!(stack.stored(&keys).await?, [5 + 2 + 1, -3, 1 << 40]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_recovery_tells_of_the_overflow_in_a_chunk_whose_reply_was_lost() -> Result<()> {
    let database = Stack::volatile(NO_JOURNAL).database().await?;
    database.set(&key("k"), i64::MAX).await?;
    let (remote, file) = (Remote::to(database), MemoryFile::default());
    let store = file.open(&remote, manual().flush_keys(1)).await?;
    remote.link().fates = [Fate::ReplyLostForGood].into();
    store.record(&key("k"), 1).await?;
    sleep(Duration::from_secs(1)).await;
    file.crash(store);
    assert!(std::mem::take(&mut remote.link().down));
    let store = file.open(&remote, manual()).await?;
    assert_eq!(stats(&store).dropped_deltas, 1);
    Ok(())
}
