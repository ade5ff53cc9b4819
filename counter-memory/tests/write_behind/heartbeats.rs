//! A writer tells the store where it runs, and that it is alive.

use std::time::Duration;

use counter_core::{Liveness, Result, Retirement};

use crate::stack::{Stack, eventually, key, manual, on_every_stack};

on_every_stack!(an_idle_writer_is_told_from_a_dead_one);

async fn an_idle_writer_is_told_from_a_dead_one(stack: Stack) -> Result<()> {
    let interval = Duration::from_millis(50);
    let (store, remote) = stack.open(0, manual().heartbeat_interval(interval)).await?;
    let database = stack.database().await?;
    let writer = async || database.writers().await.unwrap().pop().unwrap();
    let origin = writer().await.origin().cloned().expect("told at opening");
    let folder = stack.journal.map(|_| stack.journal_directory(0));
    assert_eq!(origin.journal(), folder.as_ref().and_then(|it| it.to_str()));
    assert_eq!(
        (origin.process(), origin.heartbeat()),
        (std::process::id(), interval)
    );
    assert!(!origin.host().is_empty());

    for (down, liveness) in [(true, Liveness::Dead), (false, Liveness::Alive)] {
        remote.link().down = down;
        eventually("its state shows", async || {
            writer().await.liveness() == liveness
        })
        .await;
    }
    assert!(remote.link().chunks.is_empty());

    database
        .retire_writer(writer().await.id(), Retirement::Release)
        .await?;
    store.record(&key("k"), 1).await?;
    store.flush().await?;
    eventually("its new id has it too", async || {
        writer().await.origin() == Some(&origin)
    })
    .await;
    store.close().await
}
