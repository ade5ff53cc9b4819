//! The servers of a whole suite.

use std::collections::BTreeMap;

use sqlx::Connection;
use tokio::runtime::Runtime;

use super::{cell::Cell, failure::Failure, subject::Database};
use crate::servers::{Kind, Server, ServerConfig};

pub fn config(kind: Kind) -> ServerConfig {
    match kind {
        // Without a synced binary log, InnoDB shows a commit to readers before it is durable.
        Kind::Mysql => ServerConfig::new(kind).args(["--log-bin=binlog", "--sync-binlog=1"]),
        _ => ServerConfig::new(kind),
    }
}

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
            is_needed.then(|| config(kind).start()).transpose()
        };
        let redis = start(Kind::Redis, &|it| {
            it.subject.has_redis || it.database.is_redis()
        })?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        Ok(Self {
            postgres: start(Kind::Postgres, &|it| it.database.is_postgres())?,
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

    /// The server that the runs share. Each run on Redis or behind a pooler starts its own.
    pub fn server(&mut self, database: Database) -> Option<&mut Server> {
        match database {
            Database::Sqlite
            | Database::PostgresPooled
            | Database::Redis
            | Database::RedisSentinel
            | Database::RedisCluster => None,
            Database::Postgres => self.postgres.as_mut(),
            Database::Mariadb => self.mariadb.as_mut(),
        }
    }
}
