//! The options that choose a store, and the store that they open.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, builder::BoolishValueParser};
use counter_store::{Config, Counters, JournalMode, SqlStore, WriteBehindConfig};
use jiff::SignedDuration;

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// sqlite://FILE, postgres://..., mysql://..., mariadb://... or memory://
    #[arg(
        long,
        global = true,
        value_name = "URL",
        default_value = "sqlite://counters.db"
    )]
    #[arg(env = "COUNTER_DB", hide_env_values = true)]
    db: String,
    /// What the tables' names start with [default: counter_]
    #[arg(
        long,
        global = true,
        value_name = "PREFIX",
        env = "COUNTER_TABLE_PREFIX"
    )]
    table_prefix: Option<String>,
    /// How long a call to the database may take, such as 500ms or 1m [default: 10s]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// A Redis cache in front of the database: redis://..., redis+sentinel://... or redis+cluster://...
    #[cfg(feature = "redis")]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "COUNTER_CACHE", hide_env_values = true)]
    cache: Option<String>,
    /// Buffer adds in memory, and flush them in bulk
    #[arg(long, global = true, env = "COUNTER_WRITE_BEHIND")]
    #[arg(value_parser = BoolishValueParser::new())]
    write_behind: bool,
    /// Write-behind with a journal in this folder, which is recovered first
    #[arg(long, global = true, value_name = "DIR", env = "COUNTER_JOURNAL")]
    journal: Option<PathBuf>,
    /// What the journal survives [default: written]
    #[arg(long, global = true, value_name = "MODE", env = "COUNTER_JOURNAL_MODE")]
    #[arg(ignore_case = true)]
    journal_mode: Option<Mode>,
    /// Write-behind that serves capped adds from memory, out of units that it sets aside
    #[arg(long, global = true)]
    escrow: bool,
    /// The most units of a counter that --escrow holds, and that a crash can cost
    #[arg(
        long,
        global = true,
        value_name = "N",
        default_value_t = 1_000,
        requires = "escrow"
    )]
    max_hold: i64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// The death of the process
    Written,
    /// A power loss too
    Synced,
}

pub fn duration(text: &str) -> Result<Duration, jiff::Error> {
    text.parse::<SignedDuration>()?.try_into()
}

impl StoreOptions {
    /// `name` is the one that gets escrow.
    pub fn config(&self, name: Option<&str>) -> Config {
        let mut config = Config::new(&self.db);
        let mut buffer = WriteBehindConfig::new();
        if let Some(prefix) = &self.table_prefix {
            config = config.table_prefix(prefix);
        }
        if let Some(deadline) = self.deadline {
            config = config.deadline(deadline);
            buffer = buffer.deadline(deadline);
        }
        #[cfg(feature = "redis")]
        if let Some(url) = &self.cache {
            config = config.cache(counter_store::CacheConfig::new(url));
        }
        if let Some(folder) = &self.journal {
            buffer = buffer.journal(folder);
        }
        if let Some(mode) = self.journal_mode {
            buffer = buffer.journal_mode(match mode {
                Mode::Written => JournalMode::Written,
                Mode::Synced => JournalMode::Synced,
            });
        }
        if let Some(name) = name.filter(|_| self.escrow) {
            buffer = buffer.escrow(name, self.max_hold);
        }
        let has_journal = self.journal.is_some() || self.journal_mode.is_some();
        if self.write_behind || has_journal || (self.escrow && name.is_some()) {
            config = config.write_behind(buffer);
        }
        config
    }

    pub async fn open(&self, name: Option<&str>) -> Result<Store> {
        let config = self.config(name);
        let (counters, sql) = match self.db.starts_with("memory:") {
            true => (config.open().await?, None),
            false => (config.open_with_sql().await).map(|(all, sql)| (all, Some(sql)))?,
        };
        // Listings see only what is stored, and a recovered journal may hold more.
        counters.flush().await?;
        Ok(Store {
            counters,
            sql,
            deadline: self.deadline.unwrap_or(Duration::from_secs(10)),
            max_hold: self.escrow.then_some(self.max_hold),
        })
    }
}

pub struct Store {
    pub counters: Counters,
    pub deadline: Duration,
    pub max_hold: Option<i64>,
    sql: Option<SqlStore>,
}

impl Store {
    /// The database under the stack.
    pub fn sql(&self) -> Result<&SqlStore> {
        (self.sql.as_ref()).context("this command needs a SQL database")
    }
}
