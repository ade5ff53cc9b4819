//! An application's open transaction holds rows on a real server.

use std::time::Duration;

use counter_core::{Batch, Counters, Key, Result};
use counter_memory::WriteBehindConfig;
use counter_sql::{SqlConfig, SqlStore};
use futures_util::future::{FutureExt, LocalBoxFuture};
use sqlx::{MySqlPool, PgPool};

use crate::stack::{
    Database, NEVER, NO_JOURNAL, PATIENCE, Stack, WRITTEN, assert_says, eventually, key, keys,
    manual, record_each, restless, stats,
};

/// Adds 100 to each key in a transaction, and gives the future that commits it.
pub async fn lock(stack: &Stack, keys: &[Key]) -> Result<LocalBoxFuture<'static, ()>> {
    let url = stack.url.as_ref().unwrap();
    let store = SqlStore::open(SqlConfig::new(url).table_prefix(&stack.prefix)).await?;
    let batch = keys.iter().fold(Batch::new(), |all, key| all.add(key, 100));
    macro_rules! hold {
        ($pool:ty) => {{
            let mut open = <$pool>::connect_lazy(url).unwrap().begin().await.unwrap();
            assert!(
                store
                    .apply_in(&mut open, batch)
                    .await?
                    .outcome()
                    .is_applied()
            );
            async move { open.commit().await.unwrap() }.boxed_local()
        }};
    }
    Ok(match url.starts_with("postgres") {
        true => hold!(PgPool),
        false => hold!(MySqlPool),
    })
}

async fn comes_to(database: &Counters, keys: &[Key], values: &[i64]) {
    let is_so = async || database.get_many(keys).await.unwrap() == values;
    eventually("the free keys are stored", is_so).await;
}

async fn reopen(stack: &Stack, config: &WriteBehindConfig) -> Result<Counters> {
    let opened = tokio::time::timeout(PATIENCE, stack.open(0, config.clone())).await;
    Ok(opened.expect("the dropped store keeps its journal")?.0)
}

async fn locked_rows_stop_no_other_key(database: Database) -> Result<()> {
    let (stack, keys) = (Stack::new(database, WRITTEN), keys(2_000));
    // A dropped store that waited out its deadline for the locks would keep the next from opening.
    let config = restless().chunk_keys(10_000).escrow("n", 8);
    let config = config.deadline(NEVER);
    let database = stack.database().await?;
    // One locked row is stored, and the other an insert that is not committed. The rest exist, as
    // InnoDB also locks the gap in front of a row.
    let stored = Vec::from_iter(keys.iter().filter(|it| **it != key(1_500)));
    for part in stored.chunks(1_000) {
        let zeros = part.iter().fold(Batch::new(), |all, key| all.set(key, 0));
        assert!(database.apply(zeros).await?.is_applied());
    }
    let commit = lock(&stack, &[key(7), key(1_500)]).await?;
    let mut expected = vec![0; keys.len()];
    for round in 1..=2 {
        // The second round's process recovers what the first left aside.
        let store = reopen(&stack, &config).await?;
        let pair = Batch::new().add(&key(7), 1).add(&key("tied"), 1);
        assert!(store.apply(pair).await?.is_applied());
        futures_util::future::try_join_all(keys.iter().map(|key| store.record(key, 1))).await?;
        assert!(store.add_capped(&key("capped"), 1, 9).await?.is_applied());
        expected.fill(round);
        (expected[7], expected[1_500]) = (0, 0);
        comes_to(&database, &keys, &expected).await;
        comes_to(&database, &[key("capped"), key("tied")], &[round, 0]).await;
        eventually("both locks are known", async || {
            stats(&store).locked_keys == 2
        })
        .await;
    }
    let store = reopen(&stack, &config).await?;
    eventually("a lock is found", async || stats(&store).locked_keys > 0).await;
    commit.await;
    store.close().await?;
    (expected[7], expected[1_500]) = (104, 102);
    assert_eq!(stack.stored(&keys).await?, expected);
    assert_eq!(stack.stored(&[key("capped"), key("tied")]).await?, [2, 2]);
    Ok(())
}

async fn a_thousand_locked_rows_stop_no_other_key(database: Database) -> Result<()> {
    let (stack, locked) = (Stack::new(database, NO_JOURNAL), keys(1_000));
    let (store, remote) = stack.open(0, restless().chunk_keys(10_000)).await?;
    let commit = lock(&stack, &locked).await?;
    record_each(&store, &locked).await?;
    store.record(&key("last"), 1).await?;
    comes_to(&stack.database().await?, &[key("last")], &[1]).await;
    eventually("every lock is known", async || {
        stats(&store).locked_keys == 1_000
    })
    .await;
    commit.await;
    store.close().await?;
    assert_eq!(stack.stored(&locked).await?, [101; 1_000]);
    let chunks = remote.link().chunks.len();
    assert!(
        chunks < 16,
        "{chunks} chunks: the keys went a few at a time"
    );
    Ok(())
}

async fn a_failed_close_names_the_locked_key(database: Database) -> Result<()> {
    let stack = Stack::new(database, NO_JOURNAL);
    let (store, _) = stack
        .open(0, manual().deadline(Duration::from_secs(10)))
        .await?;
    let commit = lock(&stack, &[key(1)]).await?;
    record_each(&store, &keys(3)).await?;
    let error = store.close().await.unwrap_err();
    assert_says(&error, &["n \"1\" locked"]);
    assert_eq!(error.unsent(), [(key(1), 1)]);
    commit.await;
    assert_eq!(stack.stored(&keys(3)).await?, [1, 100, 1]);
    Ok(())
}

macro_rules! on {
    (@ $name:ident, $database:ident, $reason:literal, $($test:ident)+) => {
        mod $name {
            $(
                #[tokio::test(flavor = "multi_thread")]
                #[ignore = $reason]
                async fn $test() -> counter_core::Result<()> {
                    super::$test(super::Database::$database).await
                }
            )+
        }
    };
    ($($test:ident),+) => {
        crate::locked_rows::on!(@ postgres, Postgres, "needs PostgreSQL", $($test)+);
        crate::locked_rows::on!(@ mysql, Mysql, "needs MariaDB or MySQL", $($test)+);
    };
}
pub(crate) use on;

on!(
    locked_rows_stop_no_other_key,
    a_thousand_locked_rows_stop_no_other_key,
    a_failed_close_names_the_locked_key
);
