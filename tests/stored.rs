//! Tables of format 1 open, whole. The fixtures never change: a new format gets new ones.

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_core::settle::Chunk;
use counter_store::{Batch, Config, Key, Reason, Result, Retirement, WriterId};
use sqlx::{AssertSqlSafe, Connection};

/// Makes the tables and their rows on a connection of this type, and returns their prefix.
macro_rules! restore {
    ($connection:ty, $url:expr, $schema:literal) => {{
        let script = concat!(
            include_str!($schema),
            include_str!("fixtures/format-1.rows.sql")
        );
        let prefix = unique_prefix();
        let script = sqlx::raw_sql(AssertSqlSafe(script.replace("counter_", &prefix)));
        let mut connection = <$connection>::connect($url).await.unwrap();
        script.execute(&mut connection).await.unwrap();
        prefix
    }};
}

async fn assert_opens(url: &str, prefix: &str) -> Result<()> {
    let counters = Config::new(url).table_prefix(prefix).open().await?;
    let (a, removed) = (Key::new("views", "a")?, Key::new("views", "removed")?);
    let dated = Key::from_parts("浏览", "2026-12-25", "post:42")?;
    assert_eq!(
        counters.read(&Key::new("views", "new")?).await?.version(),
        7
    );
    let tombstone = counters.read(&removed).await?;
    assert_eq!((tombstone.exists(), tombstone.version()), (false, 12));

    assert!(!counters.join(&dated, "ann").await?.is_applied());
    assert_eq!(counters.join(&dated, "forgotten").await?.value(), 2);
    let again = Batch::new().add_capped(&a, 5, 10).token("order-1");
    let again = counters.apply(again).await?;
    assert!(again.is_replay() && again.value() == 5);
    let refusal = counters.add_capped(&a, 3, 10).await?.reason();
    assert_eq!(refusal, Some(Reason::HeldElsewhere));

    let writer = WriterId::new(1);
    let resend = Chunk::new(writer, 4, vec![(a.clone(), 100)], Vec::new())?;
    assert_eq!(counters.store().writers()?.settle(&resend).await?.mark(), 4);
    counters.retire_writer(writer, Retirement::Charge).await?;
    assert_eq!(counters.get(&a).await?, 8);
    counters.close().await
}

#[tokio::test]
async fn sqlite_tables_of_format_1_open() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/old.db?mode=rwc", folder.path().display());
    let prefix = restore!(sqlx::SqliteConnection, &url, "fixtures/format-1.sqlite.sql");
    assert_opens(&url, &prefix).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_tables_of_format_1_open() -> Result<()> {
    let url = shared_url(Kind::Postgres);
    let prefix = restore!(sqlx::PgConnection, &url, "fixtures/format-1.postgres.sql");
    assert_opens(&url, &prefix).await
}

#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn mysql_tables_of_format_1_open() -> Result<()> {
    let url = shared_url(Kind::Mysql);
    let prefix = restore!(sqlx::MySqlConnection, &url, "fixtures/format-1.mysql.sql");
    assert_opens(&url, &prefix).await
}
