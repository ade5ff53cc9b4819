//! The counter that a good engineer writes with sqlx: prepared statements on a pool of 10, no ping
//! on acquire, and the durability that our store has.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use counter_check::servers::unique_prefix;
use sqlx::{
    AssertSqlSafe, MySqlPool, PgPool, SqlitePool,
    pool::PoolOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use crate::bench::Database;

const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
    Mariadb(MySqlPool),
}

/// Runs the same code on whichever pool it is.
#[macro_export]
macro_rules! on_pool {
    ($any:expr, $pool:ident => $body:expr) => {
        match $any {
            $crate::hand_written::Pool::Sqlite($pool) => $body,
            $crate::hand_written::Pool::Postgres($pool) => $body,
            $crate::hand_written::Pool::Mariadb($pool) => $body,
        }
    };
}

impl Pool {
    pub async fn connect(database: Database, url: &str) -> Result<Self> {
        Self::of_size(10, database, url).await
    }

    pub async fn of_size(size: u32, database: Database, url: &str) -> Result<Self> {
        fn options<DB: sqlx::Database>(size: u32) -> PoolOptions<DB> {
            let options = PoolOptions::new().max_connections(size);
            options.test_before_acquire(false).acquire_timeout(PATIENCE)
        }
        Ok(match database {
            Database::Sqlite => {
                let file = (url.parse::<SqliteConnectOptions>()?)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .busy_timeout(PATIENCE);
                Self::Sqlite(options(size).connect_with(file).await?)
            }
            Database::Postgres => Self::Postgres(options(size).connect(url).await?),
            Database::Mariadb => Self::Mariadb(options(size).connect(url).await?),
        })
    }

    pub async fn execute(&self, sql: String) -> Result<()> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        Ok(on_pool!(self, pool => sql.execute(pool).await.map(drop))?)
    }

    pub async fn number(&self, sql: String) -> Result<i64> {
        let sql = AssertSqlSafe(sql);
        Ok(on_pool!(self, pool => sqlx::query_scalar(sql).fetch_one(pool).await?))
    }

    /// The sum of a table's column `value`.
    pub async fn sum_of_values(&self, table: &str) -> Result<i64> {
        let integer = match self {
            Self::Mariadb(_) => "SIGNED",
            _ => "BIGINT",
        };
        let sum = format!("CAST(COALESCE(SUM(value), 0) AS {integer})");
        self.number(format!("SELECT {sum} FROM {table}")).await
    }

    /// The text of the parameter at this position, from 1.
    pub fn parameter(&self, position: usize) -> String {
        match self {
            Self::Postgres(_) => format!("${position}"),
            _ => "?".to_owned(),
        }
    }
}

/// A table `(id, value)` of its own.
#[derive(Clone)]
pub struct HandWritten {
    pub pool: Pool,
    pub table: Arc<str>,
    /// What follows the values in an upsert that adds.
    pub on_conflict: Arc<str>,
    /// Takes an id and a delta, and returns the new value.
    pub add: Arc<str>,
    get: Arc<str>,
}

impl HandWritten {
    pub async fn create(database: Database, url: &str) -> Result<Self> {
        let pool = Pool::connect(database, url).await?;
        let table = format!("{}counts", unique_prefix());
        let standard =
            format!("ON CONFLICT (id) DO UPDATE SET value = {table}.value + excluded.value");
        let (id, options, on_conflict) = match database {
            Database::Sqlite => ("TEXT", "WITHOUT ROWID", &*standard),
            Database::Postgres => ("text COLLATE \"C\"", "WITH (fillfactor = 50)", &*standard),
            Database::Mariadb => (
                "VARBINARY(255)",
                "",
                "ON DUPLICATE KEY UPDATE value = value + VALUES(value)",
            ),
        };
        let columns = format!("id {id} PRIMARY KEY, value BIGINT NOT NULL");
        (pool.execute(format!("CREATE TABLE {table} ({columns}) {options}"))).await?;
        let (first, second) = (pool.parameter(1), pool.parameter(2));
        let insert = format!("INSERT INTO {table} (id, value) VALUES ({first}, {second})");
        Ok(Self {
            add: format!("{insert} {on_conflict} RETURNING value").into(),
            get: format!("SELECT value FROM {table} WHERE id = {first}").into(),
            on_conflict: on_conflict.into(),
            table: table.into(),
            pool,
        })
    }

    pub async fn add(&self, id: &str, delta: i64) -> Result<i64> {
        let sql = AssertSqlSafe(self.add.clone());
        // `fetch_one` would not notice a failed commit on SQLite.
        let values: Vec<i64> = on_pool!(&self.pool, pool => {
            sqlx::query_scalar(sql).bind(id).bind(delta).fetch_all(pool).await?
        });
        Ok(values[0])
    }

    pub async fn get(&self, id: &str) -> Result<i64> {
        let sql = AssertSqlSafe(self.get.clone());
        let value = on_pool!(&self.pool, pool => {
            sqlx::query_scalar(sql).bind(id).fetch_optional(pool).await?
        });
        Ok(value.unwrap_or(0))
    }

    /// The sum of all values.
    pub async fn total(&self) -> Result<i64> {
        self.pool.sum_of_values(&self.table).await
    }
}
