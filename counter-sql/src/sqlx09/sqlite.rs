use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind, Result,
    commit::{Failure, Step},
    protocol::{Scheme, redact_url},
};
use sqlx::{
    ConnectOptions, Connection, SqliteConnection,
    error::DatabaseError,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

use super::{
    driver::{Driver, execute, fault, query, wire_for_transactions},
    sqlite_file,
    sqlite_watch::{OpenFiles, Watch},
};
use crate::{
    dialect::sqlite::SQLITE,
    link::{Borrowed, row},
    wire::{Code, Connector, Database, Fault, Health, OwnedWire, Request, Visit, Wire},
};

impl Driver for sqlx::Sqlite {
    fn code(reported: &dyn DatabaseError) -> Code {
        Code {
            number: reported
                .code()
                .and_then(|it| it.parse().ok())
                .unwrap_or_default(),
            ..Code::default()
        }
    }
}

wire_for_transactions!(sqlx::Sqlite, Database::Sqlite);

pub(crate) struct SqliteConnector {
    options: SqliteConnectOptions,
    /// The file to make if it is missing. Once it has been opened, a missing file has been deleted.
    creates: Option<PathBuf>,
    is_file: bool,
    is_immutable: bool,
    /// Whether the log's index is a file, as it is unless the `vfs` shuts other processes out.
    shares_index: bool,
    has_connected: AtomicBool,
    watch: Watch,
}

impl SqliteConnector {
    pub(crate) fn new(url: &str, may_create: bool) -> Result<Self> {
        let rest = Scheme::split(url)?.1;
        // SQLAlchemy writes three slashes before a relative path, and four before an absolute one.
        let relative = rest
            .strip_prefix("///")
            .filter(|_| url.starts_with("sqlite+"));
        let rest = relative.unwrap_or(rest);
        let wrong = |why: &dyn std::fmt::Display| {
            Error::invalid(format!("the database URL {} {why}", redact_url(url)))
        };
        let parse = |rest: &str| {
            let options = format!("sqlite:{rest}").parse::<SqliteConnectOptions>();
            options.map_err(|cause| wrong(&format!("is malformed: {cause}")))
        };
        let (name, query) = rest.split_once('?').unwrap_or((rest, ""));
        let query = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
        let has = |name: &str, values: &[&str]| {
            (query.iter()).any(|(it, value)| it == name && values.contains(&&**value))
        };
        let is_immutable = has("immutable", &["true", "1"]);
        let mut options = parse(rest)?;
        let path = options.get_filename().to_owned();
        let uri = path.to_str().and_then(|it| it.strip_prefix("file:"));
        let (mut creates, mut is_file) = (None, false);
        if name.ends_with(":memory:") || has("mode", &["memory"]) {
            // Only a `file:` name in a shared cache is one database for every connection.
            if uri.is_none_or(str::is_empty) || has("cache", &["private"]) {
                options = parse(":memory:")?;
            }
        } else if path.as_os_str().is_empty() || uri == Some("") {
            return Err(wrong(
                &"names no file; write sqlite://counters.db, or sqlite::memory: to keep nothing",
            ));
        } else if uri.is_some_and(|uri| uri.contains('?')) {
            return Err(wrong(
                &"has options inside its file name; put them after a plain `?`",
            ));
        } else {
            // The process may change its folder before the next connection is made.
            let path = std::path::absolute(uri.map_or(&*path, Path::new));
            let path = path.map_err(|cause| wrong(&cause))?;
            if is_immutable && sqlite_file::wal_bytes(&path) > 0 {
                return Err(wrong(
                    &"has `immutable`, which would ignore the counts in the -wal file; use mode=ro",
                ));
            }
            let is_fixed = is_immutable || has("mode", &["ro", "rw"]);
            if !path.exists() && (is_fixed || !may_create) {
                return Err(Error::invalid(format!(
                    "there is no store at {}, as there is no such file",
                    path.display()
                )));
            }
            if !is_immutable && !has("mode", &["ro"]) {
                sqlite_file::check_has_one_path(&path)?;
            }
            (creates, is_file) = ((may_create && !is_fixed).then(|| path.clone()), true);
            options = options.filename(path);
        }
        let options = options
            .create_if_missing(false)
            .synchronous(SqliteSynchronous::Full)
            .pragma(
                "journal_size_limit",
                (sqlite_file::LONG_WAL_BYTES / 2).to_string(),
            )
            // SQLite polls for its lock ever more slowly, so a long wait loses to a busy writer.
            .busy_timeout(Duration::from_millis(20))
            .disable_statement_logging();
        Ok(Self {
            options,
            creates,
            is_file,
            is_immutable,
            shares_index: !has("vfs", &["unix-excl"]),
            has_connected: AtomicBool::new(false),
            watch: Watch::default(),
        })
    }
}

#[async_trait]
impl Connector for SqliteConnector {
    async fn connect(&self, _host: usize) -> Step<Box<dyn OwnedWire>> {
        (self.watch.check_before_connecting()).map_err(Failure::Rejected)?;
        if let Some(path) = self
            .creates
            .as_ref()
            .filter(|_| !self.has_connected.load(SeqCst))
        {
            sqlite_file::create(path).map_err(Failure::Rejected)?;
        }
        let (mut opened, named) = (open(&self.options).await, self.options.get_filename());
        // Even a reader makes a log, which it cannot do in a folder that is read-only.
        let mut snapshot = None;
        if let (Err(Failure::Rejected(_)), Some(since)) =
            (&opened, sqlite_file::at_rest_since(named))
        {
            opened = open(&self.options.clone().read_only(true).immutable(true)).await;
            snapshot = Some((named.to_owned(), since));
        }
        let (connection, (path, journal_mode)) = opened?;
        if self.is_file && path.is_empty() {
            return Err(Failure::Rejected(Error::invalid(
                "this `vfs` keeps the database in memory and not in its file; use the default one",
            )));
        }
        self.has_connected.store(true, SeqCst);
        // A snapshot has a check of its own, and takes no lock that would keep a log in place.
        let is_watched = !path.is_empty() && snapshot.is_none();
        let wire = SqliteWire {
            files: is_watched.then(|| self.watch.join(path.as_ref(), self.is_immutable)),
            snapshot,
            connection,
        };
        if let Some(files) = &wire.files {
            let checked = match self.shares_index && journal_mode == "wal" {
                true => files.check_has_index(),
                false => files.check(),
            };
            checked.map_err(Failure::Rejected)?;
        }
        Ok(Box::new(wire))
    }
}

/// A connection that has read its database once, with that database's path and journal mode.
async fn open(options: &SqliteConnectOptions) -> Step<(SqliteConnection, (String, String))> {
    let connection = options
        .connect()
        .await
        .map_err(|cause| SQLITE.failure(fault::<sqlx::Sqlite>(cause)))?;
    let sql = "SELECT file, journal_mode FROM pragma_database_list, pragma_journal_mode, \
               (SELECT COUNT(*) FROM sqlite_schema) WHERE name = 'main'";
    let mut wire = SqliteWire {
        files: None,
        snapshot: None,
        connection,
    };
    let found = row(&mut Borrowed::new(&mut wire, &SQLITE), sql).await?;
    Ok((wire.connection, found))
}

/// SQLite goes on writing to a file that has been deleted, so each answer is checked against it.
struct SqliteWire {
    // Declared first, so that it is let go before closing the connection deletes the log.
    files: Option<Arc<OpenFiles>>,
    /// A file that is read without locks, which is right only while it stays as it was at this time.
    snapshot: Option<(PathBuf, SystemTime)>,
    connection: SqliteConnection,
}

impl SqliteWire {
    fn check(&self) -> Result<(), Fault> {
        if let Some((path, since)) = &self.snapshot
            && sqlite_file::at_rest_since(path) != Some(*since)
        {
            let message = format!(
                "{} was written while it was read as a snapshot",
                path.display()
            );
            return Err(Fault::Lost(Error::new(ErrorKind::NotApplied, message)));
        }
        self.files
            .iter()
            .try_for_each(|files| files.check())
            .map_err(Fault::Lost)
    }
}

#[async_trait]
impl Wire for SqliteWire {
    fn database(&self) -> Database {
        Database::Sqlite
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        self.execute(&script.into()).await.map(drop)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        query::<sqlx::Sqlite>(&mut self.connection, request, visit).await?;
        self.check()
    }
}

#[async_trait]
impl OwnedWire for SqliteWire {
    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault> {
        let rows = execute::<sqlx::Sqlite>(&mut self.connection, script.clone()).await?;
        self.check().map(|()| rows)
    }

    fn health(&self) -> Health {
        self.check().map_or(Health::Broken, |()| Health::Sound)
    }

    /// SQLite restarts its log only when nobody reads, which never happens while scans overlap.
    async fn before_long_read(&mut self, limit: Duration) {
        let Some(files) = self.files.clone() else {
            return;
        };
        let (started, checkpoint) = (Instant::now(), "PRAGMA wal_checkpoint(TRUNCATE)".into());
        while files.wants_checkpoint() {
            if started.elapsed() > limit || self.execute(&checkpoint).await.is_err() {
                return files.give_up_checkpoints();
            }
            if files.wants_checkpoint() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }

    async fn hang_up(mut self: Box<Self>, _is_busy: bool) {
        // Closing would save the log's commits only if no other connection were open.
        if self.files.take().is_some_and(|it| it.has_lost_log()) {
            for statement in ["ROLLBACK", "PRAGMA wal_checkpoint(FULL)"] {
                let _ = self.execute(&statement.into()).await;
            }
        }
        // It commits nothing, so a failure to close loses nothing.
        let _ = self.connection.close().await;
    }
}
