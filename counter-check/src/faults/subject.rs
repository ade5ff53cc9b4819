//! What the suite runs, and where.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::ValueEnum;
use counter_core::{Counters, Durability, Guarantee, Result};
use counter_sql::SqlStore;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};

use super::{
    exec::program::Program,
    fault::Fault,
    workload::{Repertoire, Workload},
};
use crate::{history::Time, promise};

/// A database that the suite can provide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Database {
    /// A file, which needs no server.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// PostgreSQL behind PgBouncer in transaction mode.
    PostgresPooled,
    /// MariaDB, or Oracle's MySQL if that comes first on `PATH`.
    Mariadb,
    /// One server of Redis, or of Valkey if that comes first on `PATH`. It syncs every write.
    Redis,
    /// The same with a replica and a Sentinel.
    RedisSentinel,
    /// A Cluster of such servers: three primaries with a replica each.
    RedisCluster,
}

impl Database {
    pub(super) const SQL: [Self; 4] = [
        Self::Sqlite,
        Self::Postgres,
        Self::PostgresPooled,
        Self::Mariadb,
    ];
    pub(super) const REDIS: [Self; 3] = [Self::Redis, Self::RedisSentinel, Self::RedisCluster];

    pub(super) fn all() -> Vec<Self> {
        [&Self::SQL[..], &Self::REDIS].concat()
    }

    pub(super) fn is_redis(self) -> bool {
        Self::REDIS.contains(&self)
    }

    pub(super) fn is_postgres(self) -> bool {
        matches!(self, Self::Postgres | Self::PostgresPooled)
    }

    /// The application's own statements are prepared, which not every pooler can follow.
    pub(super) fn suits(self, workload: Workload) -> bool {
        self != Self::PostgresPooled || !workload.has_rows()
    }

    pub(super) fn has_replicas(self) -> bool {
        matches!(self, Self::RedisSentinel | Self::RedisCluster)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::PostgresPooled => "postgres-pooled",
            Self::Mariadb => "mariadb",
            Self::Redis => "redis",
            Self::RedisSentinel => "redis-sentinel",
            Self::RedisCluster => "redis-cluster",
        }
    }
}

/// Where one client process opens its store. The data is new in each run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub(super) database_url: String,
    pub(super) redis_url: Option<String>,
    pub(super) prefix: String,
    pub(super) shared_folder: PathBuf,
    pub(super) own_folder: PathBuf,
}

impl Place {
    /// The database. For a server, it leads through this process's proxy.
    pub fn database_url(&self) -> &str {
        &self.database_url
    }

    /// Redis, for a subject [`with_redis`](Subject::with_redis).
    pub fn redis_url(&self) -> Option<&str> {
        self.redis_url.as_deref()
    }

    /// What this run's tables and keys must start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// A folder that all the run's processes share.
    pub fn shared_folder(&self) -> &Path {
        &self.shared_folder
    }

    /// A folder that only this process uses, and finds again after a crash.
    pub fn own_folder(&self) -> &Path {
        &self.own_folder
    }
}

/// A store, and the SQL store under it if the application is to count in its own transactions.
pub(super) type Opened = (Counters, Option<SqlStore>);

/// A store for the suite to run. It is held to the guarantee that it declares.
#[derive(Clone)]
#[must_use]
pub struct Subject {
    pub(super) name: String,
    pub(super) open: Arc<dyn Fn(Place) -> BoxFuture<'static, Result<Opened>> + Send + Sync>,
    pub(super) databases: Vec<Database>,
    pub(super) processes: u32,
    pub(super) has_redis: bool,
    pub(super) has_escrow: bool,
    /// Whether it may write to its folders.
    pub(super) keeps_files: bool,
    /// Whether all its data is in the SQL store's tables, which the suite can back up.
    pub(super) has_our_tables: bool,
    pub(super) workloads: Vec<Workload>,
    pub(super) repertoire: Repertoire,
    /// What it runs, if it is a program of its own.
    pub(super) program: Option<Program>,
    /// Whether it is expected to fail.
    pub(super) is_recipe: bool,
    /// The faults that it is run under, unless others are asked for.
    pub(super) usual_faults: Vec<Fault>,
    /// What the manual says of a shipped store, so that it cannot lower its own standard.
    pub(super) documented: Option<Guarantee>,
    /// What the manual says a crash may lose, if that is less than its staleness.
    pub(super) longest_loss: Option<Duration>,
}

impl Subject {
    /// A store that three processes share, on SQLite or on files of its own.
    ///
    /// The name is letters, digits and `-`. `open` runs in each client process, again after each
    /// crash, and until it succeeds.
    pub fn new<F>(name: &str, open: impl Fn(Place) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Counters>> + Send + 'static,
    {
        Self::with_sql(name, move |place| open(place).map_ok(|it| (it, None)))
    }

    pub(super) fn with_sql<F>(name: &str, open: impl Fn(Place) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Opened>> + Send + 'static,
    {
        // Few stores of others make a promise about their disk or their clock.
        let faults = Fault::value_variants().iter().copied();
        let usual_faults = faults.filter(|it| !Fault::OF_THE_MACHINE.contains(it));
        Self {
            name: name.into(),
            open: Arc::new(move |place| open(place).boxed()),
            databases: vec![Database::Sqlite],
            processes: 3,
            has_redis: false,
            has_escrow: false,
            keeps_files: true,
            has_our_tables: false,
            workloads: vec![Workload::Hits, Workload::Capped],
            repertoire: Repertoire::Everything,
            program: None,
            is_recipe: false,
            usual_faults: usual_faults.collect(),
            documented: None,
            longest_loss: None,
        }
    }

    /// The databases that it can run on.
    pub fn databases(self, databases: &[Database]) -> Self {
        let databases = databases.into();
        Self { databases, ..self }
    }

    /// Runs it in one process. A buffered store must then be linearizable between crashes.
    pub fn alone(self) -> Self {
        let processes = 1;
        Self { processes, ..self }
    }

    /// Also runs the gateway, for a store that keeps reservations and expires them in `maintain`.
    pub fn with_reservations(mut self) -> Self {
        self.workloads.retain(|it| *it != Workload::Gateway);
        self.workloads.push(Workload::Gateway);
        self
    }

    /// Marks it as wrong on purpose, so that the suite fails unless some run catches it. It is sent
    /// no tokens.
    pub fn expected_to_fail(self) -> Self {
        Self {
            is_recipe: true,
            repertoire: Repertoire::NoTokens,
            ..self
        }
    }

    /// Gives it a Redis as a cache, and that server's faults.
    pub fn with_redis(self) -> Self {
        let has_redis = true;
        Self { has_redis, ..self }
    }

    /// Fails if the manual says something else of it on this database.
    pub(super) fn check_declared(
        &self,
        declared: Guarantee,
        database: Database,
    ) -> Result<(), String> {
        let most = match database.has_replicas() {
            true => Durability::Replicated,
            false => Durability::Durable,
        };
        let due = |it: Guarantee| Guarantee::new(it.freshness(), it.durability().weaker(most));
        match self.documented.map(due).filter(|it| *it != declared) {
            Some(due) => Err(format!(
                "the store declares {declared:?} in place of {due:?}"
            )),
            None => Ok(()),
        }
    }

    /// The age of the oldest add that a crash may lose.
    pub(super) fn loss_bound(&self, guarantee: Guarantee) -> Time {
        // What other processes must have seen by then must have been stored.
        (self.longest_loss).map_or(promise::staleness(guarantee), promise::nanoseconds)
    }

    pub(super) fn can_meet(&self, fault: Fault, database: Database) -> bool {
        use Fault::*;
        let is_file = database == Database::Sqlite;
        match fault {
            Calm | KillClient | PauseClient | JumpClock | Mixed => true,
            KillDatabase | Delay | Partition | DropReply | DropAnyReply => !is_file,
            CancelStatements | JumpDatabaseClock => {
                database.is_postgres() || database == Database::Mariadb
            }
            KillPooler | PostgresFailover => database == Database::PostgresPooled,
            MariadbFailover => database == Database::Mariadb,
            HoldLock => self.has_our_tables,
            // The suite retires dead writers, and could hang if it mapped a file of its own disk.
            PowerLoss => !(database.has_replicas() || self.has_escrow && is_file),
            FullDisk => self.keeps_files || is_file,
            RestoreBackup => self.has_our_tables && !self.has_escrow,
            OldFile => database.is_redis(),
            Failover | FailoverLagging | FailoverFrozen => database.has_replicas(),
            Reshard => database == Database::RedisCluster,
            // Recipe (a) does not speak to Sentinels.
            RedisFailover => self.has_redis && !self.is_recipe,
            RedisKill | RedisFlush | RedisSnapshot | RedisEvict | RedisPartition => self.has_redis,
        }
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subject").field(&self.name).finish()
    }
}
