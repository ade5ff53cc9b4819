//! Stores that end without `close`. A program of its own is this one, running the same test with
//! [`CHILD`] set, as safe code cannot change its own environment.

use std::{
    env,
    path::Path,
    process::{Command, Output},
};

use counter_core::{Counters, Durability, Result};
use counter_memory::{JournalMode, VolatileStore, WriteBehindConfig};

use crate::stack::{
    Database, NEVER, NO_JOURNAL, SYNCED, Stack, eventually, key, keys, manual, on_every_stack,
    open, open_sql, record_each,
};

/// What to do, the URL and the table prefix, one a line.
const CHILD: &str = "COUNTER_TEST_DROPPING_CHILD";

on_every_stack!(dropping_the_last_handle_flushes_and_leaves_the_backing_store_open);

async fn dropping_the_last_handle_flushes_and_leaves_the_backing_store_open(
    stack: Stack,
) -> Result<()> {
    let database = stack.database().await?;
    let store = open(
        database.clone(),
        stack.with_journal(0, manual().escrow("n", 8)),
    )
    .await?;
    store.record(&key(0), 5).await?;
    assert!(store.add_capped(&key(1), 1, 100).await?.is_applied());
    drop(store);
    eventually("the writer closes", async || {
        database.writers().await.unwrap().is_empty()
    })
    .await;
    assert_eq!(database.get_many(&keys(2)).await?, [5, 1]);
    Ok(())
}

#[tokio::test]
async fn a_store_opened_right_after_a_drop_has_the_adds() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, SYNCED);
    for round in 1..=6 {
        let (store, remote) = stack.open(0, manual()).await?;
        assert_eq!(store.add(&key("k"), 1).await?, round);
        remote.link().down = round % 2 == 0;
    }
    Ok(())
}

fn run_program(stack: &Stack, state: &Path, orders: &str) -> Output {
    let orders = format!(
        "{orders}\n{}\n{}",
        stack.url.as_ref().unwrap(),
        stack.prefix
    );
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        "--nocapture",
        "dropping::by_default_returning_from_main_loses_nothing",
    ]);
    command
        .env(CHILD, orders)
        .env("XDG_STATE_HOME", state)
        .output()
        .unwrap()
}

/// Its runtime has one thread and ends with it, so a flush that the drop starts never runs.
async fn be_the_program(orders: &str) -> Result<()> {
    let [what, url, prefix] = Vec::from_iter(orders.lines())[..] else {
        panic!("bad orders: {orders}");
    };
    let config = WriteBehindConfig::new().flush_interval(NEVER);
    let (backing, config, durability) = match what {
        "volatile" => (
            Counters::new(VolatileStore::new()),
            config,
            Durability::Volatile,
        ),
        "none" => (
            open_sql(url, prefix).await?,
            config.journal_mode(JournalMode::None),
            Durability::Flushed,
        ),
        _ => (open_sql(url, prefix).await?, config, Durability::Durable),
    };
    let store = open(backing, config).await?;
    assert_eq!(store.guarantee().durability(), durability);
    match what {
        "close" => store.close().await,
        _ => record_each(&store, &keys(100)).await,
    }
}

#[tokio::test]
async fn by_default_returning_from_main_loses_nothing() -> Result<()> {
    if let Ok(orders) = env::var(CHILD) {
        return be_the_program(&orders).await;
    }
    let stack = Stack::new(Database::Sqlite, NO_JOURNAL);
    let state = stack.folder.path().join("state");
    assert!(run_program(&stack, &state, "add").status.success());
    let id = stack.database().await?.store().records()?.store_id()?;
    assert!(state.join(format!("counter-store/{id}/journal")).exists());
    assert!(run_program(&stack, &state, "close").status.success());
    assert_eq!(stack.stored(&keys(100)).await?, [1; 100]);
    assert_eq!(state.read_dir().unwrap().count(), 0);
    Ok(())
}

#[test]
fn with_no_folder_opening_names_the_choices_and_none_reports_its_loss() {
    let stack = Stack::new(Database::Sqlite, NO_JOURNAL);
    let state = stack.folder.path().join("a file");
    std::fs::write(&state, "").unwrap();
    for (orders, succeeds, words) in [
        ("add", false, "COUNTER_JOURNAL or --journal"),
        ("add", false, "set to none"),
        ("none", true, "counts of 100 keys are lost"),
        ("volatile", true, ""),
    ] {
        let output = run_program(&stack, &state, orders);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() == succeeds && stderr.contains(words),
            "{orders}: {stderr}"
        );
    }
}

/// The first slot is the folder itself, and the others are inside it.
#[tokio::test]
async fn an_opening_waits_for_a_dropped_store_in_any_slot() -> Result<()> {
    let (stack, mut others) = (Stack::volatile(SYNCED), Vec::new());
    for round in 1..=2 {
        let (store, remote) = stack.open(0, manual()).await?;
        store.record(&key("k"), 1).await?;
        remote.link().down = true;
        drop(store);
        let (next, _) = stack.open(0, manual()).await?;
        assert_eq!(next.get(&key("k")).await?, round);
        others.push(next);
    }
    Ok(())
}
