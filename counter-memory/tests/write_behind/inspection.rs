//! A journal's folder, read from outside.

use std::{fs, time::Duration};

use counter_core::{ErrorKind, Result, StoreId, settle::Chunk};
use counter_memory::JournalContents;

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{
        NO_JOURNAL, SYNCED, Stack, WRITTEN, assert_says, eventually, key, keys, manual, record_each,
    },
};

#[tokio::test]
async fn a_journal_in_use_shows_what_is_unsent_and_what_is_in_doubt() -> Result<()> {
    let stack = Stack::volatile(SYNCED);
    let config = manual().heartbeat_interval(Duration::from_millis(10));
    let (store, remote) = stack.open(0, config.flush_keys(3)).await?;
    let read_all = || JournalContents::read_all(stack.journal_directory(0)).unwrap();
    let read = || read_all().remove(0);
    store.record(&key("stored"), 1).await?;
    assert_eq!(read().unsent(), [(key("stored"), 1)]);
    store.flush().await?;
    eventually("the journal knows", async || read().in_doubt().is_empty()).await;

    remote.link().fates = [Fate::ReplyLostForGood].into();
    record_each(&store, &keys(3)).await?;
    eventually("the reply is lost", async || remote.link().down).await;
    store.record(&key(0), 5).await?;
    let contents = read();
    assert_eq!(contents.in_doubt(), [0, 1, 2].map(|id| (key(id), 1)));
    assert_eq!(contents.unsent(), [(key(0), 5)]);
    assert!(contents.is_in_use());
    let database = stack.database().await?;
    assert_eq!(contents.store_id(), database.store().records()?.store_id()?);
    assert_eq!(contents.writer(), database.writers().await?[0].id());

    remote.link().down = false;
    store.close().await?;
    assert_eq!(read_all(), []);
    Ok(())
}

#[tokio::test]
async fn a_journal_tells_its_mode() -> Result<()> {
    for mode in [WRITTEN, SYNCED] {
        let stack = Stack::volatile(mode);
        let (store, _) = stack.open(0, manual()).await?;
        let journals = JournalContents::read_all(stack.journal_directory(0))?;
        assert_eq!(Some(journals[0].mode()), mode);
        store.close().await?;
    }
    Ok(())
}

#[test]
fn other_folders_are_refused_and_nothing_is_changed() {
    let folder = tempfile::TempDir::new().unwrap();
    let (path, journal) = (folder.path(), folder.path().join("journal"));
    fs::write(path.join("notes"), "mine").unwrap();
    for wrong in [path, &path.join("absent")] {
        let error = JournalContents::read_all(wrong).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_says(&error, &["not a journal's folder", wrong.to_str().unwrap()]);
    }
    fs::write(&journal, "my own diary").unwrap();
    assert_says(
        &JournalContents::read_all(path).unwrap_err(),
        &["not a journal"],
    );

    let fixture = include_bytes!("format-1.journal");
    fs::write(&journal, fixture).unwrap();
    let contents = JournalContents::read_all(path).unwrap().remove(0);
    assert_eq!(
        (contents.bytes(), contents.torn_bytes()),
        (fixture.len() as u64, 5)
    );
    assert!(!contents.is_in_use());
    assert_eq!(fs::read(journal).unwrap(), fixture);
    assert_eq!(fs::read_dir(path).unwrap().count(), 2);
}

/// The file was written from the specification, not by the store. Writer 1 has a confirmed chunk 1,
/// a chunk 2, a batch that was set aside, and a later add.
#[tokio::test]
async fn a_journal_of_format_2_reads_and_opens() -> Result<()> {
    let (stack, fixture) = (
        Stack::volatile(NO_JOURNAL),
        include_bytes!("format-2.journal"),
    );
    fs::write(stack.folder.path().join("journal"), fixture).unwrap();
    let contents = JournalContents::read_all(stack.folder.path())?.remove(0);
    assert_eq!(contents.in_doubt(), [(key("c"), 7)]);
    assert_eq!(contents.unsent(), [(key("a"), 3), (key("b"), -3)]);

    let remote = Remote::to(stack.database().await?);
    remote.link().store_id = Some(StoreId::new(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef));
    let database = stack.database().await?;
    let writers = database.store().writers()?;
    let stored = Chunk::new(
        writers.open_writer().await?,
        1,
        vec![(key("a"), 5)],
        Vec::new(),
    )?;
    writers.settle(&stored).await?;
    MemoryFile::holding(fixture.into())
        .open(&remote, manual())
        .await?
        .close()
        .await?;
    assert_eq!(stack.stored(&["a", "b", "c"].map(key)).await?, [8, -3, 7]);
    Ok(())
}
