//! The servers of a whole suite, and those that one run gets for itself.

use std::{
    collections::BTreeMap,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use redis::{FromRedisValue, cmd};
use sqlx::Connection;
use tokio::runtime::Runtime;

use super::{Database, Failure, cell::Cell};
use crate::servers::{Kind, Server, ServerConfig};

const SERVICE: &str = "counters";
const SET_UP_DEADLINE: Duration = Duration::from_secs(30);

pub struct Rig {
    postgres: Option<Server>,
    mariadb: Option<Server>,
    redis_version: Option<String>,
    pub runtime: Runtime,
}

impl Rig {
    /// Starts what the cells need, so that a missing program is told before any run.
    pub fn start(cells: &[Cell]) -> Result<Self, Failure> {
        let start = |kind, is_needed: &dyn Fn(&Cell) -> bool| {
            let is_needed = cells.iter().any(is_needed);
            // Without a synced binary log, InnoDB shows a commit to readers before it is durable.
            let logged = if kind == Kind::Mysql {
                &["--log-bin=binlog", "--sync-binlog=1"][..]
            } else {
                &[]
            };
            is_needed
                .then(|| ServerConfig::new(kind).args(logged.iter().copied()).start())
                .transpose()
        };
        let redis = start(Kind::Redis, &|cell| cell.subject.has_redis)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            postgres: start(Kind::Postgres, &|it| it.database == Database::Postgres)?,
            mariadb: start(Kind::Mysql, &|it| it.database == Database::Mariadb)?,
            redis_version: redis.map(|server| server.version().to_owned()),
            runtime: runtime.worker_threads(1).enable_all().build()?,
        })
    }

    pub fn versions(&self) -> Result<BTreeMap<&'static str, String>, Failure> {
        let sqlite = self.runtime.block_on(async {
            let mut connection = sqlx::SqliteConnection::connect("sqlite::memory:").await?;
            let version = sqlx::query_scalar("SELECT sqlite_version()");
            version.fetch_one(&mut connection).await
        })?;
        // MariaDB starts its answer with its own path.
        let of = |server: &Server| server.version().rsplit("Ver ").next().map(String::from);
        let versions = [
            ("counter-store", Some(env!("CARGO_PKG_VERSION").into())),
            ("SQLite", Some(sqlite)),
            ("PostgreSQL", self.postgres.as_ref().and_then(of)),
            ("MariaDB", self.mariadb.as_ref().and_then(of)),
            ("Redis", self.redis_version.clone()),
        ];
        let known = |(name, it): (_, Option<String>)| Some((name, it?.trim().to_owned()));
        Ok(versions.into_iter().filter_map(known).collect())
    }

    pub fn server(&mut self, database: Database) -> Option<&mut Server> {
        match database {
            Database::Sqlite => None,
            Database::Postgres => self.postgres.as_mut(),
            Database::Mariadb => self.mariadb.as_mut(),
        }
    }

    pub fn url(&mut self, database: Database, folder: &Path) -> String {
        let file = || format!("sqlite://{}", folder.join("counters.db").display());
        self.server(database)
            .map_or_else(file, |server| server.url())
    }
}

/// One run's Redis; for a failover, with a replica and a Sentinel.
pub struct Redis {
    pub primary: Server,
    pub standby: Option<(Server, Server)>,
}

impl Redis {
    pub fn start(can_fail_over: bool) -> Result<Self, Failure> {
        let config = || ServerConfig::new(Kind::Redis).args(["--save", ""]);
        let primary = config().args(["--repl-diskless-sync-delay", "0"]).start()?;
        let (mut standby, port) = (None, primary.port().to_string());
        if can_fail_over {
            let replica = config().args(["--replicaof", "127.0.0.1", &port]).start()?;
            set_up(|| Ok(info(&replica, "master_link_status")? == "up"))?;
            let sentinel = ServerConfig::new(Kind::Redis).redis_conf(format!(
                "sentinel monitor {SERVICE} 127.0.0.1 {port} 1\n\
                 sentinel down-after-milliseconds {SERVICE} 500\n\
                 sentinel failover-timeout {SERVICE} 2000\n"
            ));
            let sentinel = sentinel.args(["--sentinel"]).start()?;
            set_up(|| Ok(info(&sentinel, "master0")?.contains("slaves=1")))?;
            standby = Some((replica, sentinel));
        }
        Ok(Self { primary, standby })
    }

    pub fn sentinel_url(&self) -> Option<String> {
        let (_, sentinel) = self.standby.as_ref()?;
        Some(format!(
            "redis+sentinel://127.0.0.1:{}/{SERVICE}",
            sentinel.port()
        ))
    }
}

fn set_up(is_ready: impl FnMut() -> Result<bool, Failure>) -> Result<(), Failure> {
    let is_ready = within(SET_UP_DEADLINE, is_ready)?;
    Ok(is_ready
        .then_some(())
        .ok_or("Redis's replica did not come into step")?)
}

/// Whether the condition came true in time.
pub fn within(
    limit: Duration,
    mut is_true: impl FnMut() -> Result<bool, Failure>,
) -> Result<bool, Failure> {
    let deadline = Instant::now() + limit;
    while !is_true()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(5));
    }
    Ok(true)
}

pub fn ask<T: FromRedisValue>(server: &Server, words: &[&str]) -> Result<T, Failure> {
    let client = redis::Client::open(server.url())?;
    let mut connection = client.get_connection_with_timeout(SET_UP_DEADLINE)?;
    connection.set_read_timeout(Some(SET_UP_DEADLINE))?;
    Ok(cmd(words[0]).arg(&words[1..]).query(&mut connection)?)
}

pub fn info(server: &Server, field: &str) -> Result<String, Failure> {
    let all: redis::InfoDict = ask(server, &["INFO"])?;
    Ok(all.get(field).unwrap_or_default())
}
