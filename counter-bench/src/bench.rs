//! The servers and settings of one run.

use std::{
    collections::HashMap,
    fmt,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use counter_check::servers::{Kind, Server, ServerConfig, unique_prefix};
use counter_store::{Config, Counters, Key, Selection};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Database {
    Sqlite,
    Postgres,
    Mariadb,
}

impl Database {
    pub const ALL: [Self; 3] = [Self::Sqlite, Self::Postgres, Self::Mariadb];

    pub fn server(self) -> Option<Kind> {
        match self {
            Self::Sqlite => None,
            Self::Postgres => Some(Kind::Postgres),
            Self::Mariadb => Some(Kind::Mysql),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Mariadb => "mariadb",
        })
    }
}

/// Starts each server when it is first needed, unless the environment names one, and stops them
/// when dropped.
pub struct Bench {
    pub rounds: usize,
    /// How long each side runs in a round.
    pub round_time: Duration,
    servers: Mutex<HashMap<Kind, Server>>,
    folder: TempDir,
}

impl Bench {
    pub fn new(rounds: usize, round_time: Duration) -> Result<Self> {
        Ok(Self {
            rounds,
            round_time,
            servers: Mutex::default(),
            folder: TempDir::new()?,
        })
    }

    /// The URL of a server; Redis runs without persistence.
    pub fn url(&self, kind: Kind) -> Result<String> {
        if let Some(url) = kind.configured_url() {
            return Ok(url);
        }
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(server) = servers.get(&kind) {
            return Ok(server.url());
        }
        let server = match kind {
            Kind::Redis => ServerConfig::new(kind).args(["--save", ""]).start()?,
            _ => Server::start(kind)?,
        };
        Ok(servers.entry(kind).or_insert(server).url())
    }

    /// The database's URL; for SQLite, a new file each time.
    pub fn database(&self, database: Database) -> Result<String> {
        match database.server() {
            Some(kind) => self.url(kind),
            None => Ok(format!("sqlite://{}", self.fresh_path().display())),
        }
    }

    /// An empty store. The deadline is long, as large cases keep a small machine busy.
    pub fn config(&self, database: Database) -> Result<Config> {
        let config = Config::new(self.database(database)?).table_prefix(unique_prefix());
        Ok(config.deadline(Duration::from_secs(120)))
    }

    /// A path that does not exist yet, and goes with the run.
    pub fn fresh_path(&self) -> PathBuf {
        self.folder.path().join(unique_prefix())
    }
}

/// The keys `views "0"`, `views "1"` and so on.
pub fn keys(count: usize) -> Result<Vec<Key>> {
    let keys = (0..count).map(|id| Key::new("views", id));
    Ok(keys.collect::<Result<_, _>>()?)
}

/// The sum of those keys in the backing store, after a flush.
pub async fn total(counters: &Counters) -> Result<i64> {
    counters.flush().await?;
    let stored = counters.list(&Selection::new("views")).await?;
    Ok(stored.iter().map(|entry| entry.value()).sum())
}

/// Seeded draws from those keys, the nth about 1/n as often as the first. They are made ahead, so
/// that drawing costs next to nothing.
pub struct Zipf {
    draws: Vec<Key>,
    next: usize,
}

impl Zipf {
    pub fn new(count: usize) -> Result<Self> {
        let (keys, mut random) = (keys(count)?, fastrand::Rng::with_seed(1));
        let mut rank = || ((count + 1) as f64).powf(random.f64()) as usize - 1;
        let draws = (0..1 << 16).map(|_| keys[rank().min(count - 1)].clone());
        Ok(Self {
            draws: draws.collect(),
            next: 0,
        })
    }

    pub fn draw(&mut self) -> &Key {
        self.next = (self.next + 1) & (self.draws.len() - 1);
        &self.draws[self.next]
    }
}
