use std::{sync::Arc, time::Duration};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_core::Counters;
use counter_sql::{SqlConfig, SqlStore};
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
    prefix: String,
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

    pub async fn store(&self) -> SqlStore {
        let config = SqlConfig::new(&self.url).table_prefix(&self.prefix);
        let opened = SqlStore::open(config.deadline(Duration::from_secs(60)));
        opened.await.unwrap()
    }

    pub async fn open(&self) -> Counters {
        Counters::new(self.store().await)
    }
}
