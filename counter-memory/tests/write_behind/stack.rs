//! Fresh data on each database, and write-behind processes in front of it.

use std::{
    fmt::Display,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use counter_check::suite::wrapped;
use counter_check::{
    servers::{Kind, shared_url, unique_prefix},
    suite::{Process, Subject, share},
};
use counter_core::{Counters, Key, Result, WriteBehindStats};
use counter_memory::{Drained, JournalMode, VolatileStore, WriteBehind, WriteBehindConfig};
use counter_sql::{SqlConfig, SqlStore};
use tempfile::TempDir;

use crate::remote::Remote;

pub const NO_JOURNAL: Option<JournalMode> = None;
pub const WRITTEN: Option<JournalMode> = Some(JournalMode::Written);
pub const SYNCED: Option<JournalMode> = Some(JournalMode::Synced);

/// Long enough that a busy machine fails no call.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const NEVER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy)]
pub enum Database {
    Volatile,
    Sqlite,
    Postgres,
    Mysql,
}

/// Makes a test of each function for each SQL database, with and without a journal.
macro_rules! on_every_stack {
    ($($test:ident),+ $(,)?) => {
        on_every_stack!(@ [] sqlite, Sqlite, NO_JOURNAL, $($test)+);
        on_every_stack!(@ [] sqlite_written, Sqlite, WRITTEN, $($test)+);
        on_every_stack!(@ [#[ignore = "needs PostgreSQL"]] postgres, Postgres, NO_JOURNAL, $($test)+);
        on_every_stack!(@ [#[ignore = "needs PostgreSQL"]] postgres_written, Postgres, WRITTEN, $($test)+);
        on_every_stack!(@ [#[ignore = "needs MariaDB or MySQL"]] mysql, Mysql, NO_JOURNAL, $($test)+);
        on_every_stack!(@ [#[ignore = "needs MariaDB or MySQL"]] mysql_written, Mysql, WRITTEN, $($test)+);
    };
    (@ $attributes:tt $name:ident, $database:ident, $journal:ident, $($test:ident)+) => {
        mod $name {
            $(crate::stack::on_every_stack!(@one $attributes $database, $journal, $test);)+
        }
    };
    (@one [$($attribute:tt)*] $database:ident, $journal:ident, $test:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        $($attribute)*
        async fn $test() -> counter_core::Result<()> {
            use crate::stack::{Database, Stack, $journal};
            super::$test(Stack::new(Database::$database, $journal)).await
        }
    };
}
pub(crate) use on_every_stack;

pub struct Stack {
    /// `None` for the volatile store.
    pub url: Option<String>,
    pub prefix: String,
    pub journal: Option<JournalMode>,
    pub folder: TempDir,
    volatile: Counters,
}

impl Stack {
    pub fn new(database: Database, journal: Option<JournalMode>) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("test.db");
        Self {
            url: match database {
                Database::Volatile => None,
                Database::Sqlite => Some(format!("sqlite://{}?mode=rwc", file.display())),
                Database::Postgres => Some(shared_url(Kind::Postgres)),
                Database::Mysql => Some(shared_url(Kind::Mysql)),
            },
            prefix: unique_prefix(),
            journal,
            folder,
            volatile: Counters::new(VolatileStore::new()),
        }
    }

    pub fn volatile(journal: Option<JournalMode>) -> Self {
        Self::new(Database::Volatile, journal)
    }

    /// A connection of its own, straight to the data.
    pub async fn database(&self) -> Result<Counters> {
        match &self.url {
            Some(url) => open_sql(url, &self.prefix).await,
            None => Ok(wrapped(Remote::to(share(&self.volatile)))),
        }
    }

    pub async fn stored(&self, keys: &[Key]) -> Result<Vec<i64>> {
        let database = self.database().await?;
        let values = database.get_many(keys).await?;
        database.close().await.map(|()| values)
    }

    pub fn journal_directory(&self, process: usize) -> PathBuf {
        self.folder.path().join(format!("journals/{process}"))
    }

    pub fn with_journal(&self, process: usize, config: WriteBehindConfig) -> WriteBehindConfig {
        match self.journal {
            Some(mode) => (config.journal(self.journal_directory(process))).journal_mode(mode),
            None => config.journal_mode(JournalMode::None),
        }
    }

    /// A process, and the controls of its link to the database.
    pub async fn open(
        &self,
        process: usize,
        config: WriteBehindConfig,
    ) -> Result<(Counters, Remote)> {
        let remote = Remote::to(self.database().await?);
        let config = self.with_journal(process, config);
        Ok((open(wrapped(remote.clone()), config).await?, remote))
    }

    /// A process that does the work and dies: its runtime ends before its store is dropped.
    pub fn crash_after(
        &self,
        process: usize,
        config: WriteBehindConfig,
        work: impl AsyncFnOnce(&Counters) -> Result<()> + Send,
    ) -> Result<()> {
        let live = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            let (store, _) = runtime.block_on(self.open(process, config))?;
            let worked = runtime.block_on(work(&store));
            drop(runtime);
            worked
        };
        std::thread::scope(|scope| scope.spawn(live).join().unwrap())
    }

    /// The names in a process's folder, sorted.
    pub fn files(&self, process: usize) -> Vec<String> {
        let entries = self.journal_directory(process).read_dir().unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Stores what dead processes left in a process's folder.
    pub async fn drain(&self, process: usize, anyway: bool) -> Result<Drained> {
        let (database, config) = (self.database().await?, self.with_journal(process, manual()));
        match anyway {
            true => WriteBehind::drain_anyway(&database, config).await,
            false => WriteBehind::drain(&database, config).await,
        }
    }
}

pub async fn open(backing: Counters, config: WriteBehindConfig) -> Result<Counters> {
    WriteBehind::open(backing, config).await.map(Counters::new)
}

pub async fn open_sql(url: &str, prefix: &str) -> Result<Counters> {
    let config = SqlConfig::new(url).table_prefix(prefix).deadline(PATIENCE);
    SqlStore::open(config).await.map(Counters::new)
}

/// Nothing is flushed or refreshed unless the test asks.
pub fn manual() -> WriteBehindConfig {
    let config = WriteBehindConfig::new()
        .deadline(PATIENCE)
        .journal_mode(JournalMode::Written);
    config.flush_interval(NEVER).refresh_interval(NEVER)
}

/// Flushes, refreshes, evictions and rewrites of the journal all happen within a short test.
pub fn restless() -> WriteBehindConfig {
    WriteBehindConfig::new()
        .deadline(PATIENCE)
        .journal_mode(JournalMode::Written)
        .heartbeat_interval(Duration::from_millis(200))
        .flush_interval(Duration::from_millis(20))
        .refresh_interval(Duration::from_millis(20))
        .chunk_keys(500)
        .chunk_pause(Duration::from_millis(1))
        .cached_keys(50)
        .journal_rewrite_bytes(16_384)
}

pub async fn subject(database: Database, journal: Option<JournalMode>) -> Subject {
    let stack = Arc::new(Stack::new(database, journal));
    Subject::new(move |process: Process| {
        let stack = Arc::clone(&stack);
        async move {
            let config = stack.with_journal(process.number(), restless());
            open(process.link(stack.database().await?), config).await
        }
    })
}

pub fn key(id: impl Display) -> Key {
    Key::new("n", id).unwrap()
}

pub fn keys(count: usize) -> Vec<Key> {
    (0..count).map(key).collect()
}

/// Their adds take more of a journal than its reserve has to spare.
pub fn long_keys() -> Vec<Key> {
    (0..500).map(|id| key(format!("{id:0400}"))).collect()
}

pub async fn record_each(store: &Counters, keys: &[Key]) -> Result<()> {
    for key in keys {
        store.record(key, 1).await?;
    }
    Ok(())
}

pub fn stats(store: &Counters) -> WriteBehindStats {
    store.stats().write_behind.unwrap()
}

pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !is_so().await {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[track_caller]
pub fn assert_says(error: &counter_core::Error, phrases: &[&str]) {
    for phrase in phrases {
        assert!(
            error.message().contains(phrase),
            "no {phrase:?} in: {error}"
        );
    }
}
