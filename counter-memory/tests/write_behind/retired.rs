//! What a writer reads between its retirement and the flush that tells it so.

use std::time::Duration;

use counter_core::{Counters, Result, Retirement};
use counter_memory::JournalMode;

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{NO_JOURNAL, Stack, key, manual},
};

async fn charge_the_writer(database: &Counters) -> Result<()> {
    let writer = database.writers().await?[0].id();
    let holds = database.retire_writer(writer, Retirement::Charge).await?;
    assert!(!holds.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn charged_spends_show_once_after_a_resend() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().escrow("n", 8)).await?;
    let (database, shown) = (stack.database().await?, key("k"));
    assert!(store.add_capped(&shown, 2, 1_000).await?.is_applied());
    remote.link().fates = [Fate::ReplyLostForGood].into();
    assert!(store.flush().await.is_err());
    // Too little to renew the hold, which would send the next chunk at once.
    assert!(store.add_capped(&shown, 1, 1_000).await?.is_applied());
    charge_the_writer(&database).await?;
    remote.link().down = false;
    tokio::time::sleep(Duration::from_secs(30)).await;
    assert_eq!(store.get(&shown).await?, database.get(&shown).await?);
    store.close().await
}

#[tokio::test(start_paused = true)]
async fn charged_spends_show_once_during_recovery() -> Result<()> {
    let database = Stack::volatile(NO_JOURNAL).database().await?;
    let config = manual().escrow("n", 8).chunk_keys(1);
    let config = config.journal_mode(JournalMode::Synced);
    let (file, remote) = (MemoryFile::default(), Remote::to(database.clone()));
    let store = file.open(&remote, config.clone()).await?;
    // The second key's chunk is not yet sent when it is read.
    let (first, second) = (key("a"), key("b"));
    for key in [&first, &second] {
        assert!(store.add_capped(key, 1, 1).await?.is_applied());
    }
    let left = MemoryFile::holding(file.bytes());
    charge_the_writer(&database).await?;

    let remote = Remote::to(database.clone());
    let recovered = left.open(&remote, config).await?;
    remote.link().fates = [Fate::Refused; 3].into();
    assert_eq!(recovered.get(&second).await?, 1);
    recovered.flush().await?;
    assert_eq!(database.get(&second).await?, 1);
    recovered.close().await
}
