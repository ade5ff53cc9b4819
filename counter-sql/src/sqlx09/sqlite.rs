use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind, Result,
    commit::{Failure, Step},
    protocol::{Backoff, Scheme, redact_url},
};
use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, Connection, SqliteConnection,
    error::DatabaseError,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

use super::{
    driver::{Driver, execute, fault, query, wire_for_transactions},
    sqlite_file::{self, WatchedFile},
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

/// A new connection waits about a second for old ones that are closing, as the last of them deletes the log.
const WHILE_CLOSING: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(128));
const TRIES_WHILE_CLOSING: u32 = 14;

pub(crate) struct SqliteConnector {
    options: SqliteConnectOptions,
    /// The file to make if it is missing. Once it has been opened, a missing file has been deleted.
    creates: Option<PathBuf>,
    is_file: bool,
    /// Whether the log's index is a file, as it is unless the `vfs` shuts other processes out.
    shares_index: bool,
    has_connected: AtomicBool,
    /// What the open connections are using.
    file: Mutex<Weak<WatchedFile>>,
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
            let is_immutable = has("immutable", &["true", "1"]);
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
            shares_index: !has("vfs", &["unix-excl"]),
            has_connected: AtomicBool::new(false),
            file: Mutex::default(),
        })
    }

    /// The inner error names a file that other connections have open, although it is gone.
    async fn connect_once(&self) -> Step<Result<SqliteWire>> {
        // A new connection beside those of a deleted file would share their index of the log. It
        // keeps their watch even if they close meanwhile, so that the check below sees this too.
        let in_use = self.file.lock().upgrade();
        if let Some(Err(gone)) = in_use.as_deref().map(WatchedFile::check) {
            return Ok(Err(gone));
        }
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
        let (mut connection, (path, journal_mode)) = opened?;
        if self.is_file && path.is_empty() {
            return Err(Failure::Rejected(Error::invalid(
                "this `vfs` keeps the database in memory and not in its file; use the default one",
            )));
        }
        self.has_connected.store(true, SeqCst);
        let file = (!path.is_empty()).then(|| self.watch(path.into()));
        let mut checked = Ok(());
        if let Some(file) = &file {
            keep_until_closed(&mut connection, file.clone()).await?;
            checked = file.check();
            if self.shares_index && journal_mode == "wal" {
                checked = checked.and_then(|()| file.check_has_index());
            }
        }
        Ok(checked.map(|()| SqliteWire {
            file,
            snapshot,
            connection,
        }))
    }

    fn watch(&self, path: PathBuf) -> Arc<WatchedFile> {
        let mut shared = self.file.lock();
        let file = (shared.upgrade()).unwrap_or_else(|| Arc::new(WatchedFile::new(path)));
        *shared = Arc::downgrade(&file);
        file
    }
}

#[async_trait]
impl Connector for SqliteConnector {
    async fn connect(&self, _host: usize) -> Step<Box<dyn OwnedWire>> {
        let mut pauses = (0..TRIES_WHILE_CLOSING).map(|tries| WHILE_CLOSING.after(tries));
        loop {
            match (self.connect_once().await?, pauses.next()) {
                (Ok(wire), _) => return Ok(Box::new(wire)),
                (Err(_), Some(pause)) => tokio::time::sleep(pause).await,
                (Err(gone), None) => return Err(Failure::Rejected(gone)),
            }
        }
    }
}

fn failure(cause: sqlx::Error) -> Failure {
    SQLITE.failure(fault::<sqlx::Sqlite>(cause))
}

/// A connection that is dropped closes later, on a thread of its own. SQLite frees a collation only
/// after it has let go of the files, so one that is never used keeps the watch for just that long.
async fn keep_until_closed(connection: &mut SqliteConnection, file: Arc<WatchedFile>) -> Step<()> {
    let mut handle = connection.lock_handle().await.map_err(failure)?;
    let compare = move |left: &str, right: &str| {
        let _kept = &file;
        left.cmp(right)
    };
    (handle.create_collation("counter_store_watch", compare)).map_err(failure)
}

/// A connection that has read its database once, with that database's path and journal mode.
async fn open(options: &SqliteConnectOptions) -> Step<(SqliteConnection, (String, String))> {
    let connection = options.connect().await.map_err(failure)?;
    let sql = "SELECT file, journal_mode FROM pragma_database_list, pragma_journal_mode, \
               (SELECT COUNT(*) FROM sqlite_schema) WHERE name = 'main'";
    let mut wire = SqliteWire {
        file: None,
        snapshot: None,
        connection,
    };
    let found = row(&mut Borrowed::new(&mut wire, &SQLITE), sql).await?;
    Ok((wire.connection, found))
}

/// SQLite goes on writing to a file that has been deleted, so each answer is checked against it.
struct SqliteWire {
    file: Option<Arc<WatchedFile>>,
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
        self.file
            .iter()
            .try_for_each(|file| file.check())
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
        let Some(file) = self.file.clone() else {
            return;
        };
        let (started, checkpoint) = (Instant::now(), "PRAGMA wal_checkpoint(TRUNCATE)".into());
        while file.wants_checkpoint() {
            if started.elapsed() > limit || self.execute(&checkpoint).await.is_err() {
                return file.give_up_checkpoints();
            }
            if file.wants_checkpoint() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }

    async fn hang_up(self: Box<Self>, _is_busy: bool) {
        // It commits nothing, so a failure to close loses nothing.
        let _ = self.connection.close().await;
    }
}
