//! One folder of journals, and the processes that share it.

use std::{fs, time::Duration};

use counter_core::{ErrorKind, Result};
use counter_memory::JournalContents;
use futures_util::future::try_join_all;

use crate::stack::{Database, SYNCED, Stack, WRITTEN, assert_says, eventually, key, manual, stats};

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_come_and_go_each_have_a_slot_and_leave_nothing() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let come_and_go = async |_| {
        for _ in 0..10 {
            let (store, _) = stack.open(0, manual()).await?;
            store.record(&key("k"), 1).await?;
            store.close().await?;
        }
        Result::<()>::Ok(())
    };
    try_join_all((0..8).map(come_and_go)).await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [80]);
    assert_eq!(stack.files(0), [""; 0]);
    Ok(())
}

/// Making such a slot fails just as it does if another process removes the slot at that moment.
#[tokio::test]
async fn a_slot_that_exists_and_is_no_folder_is_passed_over() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let (first, _) = stack.open(0, manual()).await?;
    fs::write(stack.journal_directory(0).join("slot-1"), "").unwrap();
    let (second, _) = stack.open(0, manual()).await?;
    second.record(&key("k"), 1).await?;
    second.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [1]);
    first.close().await
}

#[tokio::test]
async fn a_folder_that_cannot_be_used_is_not_passed_over() {
    for obstacle in ["0", "0/lock/file"] {
        let stack = Stack::volatile(SYNCED);
        let file = stack.journal_directory(0).with_file_name(obstacle);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
        let error = stack.open(0, manual()).await.map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert_says(&error, &["a directory that this process can write to"]);
    }
}

#[tokio::test]
async fn one_opening_recovers_every_dead_process_and_no_live_one() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, SYNCED);
    let (alive, _) = stack.open(0, manual()).await?;
    alive.record(&key("k"), 1_000).await?;
    stack.crash_after(0, manual(), async |first| {
        first.record(&key("k"), 1).await?;
        stack.crash_after(0, manual(), async |second| {
            second.record(&key("k"), 10).await
        })
    })?;
    let journals = JournalContents::read_all(stack.journal_directory(0))?;
    let found = Vec::from_iter(journals.iter().map(|it| (it.is_in_use(), it.unsent()[0].1)));
    assert_eq!(found, [(true, 1_000), (false, 1), (false, 10)]);

    let (next, _) = stack.open(0, manual()).await?;
    assert_eq!(next.get(&key("k")).await?, 11);
    let has_journal = |slot| {
        stack
            .journal_directory(0)
            .join(slot)
            .join("journal")
            .exists()
    };
    assert_eq!(["slot-1", "slot-2"].map(has_journal), [true, false]);
    next.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [11]);
    alive.close().await?;
    assert_eq!(stack.stored(&[key("k")]).await?, [1_011]);
    assert_eq!(stack.files(0), [""; 0]);
    assert_eq!(stack.database().await?.writers().await?, []);
    Ok(())
}

#[tokio::test]
async fn when_the_folder_has_been_removed_close_hands_the_counts_back() -> Result<()> {
    for is_down in [true, false] {
        let stack = Stack::volatile(SYNCED);
        let deadline = Duration::from_secs(if is_down { 2 } else { 60 });
        let (store, remote) = stack.open(0, manual().deadline(deadline)).await?;
        store.record(&key("k"), 7).await?;
        fs::remove_dir_all(stack.journal_directory(0)).unwrap();
        remote.link().down = is_down;
        let closed = store.close().await;
        assert!(!stack.journal_directory(0).exists());
        assert_eq!(
            stack.stored(&[key("k")]).await?,
            [if is_down { 0 } else { 7 }]
        );
        if is_down {
            let error = closed.unwrap_err();
            assert_eq!(
                (error.kind(), error.unsent()),
                (ErrorKind::NotApplied, &[(key("k"), 7)][..])
            );
            assert_says(&error, &["has been removed"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_add_after_the_folder_was_removed_gets_a_new_journal_and_harms_no_other() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    stack.crash_after(0, manual(), async |store| {
        store.record(&key("k"), 1).await?;
        fs::remove_dir_all(stack.journal_directory(0)).unwrap();
        stack.crash_after(0, manual(), async |newcomer| {
            newcomer.record(&key("k"), 10).await
        })?;
        store.record(&key("k"), 100).await
    })?;
    assert_eq!(stack.drain(0, false).await?.applied, 2);
    assert_eq!(stack.stored(&[key("k")]).await?, [111]);
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
async fn what_we_create_is_private_and_a_rewrite_keeps_the_mode() -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let stack = Stack::volatile(WRITTEN);
    let config = || manual().journal_rewrite_bytes(1);
    let ((store, _), _second) = (
        stack.open(0, config()).await?,
        stack.open(0, config()).await?,
    );
    let path = |name| stack.journal_directory(0).join(name);
    let mode = |name| fs::metadata(path(name)).unwrap().mode() & 0o777;
    assert_eq!(["..", ".", "slot-1"].map(mode), [0o700; 3]);
    assert_eq!(
        ["journal", "lock", "reserve", "slot-1/journal"].map(mode),
        [0o600; 4]
    );

    let before = fs::File::open(path("journal")).unwrap();
    before
        .set_permissions(fs::Permissions::from_mode(0o640))
        .unwrap();
    while before.metadata().unwrap().nlink() > 0 {
        store.record(&key("k"), 1).await?;
    }
    assert_eq!(mode("journal"), 0o640);
    Ok(())
}

#[tokio::test]
async fn a_drain_counts_the_journals_in_use_and_refuses_a_foreign_folder() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let (store, _) = stack.open(0, manual()).await?;
    assert_eq!(stack.drain(0, false).await?.in_use, 1);
    store.close().await?;
    for name in ["lost+found", "slot-3", ".snapshots"] {
        fs::create_dir(stack.journal_directory(0).join(name)).unwrap();
    }
    assert_eq!(stack.drain(0, false).await?.in_use, 0);
    fs::write(stack.journal_directory(0).join("notes.txt"), "").unwrap();
    let error = stack.drain(0, false).await.unwrap_err();
    assert_says(&error, &["not a journal's folder"]);
    Ok(())
}

#[tokio::test]
async fn a_running_store_tells_of_a_damaged_journal_that_turns_up_beside_it() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let config = manual().heartbeat_interval(Duration::from_millis(10));
    let (store, _) = stack.open(0, config).await?;
    let arriving = stack.folder.path().join("arriving");
    fs::create_dir(&arriving).unwrap();
    fs::write(arriving.join("journal"), "my own diary").unwrap();
    fs::rename(arriving, stack.journal_directory(0).join("slot-1")).unwrap();
    eventually("it is withheld", async || {
        stats(&store).withheld_journals == 1
    })
    .await;
    store.close().await
}
