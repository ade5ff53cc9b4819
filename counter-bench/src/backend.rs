//! The stacks that are measured side by side.

use std::{fmt, time::Duration};

use anyhow::Result;
use counter_check::servers::{Kind, unique_prefix};
use counter_store::{CacheConfig, Config, Counters, JournalMode, WriteBehindConfig};

use crate::bench::{Bench, Database};

/// Large enough for a hold to outlast a round trip at full speed.
pub const LARGEST_HOLD: i64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Sql(Database),
    /// In front of PostgreSQL.
    Cache,
    /// In front of SQLite.
    WriteBehind(Option<JournalMode>),
    Escrow,
}

impl Backend {
    pub const ALL: [Self; 8] = [
        Self::Sql(Database::Sqlite),
        Self::Sql(Database::Postgres),
        Self::Sql(Database::Mariadb),
        Self::Cache,
        Self::WriteBehind(None),
        Self::WriteBehind(Some(JournalMode::Written)),
        Self::WriteBehind(Some(JournalMode::Synced)),
        Self::Escrow,
    ];

    pub fn servers(self) -> Vec<Kind> {
        match self {
            Self::Sql(database) => database.server().into_iter().collect(),
            Self::Cache => vec![Kind::Postgres, Kind::Redis],
            _ => Vec::new(),
        }
    }

    fn config(self, bench: &Bench) -> Result<Config> {
        let buffer = match self {
            Self::Sql(database) => return bench.config(database),
            Self::Cache => {
                let cache = CacheConfig::new(bench.url(Kind::Redis)?).prefix(unique_prefix());
                return Ok(bench.config(Database::Postgres)?.cache(cache));
            }
            Self::WriteBehind(None) => WriteBehindConfig::new().journal_mode(JournalMode::None),
            Self::WriteBehind(Some(mode)) => {
                (WriteBehindConfig::new().journal(bench.fresh_path())).journal_mode(mode)
            }
            Self::Escrow => WriteBehindConfig::new()
                .journal_mode(JournalMode::None)
                .escrow("views", LARGEST_HOLD),
        };
        Ok(bench.config(Database::Sqlite)?.write_behind(buffer))
    }

    /// An empty store with default settings.
    pub async fn open(self, bench: &Bench) -> Result<Counters> {
        trusting(self.config(bench)?.open().await?).await
    }
}

/// Waits until the cache, if there is one, trusts its entries.
pub async fn trusting(counters: Counters) -> Result<Counters> {
    while let Some(cache) = counters.stats().cache.filter(|cache| cache.bypassed) {
        anyhow::ensure!(cache.last_error.is_none(), "the cache failed: {cache:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(counters)
}

/// Write-behind without a journal that flushes only when it is told to.
pub fn unhurried() -> WriteBehindConfig {
    let config = WriteBehindConfig::new().flush_interval(Duration::from_secs(24 * 3600));
    let config = config.deadline(Duration::from_secs(120));
    config
        .journal_mode(JournalMode::None)
        .flush_keys(usize::MAX)
        .max_pending_keys(usize::MAX / 4)
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sql(database) => return database.fmt(f),
            Self::Cache => "cache",
            Self::WriteBehind(None) => "write-behind",
            Self::WriteBehind(Some(JournalMode::Written)) => "written",
            Self::WriteBehind(Some(_)) => "synced",
            Self::Escrow => "escrow",
        })
    }
}
