use std::{sync::Arc, time::Duration};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_core::Counters;
use counter_sql::{SqlConfig, SqlStore};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};
use tempfile::TempDir;

#[derive(Clone, Copy)]
pub enum Database {
    Sqlite,
    Postgres,
    Mysql,
}

/// Fresh tables, which each process opens for itself.
#[derive(Clone)]
pub struct Place {
    pub url: String,
    pub prefix: String,
    _folder: Arc<TempDir>,
}

impl Place {
    pub fn new(database: Database) -> Self {
        let folder = TempDir::new().unwrap();
        let url = match database {
            Database::Sqlite => format!("sqlite://{}/test.db?mode=rwc", folder.path().display()),
            Database::Postgres => shared_url(Kind::Postgres),
            Database::Mysql => shared_url(Kind::Mysql),
        };
        Self {
            url,
            prefix: unique_prefix(),
            _folder: Arc::new(folder),
        }
    }

    pub fn sqlite() -> Self {
        Self::new(Database::Sqlite)
    }

    pub fn config(&self) -> SqlConfig {
        let config = SqlConfig::new(&self.url).table_prefix(&self.prefix);
        config.deadline(Duration::from_secs(60))
    }

    pub async fn store(&self) -> SqlStore {
        SqlStore::open(self.config()).await.unwrap()
    }

    /// Other tables with the same counters, tokens and store id.
    pub async fn copy(&self) -> Self {
        let copy = Self {
            prefix: unique_prefix(),
            ..self.clone()
        };
        copy.open().await.close().await.unwrap();
        copy.restore(self).await;
        copy
    }

    /// Puts the rows of such a copy in place of its own, at one moment.
    pub async fn restore(&self, backup: &Self) {
        let (to, from) = (&self.prefix, &backup.prefix);
        let replace =
            |it| format!("DELETE FROM {to}{it}; INSERT INTO {to}{it} SELECT * FROM {from}{it};");
        let replacements = ["tokens", "values", "meta"].map(replace).concat();
        let script = sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; {replacements} COMMIT")));
        let url = &self.url;
        let done = match url.split_once(':').unwrap().0 {
            "sqlite" => script
                .execute(&mut SqliteConnection::connect(url).await.unwrap())
                .await
                .map(drop),
            "mysql" => script
                .execute(&mut MySqlConnection::connect(url).await.unwrap())
                .await
                .map(drop),
            _ => script
                .execute(&mut PgConnection::connect(url).await.unwrap())
                .await
                .map(drop),
        };
        done.unwrap();
    }

    pub async fn open(&self) -> Counters {
        Counters::new(self.store().await)
    }
}
