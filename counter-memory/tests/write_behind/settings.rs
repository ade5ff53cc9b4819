//! What `open` accepts, and what it then declares.

use std::time::Duration;

use counter_core::{Counters, Durability, ErrorKind, Result};
use counter_memory::{JournalMode, VolatileStore, WriteBehindConfig};

use crate::stack::{NO_JOURNAL, SYNCED, Stack, WRITTEN, assert_says, manual, open};

#[tokio::test]
async fn a_bad_setting_is_named() {
    let new = WriteBehindConfig::new;
    for (config, name) in [
        (new().flush_interval(Duration::ZERO), "flush_interval"),
        (new().refresh_interval(Duration::MAX), "refresh_interval"),
        (new().chunk_pause(Duration::MAX), "chunk_pause"),
        (new().deadline(Duration::ZERO), "deadline"),
        (new().flush_keys(0), "flush_keys"),
        (new().chunk_keys(0), "chunk_keys"),
        (new().chunk_keys(40_001), "chunk_keys"),
        (new().max_pending_bytes(0), "max_pending_bytes"),
        (
            new().heartbeat_interval(Duration::ZERO),
            "heartbeat_interval",
        ),
        (new().max_pending_keys(0), "max_pending_keys"),
        (
            new().journal("j").journal_mode(JournalMode::None),
            "journal_mode is none",
        ),
        (new().journal(""), "empty"),
    ] {
        let error = open(Counters::new(VolatileStore::new()), config)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_says(&error, &[name]);
    }
}

#[tokio::test]
async fn write_behind_does_not_stack() -> Result<()> {
    let (lower, _) = Stack::volatile(NO_JOURNAL).open(0, manual()).await?;
    let error = open(lower, manual()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    Ok(())
}

#[tokio::test]
async fn the_declared_durability_follows_the_journal_and_the_database() -> Result<()> {
    for (journal, durability) in [
        (NO_JOURNAL, Durability::Flushed),
        (WRITTEN, Durability::Written),
        (SYNCED, Durability::Durable),
    ] {
        let stack = Stack::volatile(journal);
        let (store, _) = stack.open(0, manual()).await?;
        assert_eq!(store.guarantee().durability(), durability);
        let volatile = Counters::new(VolatileStore::new());
        let store = open(volatile, stack.with_journal(1, manual())).await?;
        assert_eq!(store.guarantee().durability(), Durability::Volatile);
    }
    Ok(())
}

#[tokio::test]
async fn a_synced_journal_declares_no_more_than_an_unsynced_database() -> Result<()> {
    for (journal, durability) in [
        (NO_JOURNAL, Durability::Flushed),
        (WRITTEN, Durability::Written),
        (SYNCED, Durability::Unsynced),
    ] {
        let stack = Stack::volatile(journal);
        let (store, remote) = stack.open(0, manual()).await?;
        remote.link().durability = Some(Durability::Unsynced);
        assert_eq!(store.guarantee().durability(), durability);
    }
    Ok(())
}
