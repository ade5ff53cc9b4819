//! The application's own connections and tables, beside which some workloads count.

use counter_core::{Error, ErrorKind};
use counter_sql::SqlStore;
use sqlx::{AssertSqlSafe, MySqlPool, PgPool, SqlitePool};

use crate::faults::{
    failure::Failure,
    subject::{Database, Place},
};

pub struct Application {
    pub sql: SqlStore,
    pub pool: Pool,
    prefix: String,
}

pub enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
    Mariadb(MySqlPool),
}

/// The same code for each driver's types.
macro_rules! on_pool {
    ($application:expr, $pool:ident => $body:expr) => {
        match &$application.pool {
            super::application::Pool::Sqlite($pool) => $body,
            super::application::Pool::Postgres($pool) => $body,
            super::application::Pool::Mariadb($pool) => $body,
        }
    };
}

pub(super) use on_pool;

pub fn aborted(error: sqlx::Error) -> Error {
    Error::new(ErrorKind::TransactionAborted, error.to_string())
}

impl Application {
    pub fn new(sql: SqlStore, database: Database, place: &Place) -> Result<Self, Failure> {
        let url = place.database_url();
        let pool = match database {
            Database::Sqlite => Pool::Sqlite(SqlitePool::connect_lazy(url)?),
            Database::Postgres => Pool::Postgres(PgPool::connect_lazy(url)?),
            Database::Mariadb => Pool::Mariadb(MySqlPool::connect_lazy(url)?),
            _ => return Err("the draw and the likes need a SQL database".into()),
        };
        let prefix = place.prefix().into();
        Ok(Self { sql, pool, prefix })
    }

    pub fn table(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Without a unique key, so that only a counter keeps anybody from counting twice.
    pub async fn create_table(
        &self,
        name: &str,
        [first, second]: [&str; 2],
    ) -> Result<(), Failure> {
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} ({first} BIGINT, {second} BIGINT)",
            self.table(name)
        );
        let create = sqlx::raw_sql(AssertSqlSafe(create));
        on_pool!(self, pool => create.execute(pool).await.map(drop))?;
        Ok(())
    }
}
