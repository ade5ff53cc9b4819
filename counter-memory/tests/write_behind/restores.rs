//! Backups that are restored, copies of a database, and copies of a journal.

use std::{fs, time::Duration};

use counter_core::{Counters, Result, Retirement, settle::Chunk};
use counter_sql::{SqlConfig, SqlStore};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};

use crate::stack::{
    Database, SYNCED, Stack, assert_says, eventually, key, keys, manual, record_each, stats,
};

macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {
        crate::stack::on_every_stack!(@ [] sqlite, Sqlite, SYNCED, $($test)+);
        crate::stack::on_every_stack!(@ [#[ignore = "needs PostgreSQL"]] postgres, Postgres, SYNCED, $($test)+);
        crate::stack::on_every_stack!(@ [#[ignore = "needs MariaDB or MySQL"]] mysql, Mysql, SYNCED, $($test)+);
    };
}

on_every_database!(
    live_writers_go_on_after_a_restore,
    journals_go_on_after_a_restore,
    a_staging_copy_leaves_productions_journal_alone,
    a_retired_writers_journal_and_its_copy_apply_once,
    a_set_since_the_retirement_needs_the_operators_word,
    a_removal_since_the_retirement_needs_the_word_after_its_row_has_gone,
    a_set_since_a_restore_needs_the_word_for_a_writer_that_it_forgot,
    a_live_writer_tells_of_a_set_since_its_retirement,
    a_writer_that_closes_just_after_a_restore_tells_what_was_lost,
    closed_writers_are_forgotten_and_older_journals_need_the_word,
);

async fn execute(stack: &Stack, script: String) {
    let (url, script) = (
        stack.url.as_ref().unwrap(),
        sqlx::raw_sql(AssertSqlSafe(script)),
    );
    macro_rules! on {
        ($connection:ty) => {
            drop(
                script
                    .execute(&mut <$connection>::connect(url).await.unwrap())
                    .await
                    .unwrap(),
            )
        };
    }
    match url.split(':').next() {
        Some("sqlite") => on!(SqliteConnection),
        Some("postgres") => on!(PgConnection),
        _ => on!(MySqlConnection),
    }
}

/// Makes the tables of one store hold what those of another in the same database hold.
async fn copy_tables(from: &Stack, to: &Stack) {
    let is_postgres = to.url.as_ref().unwrap().starts_with("postgres");
    let overriding = if is_postgres {
        "OVERRIDING SYSTEM VALUE"
    } else {
        ""
    };
    let (source, target) = (&from.prefix, &to.prefix);
    let copy = |table| {
        format!(
            "DELETE FROM {target}{table}; INSERT INTO {target}{table} {overriding} SELECT * FROM {source}{table};"
        )
    };
    // The heartbeats of live writers lock their rows first, so this must too.
    execute(
        to,
        format!(
            "BEGIN; {} COMMIT",
            ["writers", "values", "holds", "meta"].map(copy).concat()
        ),
    )
    .await;
}

/// A store with the same id and contents, at another place.
async fn backup(stack: &Stack) -> Result<Stack> {
    let mut copy = Stack::volatile(SYNCED);
    copy.url.clone_from(&stack.url);
    for store in [stack, &copy] {
        store.database().await?.close().await?;
    }
    copy_tables(stack, &copy).await;
    Ok(copy)
}

fn journal(stack: &Stack, process: usize) -> Vec<u8> {
    fs::read(stack.journal_directory(process).join("journal")).unwrap()
}

fn put_journal(stack: &Stack, process: usize, bytes: &[u8]) {
    fs::create_dir_all(stack.journal_directory(process)).unwrap();
    fs::write(stack.journal_directory(process).join("journal"), bytes).unwrap();
}

async fn flush(store: &Counters, delta: i64) -> Result<()> {
    store.record(&key("k"), delta).await?;
    store.flush().await
}

async fn value(stack: &Stack) -> Result<i64> {
    Ok(stack.stored(&[key("k")]).await?[0])
}

/// Leaves 100 in the journal of process 0, and retires its writer.
async fn die_and_be_retired(stack: &Stack) -> Result<Counters> {
    stack.crash_after(0, manual(), async |store| {
        store.record(&key("k"), 100).await
    })?;
    let database = stack.database().await?;
    let writer = database.writers().await?[0].id();
    database.retire_writer(writer, Retirement::Charge).await?;
    Ok(database)
}

/// Neither opening nor draining applies or changes the journal.
async fn assert_withheld(stack: &Stack, process: usize, why: &str) -> Result<()> {
    let (bytes, before) = (journal(stack, process), value(stack).await?);
    let (store, _) = stack.open(process, manual()).await?;
    assert_eq!(stats(&store).withheld_journals, 1);
    assert_says(&stats(&store).last_error.unwrap(), &[why, "drain --anyway"]);
    store.close().await?;
    assert_says(&stack.drain(process, false).await?.withheld[0], &[why]);
    assert_eq!(
        (journal(stack, process), value(stack).await?),
        (bytes, before)
    );
    Ok(())
}

/// The backup has an earlier mark of one writer, and lacks the other. A counter of ids would have
/// gone back too, and given the newcomer the id of that one.
async fn live_writers_go_on_after_a_restore(stack: Stack) -> Result<()> {
    let (behind, _) = stack.open(0, manual()).await?;
    flush(&behind, 1).await?;
    let backup = backup(&stack).await?;
    let (unknown, _) = stack.open(1, manual()).await?;
    for store in [&behind, &unknown, &unknown] {
        flush(store, 10_000).await?;
    }
    behind.record(&key("k"), 10).await?;
    copy_tables(&backup, &stack).await;
    let (newcomer, _) = stack.open(2, manual()).await?;
    flush(&newcomer, 100).await?;
    flush(&unknown, 1_000).await?;
    behind.flush().await?;
    assert_eq!(value(&stack).await?, 1_111);
    for (store, lost, words) in [
        (&behind, 1, "lost flushes 2 to 2"),
        (&unknown, 2, "lost flushes 1 to 2"),
    ] {
        assert_eq!(stats(store).lost_flushes, lost);
        assert_says(&stats(store).last_error.unwrap(), &[words]);
    }
    let database = stack.database().await?;
    let ids = Vec::from_iter(database.writers().await?.iter().map(|it| it.id().get()));
    assert!(
        ids.len() == 3 && ids.iter().all(|id| (1 << 32..1 << 53).contains(id)),
        "{ids:?}"
    );
    for store in [behind, unknown, newcomer] {
        store.close().await?;
    }
    assert_eq!(database.writers().await?, []);
    Ok(())
}

async fn journals_go_on_after_a_restore(stack: Stack) -> Result<()> {
    let before_the_writer = backup(&stack).await?;
    let mut between_flushes = None;
    stack.crash_after(0, manual(), async |store| {
        flush(store, 1).await?;
        between_flushes = Some(backup(&stack).await?);
        flush(store, 10_000).await?;
        let is_noted = async || {
            let journals = counter_memory::JournalContents::read_all(stack.journal_directory(0));
            journals.unwrap()[0].in_doubt().is_empty()
        };
        eventually("the journal notes the confirmation", is_noted).await;
        store.record(&key("k"), 100).await
    })?;
    let bytes = journal(&stack, 0);
    for (backup, total, lost) in [
        (between_flushes.unwrap(), 101, 1),
        (before_the_writer, 100, 2),
    ] {
        copy_tables(&backup, &stack).await;
        (0..2).for_each(|process| put_journal(&stack, process, &bytes));
        let (store, _) = stack.open(0, manual()).await?;
        assert_eq!(stats(&store).lost_flushes, lost);
        store.close().await?;
        assert_says(
            &stack.drain(1, false).await.unwrap_err(),
            &["a copy", "has been applied"],
        );
        assert_eq!(value(&stack).await?, total);
        assert_eq!(stack.database().await?.writers().await?, []);
    }
    Ok(())
}

async fn a_staging_copy_leaves_productions_journal_alone(production: Stack) -> Result<()> {
    production.crash_after(0, manual(), async |store| {
        store.record(&key("k"), 100).await
    })?;
    let staging = backup(&production).await?;
    put_journal(&staging, 0, &journal(&production, 0));
    assert_withheld(&staging, 0, "was written for").await?;
    assert_eq!(production.drain(0, false).await?.applied, 1);
    assert_eq!(
        (value(&production).await?, value(&staging).await?),
        (100, 0)
    );
    // The same steps follow a move of the database.
    assert_eq!(staging.drain(0, true).await?.applied, 1);
    assert_eq!(value(&staging).await?, 100);
    Ok(())
}

async fn a_retired_writers_journal_and_its_copy_apply_once(stack: Stack) -> Result<()> {
    stack.database().await?.set(&key("k"), 0).await?;
    let database = die_and_be_retired(&stack).await?;
    database.add(&key("k"), 1).await?;
    let bytes = journal(&stack, 0);
    put_journal(&stack, 1, &bytes);
    assert_eq!(stack.drain(1, false).await?.applied, 1);
    for anyway in [false, true] {
        assert_says(
            &stack.drain(0, anyway).await.unwrap_err(),
            &["a copy", "has been applied"],
        );
    }
    assert_eq!((value(&stack).await?, journal(&stack, 0)), (101, bytes));
    Ok(())
}

async fn a_set_since_the_retirement_needs_the_operators_word(stack: Stack) -> Result<()> {
    let database = die_and_be_retired(&stack).await?;
    database.set(&key("k"), 1_000).await?;
    assert_withheld(&stack, 0, "has been set or recounted since").await?;
    assert_eq!(stack.drain(0, true).await?.applied, 1);
    assert_eq!(value(&stack).await?, 1_100);
    Ok(())
}

async fn a_removal_since_the_retirement_needs_the_word_after_its_row_has_gone(
    stack: Stack,
) -> Result<()> {
    stack.database().await?.add(&key("k"), 1).await?;
    let database = die_and_be_retired(&stack).await?;
    database.remove(&key("k")).await?;
    let is_swept = async || database.maintain().await.unwrap().tombstones == 1;
    eventually("the row is swept", is_swept).await;
    assert_withheld(&stack, 0, "may have been removed").await
}

async fn a_set_since_a_restore_needs_the_word_for_a_writer_that_it_forgot(
    stack: Stack,
) -> Result<()> {
    let backup = backup(&stack).await?;
    stack.crash_after(0, manual(), async |store| {
        store.record(&key("k"), 100).await
    })?;
    copy_tables(&backup, &stack).await;
    stack.database().await?.set(&key("k"), 100).await?;
    assert_withheld(&stack, 0, "has been set or recounted since").await
}

async fn a_live_writer_tells_of_a_set_since_its_retirement(stack: Stack) -> Result<()> {
    let ((store, remote), database) = (stack.open(0, manual()).await?, stack.database().await?);
    store.record(&key("k"), 100).await?;
    remote.link().down = true;
    database
        .retire_writer(database.writers().await?[0].id(), Retirement::Charge)
        .await?;
    database.set(&key("k"), 100).await?;
    remote.link().down = false;
    store.flush().await?;
    assert_says(
        &stats(&store).last_error.unwrap(),
        &["\"k\"", "recount again"],
    );
    store.close().await
}

async fn a_writer_that_closes_just_after_a_restore_tells_what_was_lost(stack: Stack) -> Result<()> {
    let backup = backup(&stack).await?;
    let (store, _) = stack
        .open(0, manual().heartbeat_interval(Duration::from_secs(3_600)))
        .await?;
    flush(&store, 100).await?;
    copy_tables(&backup, &stack).await;
    store.close().await?;
    assert_eq!(stats(&store).lost_flushes, 1);
    Ok(())
}

async fn closed_writers_are_forgotten_and_older_journals_need_the_word(stack: Stack) -> Result<()> {
    stack.crash_after(0, manual(), async |store| {
        store.record(&key("k"), 100).await
    })?;
    put_journal(&stack, 1, &journal(&stack, 0));
    let config = SqlConfig::new(stack.url.as_ref().unwrap()).table_prefix(&stack.prefix);
    let keeper =
        Counters::new(SqlStore::open(config.token_retention(Duration::from_secs(1))).await?);
    let closed = Chunk::new(keeper.writers().await?[0].id(), 0, Vec::new(), Vec::new())?;
    stack.drain(0, false).await?;
    let (alive, _) = stack.open(2, manual()).await?;
    stack.database().await?.maintain().await?;
    assert_eq!(keeper.store().writers()?.settle(&closed).await?.mark(), 1);
    let is_forgotten = async || {
        keeper.maintain().await.unwrap();
        keeper
            .store()
            .writers()
            .unwrap()
            .settle(&closed)
            .await
            .unwrap()
            .mark()
            == 0
    };
    eventually("the closed writer is forgotten", is_forgotten).await;
    assert_eq!(keeper.writers().await?.len(), 1);
    assert_withheld(&stack, 1, "may have been applied").await?;

    // A journal from after the watermark can only have lost its writer to a restore.
    let backup = backup(&stack).await?;
    stack.crash_after(3, manual(), async |store| store.record(&key("k"), 1).await)?;
    copy_tables(&backup, &stack).await;
    assert_eq!(stack.drain(3, false).await?.applied, 1);
    assert_eq!(value(&stack).await?, 101);
    alive.close().await
}

/// Each has cut its own first chunk, so the number alone would let the second skip or repeat adds.
#[tokio::test]
async fn a_journal_and_a_copy_that_cut_other_chunks_apply_once() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, SYNCED);
    let (store, remote) = stack
        .open(0, manual().chunk_keys(1).deadline(Duration::from_secs(2)))
        .await?;
    record_each(&store, &keys(2)).await?;
    put_journal(&stack, 1, &journal(&stack, 0));
    remote.link().down = true;
    assert!(store.close().await.is_err());
    stack.drain(1, false).await?;
    assert_says(
        &stack.drain(0, false).await.unwrap_err(),
        &["a copy", "has been applied"],
    );
    assert_eq!(stack.stored(&keys(2)).await?, [1, 1]);
    Ok(())
}
