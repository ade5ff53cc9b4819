//! The options that choose a store. Each stands in for a variable, which the library reads.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use counter_core::protocol::duration;
use counter_store::{Config, Environment, Error, Result, WriteBehindConfig};

const USUAL_URL: &str = "sqlite://counters.db";

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct StoreOptions {
    /// sqlite://FILE, postgres://..., mysql://..., mariadb://..., redis://..., redis+sentinel://...,
    /// redis+cluster://... or memory:// [env: COUNTER_DB] [default: sqlite://counters.db]
    #[arg(long, global = true, value_name = "URL")]
    db: Option<OsString>,
    /// What the tables' names or Redis's keys start with [env: COUNTER_TABLE_PREFIX] [default: counter_,
    /// or counters: in Redis]
    #[arg(long, global = true, value_name = "PREFIX")]
    table_prefix: Option<OsString>,
    /// The schema that holds the tables [env: COUNTER_TABLE_SCHEMA] [default: the URL's, or the first
    /// of the role's that has them]
    #[arg(long, global = true, value_name = "NAME")]
    table_schema: Option<OsString>,
    /// The most connections to the database [env: COUNTER_MAX_CONNECTIONS] [default: 12]
    #[arg(long, global = true, value_name = "N")]
    max_connections: Option<usize>,
    /// A file with the database's password, which is read for each connection
    /// [env: COUNTER_PASSWORD_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Let set, remove, apply, import and purge go ahead before write-behind processes have flushed
    #[arg(long, global = true)]
    no_wait: bool,
    /// How long a call to the database may take, such as 500ms or 1m, and how long `count` goes on
    /// without progress [default: 10s a call, 1m without progress]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration::parse)]
    deadline: Option<Duration>,
    /// A Redis cache in front of the database: redis://..., redis+sentinel://... or redis+cluster://...
    /// [env: COUNTER_CACHE]
    #[arg(long, global = true, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    cache: Option<String>,
    /// Buffer adds, and flush them in bulk; each is first synced to a journal [env: COUNTER_WRITE_BEHIND]
    #[arg(long, global = true)]
    write_behind: bool,
    /// Write-behind with its journal in this folder, which processes may share; what dead ones left
    /// there is stored first [env: COUNTER_JOURNAL] [default: in $XDG_STATE_HOME/counter-store or
    /// ~/.local/state/counter-store]
    #[arg(long, global = true, value_name = "DIR")]
    journal: Option<PathBuf>,
    /// What the journal survives [env: COUNTER_JOURNAL_MODE] [default: synced]
    #[arg(long, global = true, value_name = "MODE", ignore_case = true)]
    journal_mode: Option<Mode>,
    /// The most memory that write-behind's buffer takes; when it is full, adds wait
    /// [default: 1073741824]
    #[arg(long, global = true, value_name = "BYTES")]
    max_pending_bytes: Option<usize>,
    /// Write-behind that serves capped adds from memory, out of units that it sets aside
    /// [env: COUNTER_ESCROW, as NAME=MAX_HOLD]
    #[arg(long, global = true)]
    escrow: bool,
    /// The most units of a counter that --escrow holds, and that a crash without a synced journal can cost
    #[arg(
        long,
        global = true,
        value_name = "N",
        default_value_t = 1_000,
        requires = "escrow"
    )]
    max_hold: i64,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    /// No journal: a crash loses the adds since the last flush
    None,
    /// The death of the process
    Written,
    /// A power loss too
    Synced,
}

/// What the options and the variables ask for.
pub struct Stack {
    /// All of it but write-behind.
    pub database: Config,
    pub write_behind: Option<WriteBehindConfig>,
    pub journal: Option<PathBuf>,
    /// The journal was named on the command line, and not by the environment.
    pub journal_is_typed: bool,
    pub deadline: Option<Duration>,
    pub no_wait: bool,
    /// From `--escrow`, for whichever name the command adds to.
    typed_hold: Option<i64>,
    holds: Vec<(String, i64)>,
}

impl StoreOptions {
    pub fn read(&self) -> Result<Stack> {
        let options = [
            ("COUNTER_DB", "--db", self.db.clone()),
            (
                "COUNTER_TABLE_PREFIX",
                "--table-prefix",
                self.table_prefix.clone(),
            ),
            (
                "COUNTER_TABLE_SCHEMA",
                "--table-schema",
                self.table_schema.clone(),
            ),
            (
                "COUNTER_MAX_CONNECTIONS",
                "--max-connections",
                self.max_connections.map(|it| it.to_string().into()),
            ),
            (
                "COUNTER_PASSWORD_FILE",
                "--password-file",
                self.password_file.clone().map(OsString::from),
            ),
            (
                "COUNTER_CACHE",
                "--cache",
                self.cache.clone().map(OsString::from),
            ),
            (
                "COUNTER_WRITE_BEHIND",
                "--write-behind",
                self.write_behind.then(|| "true".into()),
            ),
            (
                "COUNTER_JOURNAL",
                "--journal",
                self.journal.clone().map(OsString::from),
            ),
            (
                "COUNTER_JOURNAL_MODE",
                "--journal-mode",
                self.journal_mode.map(|it| format!("{it:?}").into()),
            ),
        ];
        let given = |(variable, option, value): (_, _, Option<_>)| Some((variable, option, value?));
        let environment = Environment {
            options: options.into_iter().filter_map(given).collect(),
            implying_write_behind: self.escrow.then_some("--escrow"),
        };
        let (mut database, mut write_behind) = environment.read(USUAL_URL.to_owned())?;
        if let Some(bytes) = self.max_pending_bytes {
            let missing = || Error::invalid("--max-pending-bytes needs --write-behind");
            write_behind = Some(write_behind.ok_or_else(missing)?.max_pending_bytes(bytes));
        }
        if let Some(deadline) = self.deadline {
            database = database.deadline(deadline);
        }
        Ok(Stack {
            database,
            write_behind,
            journal: environment.journal()?,
            journal_is_typed: self.journal.is_some(),
            deadline: self.deadline,
            no_wait: self.no_wait,
            typed_hold: self.escrow.then_some(self.max_hold),
            holds: environment.escrow()?,
        })
    }
}

impl Stack {
    #[cfg(feature = "redis")]
    pub fn has_escrow(&self) -> bool {
        self.typed_hold.is_some() || !self.holds.is_empty()
    }

    /// The largest hold on counters of this name, if they have escrow.
    pub fn max_hold(&self, name: &str) -> Option<i64> {
        let listed = self.holds.iter().rfind(|(it, _)| it == name);
        self.typed_hold.or(listed.map(|(_, most)| *most))
    }
}
