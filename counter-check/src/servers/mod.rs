//! Throwaway PostgreSQL, MariaDB or MySQL, and Redis or Valkey servers on loopback, Clusters of the
//! last two, the poolers that stand in front of them, and a proxy that breaks connections to them.
//! For Unix.
//!
//! Starting, killing and restarting a server block the calling thread.
//!
//! ```no_run
//! use counter_check::servers::{Kind, Proxy, Server};
//!
//! let mut server = Server::start(Kind::Postgres)?;
//! let proxy = Proxy::to(&server.url())?;
//! proxy.drop_reply_to("COMMIT");
//! // ... write through `proxy.url()` ...
//! assert_eq!(proxy.fired().dropped_replies, 1);
//! server.restart()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod asking;
mod cluster;
mod config;
mod launch;
mod ports;
mod process;
mod programs;
mod proxy;
mod resharding;
mod sentinel;
mod server;
mod upstream;

use std::{env, fmt};

pub use cluster::{Cluster, ClusterConfig, SLOTS};
pub use config::ServerConfig;
pub use ports::free_port;
pub use proxy::{Fired, Proxy};
pub use resharding::SlotMover;
pub use sentinel::SentinelGroup;
pub use server::Server;

/// The environment variable that holds the path of Oracle's `mysqld`.
pub const ORACLE_MYSQLD: &str = "COUNTER_TEST_ORACLE_MYSQLD";

/// The environment variable that holds the path of `valkey-server`.
pub const VALKEY_SERVER: &str = "COUNTER_TEST_VALKEY_SERVER";

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// PostgreSQL.
    Postgres,
    /// MariaDB or Oracle's MySQL, whichever comes first on `PATH`.
    Mysql,
    /// Redis or Valkey, whichever comes first on `PATH`.
    Redis,
    /// PgBouncer in transaction mode, in front of PostgreSQL.
    PgBouncer,
    /// Oracle's MySQL, whose program the variable [`ORACLE_MYSQLD`] names.
    OracleMysql,
    /// A [`Cluster`] of [`Redis`](Self::Redis) servers.
    RedisCluster,
    /// Valkey, whose program the variable [`VALKEY_SERVER`] names, or else `PATH` has.
    Valkey,
    /// A [`Cluster`] of [`Valkey`](Self::Valkey) servers.
    ValkeyCluster,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Postgres,
        Self::Mysql,
        Self::Redis,
        Self::PgBouncer,
        Self::OracleMysql,
        Self::RedisCluster,
        Self::Valkey,
        Self::ValkeyCluster,
    ];

    /// The kind of a Cluster's nodes, and any other kind itself.
    #[must_use]
    pub fn node(self) -> Self {
        match self {
            Self::RedisCluster => Self::Redis,
            Self::ValkeyCluster => Self::Valkey,
            other => other,
        }
    }

    /// The environment variable that names the server which tests share.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Postgres => "COUNTER_TEST_POSTGRES_URL",
            Self::Mysql => "COUNTER_TEST_MYSQL_URL",
            Self::Redis => "COUNTER_TEST_REDIS_URL",
            Self::PgBouncer => "COUNTER_TEST_PGBOUNCER_URL",
            Self::OracleMysql => "COUNTER_TEST_ORACLE_MYSQL_URL",
            Self::RedisCluster => "COUNTER_TEST_REDIS_CLUSTER_URL",
            Self::Valkey => "COUNTER_TEST_VALKEY_URL",
            Self::ValkeyCluster => "COUNTER_TEST_VALKEY_CLUSTER_URL",
        }
    }

    /// The URL in that variable, unless it is unset or empty.
    pub fn configured_url(self) -> Option<String> {
        env::var(self.variable()).ok().filter(|url| !url.is_empty())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "PostgreSQL",
            Self::Mysql => "MariaDB or MySQL",
            Self::Redis => "Redis",
            Self::PgBouncer => "PgBouncer",
            Self::OracleMysql => "Oracle's MySQL",
            Self::RedisCluster => "Redis Cluster",
            Self::Valkey => "Valkey",
            Self::ValkeyCluster => "Valkey Cluster",
        })
    }
}

/// The URL of the server that tests share. Use it under a [`unique_prefix`], and never stop or
/// flush it.
///
/// # Panics
/// If its [variable](Kind::variable) is unset, so that a test without its server fails.
#[track_caller]
pub fn shared_url(kind: Kind) -> String {
    let Some(url) = kind.configured_url() else {
        panic!(
            "this test needs {kind}: set {}, or run it under `counter-check servers --`",
            kind.variable()
        );
    };
    url
}

/// A prefix for tables or keys that no other test has: 18 characters of `a-z0-9_`, first a letter.
pub fn unique_prefix() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("t{:016x}_", high ^ low)
}
