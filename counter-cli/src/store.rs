//! The options that choose a store, and the store that they open.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{
    Args, ValueEnum,
    builder::{BoolishValueParser, NonEmptyStringValueParser},
};
use counter_store::{
    Config, Counters, ErrorKind, JournalMode, PasswordSource, SqlStore, WriteBehindConfig,
};
use jiff::SignedDuration;

use crate::{
    retry::{self, Repeating},
    stderr,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// After a restart of its server, PgBouncer by default lets nobody in for 15 seconds.
const COUNT_PATIENCE: Duration = Duration::from_secs(60);

/// What a command opens the store for.
#[derive(PartialEq)]
pub enum Purpose {
    Read,
    /// It changes what is there, and has no adds to buffer.
    Change,
    /// The same, and it may be the first to write.
    Fill,
    /// It adds once to a counter of this name.
    Add(String),
    /// It adds to counters of this name for as long as its input lasts.
    Count(String),
}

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
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    db: String,
    /// What the tables' names start with [default: counter_]
    #[arg(
        long,
        global = true,
        value_name = "PREFIX",
        env = "COUNTER_TABLE_PREFIX"
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    table_prefix: Option<String>,
    /// The schema that holds the tables [default: the URL's, or the first of the role's that has them]
    #[arg(long, global = true, value_name = "NAME", env = "COUNTER_TABLE_SCHEMA")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    table_schema: Option<String>,
    /// The most connections to the database [default: 12]
    #[arg(long, global = true, value_name = "N", env = "COUNTER_MAX_CONNECTIONS")]
    max_connections: Option<usize>,
    /// A file with the database's password, which is read for each connection
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "COUNTER_PASSWORD_FILE"
    )]
    password_file: Option<PathBuf>,
    /// Let set, remove, import and purge go ahead before write-behind processes have flushed
    #[arg(long, global = true)]
    pub no_wait: bool,
    /// How long a call to the database may take, such as 500ms or 1m, and how long `count` goes on
    /// without progress [default: 10s a call, 1m without progress]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    deadline: Option<Duration>,
    /// A Redis cache in front of the database: redis://..., redis+sentinel://... or redis+cluster://...
    #[cfg(feature = "redis")]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "COUNTER_CACHE", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    cache: Option<String>,
    /// Buffer adds, and flush them in bulk; each is first synced to a journal
    #[arg(long, global = true, env = "COUNTER_WRITE_BEHIND")]
    #[arg(value_parser = BoolishValueParser::new())]
    write_behind: bool,
    /// Write-behind with its journal in this folder, which processes may share; what dead ones left
    /// there is stored first [default: in $XDG_STATE_HOME/counter-store or ~/.local/state/counter-store]
    #[arg(long, global = true, value_name = "DIR", env = "COUNTER_JOURNAL")]
    pub journal: Option<PathBuf>,
    /// The journal was named on the command line, and not by the environment.
    #[arg(skip)]
    pub journal_is_typed: bool,
    /// What the journal survives [default: synced]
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
    /// No journal: a crash loses the adds since the last flush
    None,
    /// The death of the process
    Written,
    /// A power loss too
    Synced,
}

pub fn duration(text: &str) -> Result<Duration, jiff::Error> {
    text.parse::<SignedDuration>()?.try_into()
}

impl StoreOptions {
    /// The stack without write-behind.
    pub fn database(&self) -> Config {
        let mut config = Config::new(&self.db);
        if let Some(prefix) = &self.table_prefix {
            config = config.table_prefix(prefix);
        }
        if let Some(schema) = &self.table_schema {
            config = config.table_schema(schema);
        }
        if let Some(connections) = self.max_connections {
            config = config.max_connections(connections);
        }
        if let Some(file) = &self.password_file {
            config = config.password(PasswordSource::file(file));
        }
        if let Some(deadline) = self.deadline {
            config = config.deadline(deadline);
        }
        #[cfg(feature = "redis")]
        if let Some(url) = &self.cache {
            config = config.cache(counter_store::CacheConfig::new(url));
        }
        config
    }

    fn buffer(&self, deadline: Duration) -> WriteBehindConfig {
        let mut buffer = WriteBehindConfig::new().deadline(deadline);
        if let Some(folder) = &self.journal {
            buffer = buffer.journal(folder);
        }
        if let Some(mode) = self.journal_mode {
            buffer = buffer.journal_mode(match mode {
                Mode::None => JournalMode::None,
                Mode::Written => JournalMode::Written,
                Mode::Synced => JournalMode::Synced,
            });
        }
        buffer
    }

    /// The settings under which a command that adds nothing stores what dead processes left.
    pub fn recovery(&self) -> WriteBehindConfig {
        self.buffer(self.deadline.unwrap_or(DEADLINE))
    }

    pub async fn open(&self, purpose: &Purpose) -> Result<Store> {
        let deadline = self.deadline.unwrap_or(DEADLINE);
        let store = match purpose {
            Purpose::Add(name) => {
                self.open_with(purpose, self.buffer_for(name, deadline), deadline)
                    .await
            }
            Purpose::Count(name) => {
                let patience = self.deadline.unwrap_or(COUNT_PATIENCE);
                let open = || self.open_with(purpose, self.buffer_for(name, patience), patience);
                // A mistyped address should not take the whole patience to show.
                retry::persist(deadline, Repeating::IsHarmless, open).await
            }
            Purpose::Read | Purpose::Change | Purpose::Fill => {
                self.open_with(purpose, None, deadline).await
            }
        };
        // Whatever became of the opening, the command itself has done nothing.
        Ok(store.map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => error.with_kind(ErrorKind::NotApplied),
            _ => error,
        })?)
    }

    /// The write-behind of a command that adds to `name`, if any option asks for it.
    fn buffer_for(&self, name: &str, deadline: Duration) -> Option<WriteBehindConfig> {
        let has_journal = self.journal.is_some() || self.journal_mode.is_some();
        match self.escrow {
            true => Some(self.buffer(deadline).escrow(name, self.max_hold)),
            false => (self.write_behind || has_journal).then(|| self.buffer(deadline)),
        }
    }

    async fn open_with(
        &self,
        purpose: &Purpose,
        buffer: Option<WriteBehindConfig>,
        patience: Duration,
    ) -> counter_store::Result<Store> {
        // A mistyped path or prefix must not read as a store that is empty.
        let config = self
            .database()
            .create_missing(!matches!(purpose, Purpose::Read | Purpose::Change));
        let config = buffer.into_iter().fold(config, Config::write_behind);
        let (counters, sql) = match self.db.starts_with("memory:") {
            true => (config.open().await?, None),
            false => (config.open_with_sql().await).map(|(all, sql)| (all, Some(sql)))?,
        };
        if let Some(sql) = sql.as_ref().filter(|it| it.was_created()) {
            stderr::say(format_args!(
                "created a new store, as there was none in {}",
                sql.place()
            ));
        }
        tracing::info!(guarantee = ?counters.guarantee(), "the store is open");
        // Listings see only what is stored, and a recovered journal may hold more.
        counters.flush().await?;
        Ok(Store {
            counters,
            sql,
            patience,
            max_hold: self.escrow.then_some(self.max_hold),
        })
    }
}

pub struct Store {
    pub counters: Counters,
    /// How long `count` goes on without progress.
    pub patience: Duration,
    pub max_hold: Option<i64>,
    sql: Option<SqlStore>,
}

impl Store {
    /// Waits for the write-behind processes that are alive, and warns of those that are not.
    pub async fn wait_for_live_writers(&self) -> Result<()> {
        self.counters.flush().await?;
        let laggards = self.counters.store().wait_for_writers().await?;
        let dead = laggards.require_live().map_err(|error| {
            let message = format!(
                "{}; nothing has changed, and --no-wait goes ahead",
                error.message()
            );
            counter_store::Error::new(error.kind(), message)
        })?;
        for writer in dead {
            stderr::say(format_args!(
                "warning: {writer} is silent, and any adds that it still has will land later"
            ));
        }
        Ok(())
    }

    pub fn is_buffered(&self) -> bool {
        self.counters.stats().write_behind.is_some()
    }

    /// The database under the stack.
    pub fn sql(&self) -> Result<&SqlStore> {
        (self.sql.as_ref()).context("this command needs a SQL database")
    }
}
