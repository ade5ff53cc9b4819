//! The Redis servers that one run gets for itself, as its store or as its cache.

use std::{path::Path, time::Duration};

use super::{failure::Failure, subject::Database};
use crate::servers::{Cluster, ClusterConfig, Kind, Proxy, SentinelGroup, Server, ServerConfig};

/// No busy machine may start a failover that the suite has not asked for.
pub const CALM_TIMEOUT: Duration = Duration::from_secs(20);

pub enum Deployment {
    Single(Box<Server>),
    Sentinel(Box<SentinelGroup>),
    Cluster(Cluster),
}

impl Deployment {
    pub fn cache(can_fail_over: bool) -> Result<Self, Failure> {
        let config = ServerConfig::new(Kind::Redis).setting("save", "");
        Ok(match can_fail_over {
            true => Self::Sentinel(SentinelGroup::start(config)?.into()),
            false => Self::Single(config.start()?.into()),
        })
    }

    /// Nothing for a SQL database.
    pub fn store(database: Database, folder: &Path) -> Result<Option<Self>, Failure> {
        let config = (ServerConfig::store(Kind::Redis).setting("appendfsync", "always"))
            .in_folder(folder)
            .setting("save", "")
            // The file only grows, so an earlier length of it is an earlier state.
            .setting("auto-aof-rewrite-percentage", 0);
        let deployment = match database {
            Database::Sqlite
            | Database::Postgres
            | Database::PostgresPooled
            | Database::Mariadb => return Ok(None),
            Database::Redis => Self::Single(config.start()?.into()),
            Database::RedisSentinel => Self::Sentinel(SentinelGroup::start(config)?.into()),
            Database::RedisCluster => {
                let config = ClusterConfig::new(config).node_timeout(CALM_TIMEOUT);
                Self::Cluster(config.start()?)
            }
        };
        deployment.set_timeout(CALM_TIMEOUT)?;
        Ok(Some(deployment))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Single(server) => server.url(),
            Self::Sentinel(group) => group.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    /// One client's way to all the servers.
    pub fn proxy(&self) -> Result<Proxy, Failure> {
        let sentinel = match self {
            Self::Single(server) => return Ok(Proxy::to(&server.url())?),
            Self::Sentinel(group) => Some(group.sentinel()),
            Self::Cluster(_) => None,
        };
        let servers = sentinel.into_iter().chain(self.nodes());
        let ports = Vec::from_iter(servers.map(Server::port));
        Ok(Proxy::to_all(&self.url(), &ports)?)
    }

    pub fn nodes(&self) -> &[Server] {
        match self {
            Self::Single(server) => std::slice::from_ref(&**server),
            Self::Sentinel(group) => group.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub fn node_mut(&mut self, number: usize) -> &mut Server {
        match self {
            Self::Single(server) => server,
            Self::Sentinel(group) => group.node_mut(number),
            Self::Cluster(cluster) => cluster.node_mut(number),
        }
    }

    pub fn primaries(&self) -> Result<Vec<usize>, Failure> {
        Ok(match self {
            Self::Single(_) => vec![0],
            Self::Sentinel(group) => vec![group.primary()?],
            Self::Cluster(cluster) => cluster.primaries()?,
        })
    }

    pub fn replica_of(&self, primary: usize) -> Result<usize, Failure> {
        let replica = match self {
            Self::Single(_) => None,
            Self::Sentinel(_) => Some(1 - primary),
            Self::Cluster(cluster) => cluster.replicas_of(primary)?.pop(),
        };
        Ok(replica.ok_or("a primary has no replica")?)
    }

    /// How long a primary is silent before it is replaced.
    pub fn set_timeout(&self, timeout: Duration) -> Result<(), Failure> {
        match self {
            Self::Single(_) => {}
            Self::Sentinel(group) => group.set_timeout(timeout)?,
            Self::Cluster(cluster) => cluster.set_node_timeout(timeout)?,
        }
        Ok(())
    }

    pub fn await_failover(&self, old: usize) -> Result<usize, Failure> {
        Ok(match self {
            Self::Single(_) => return Err("one server cannot fail over".into()),
            Self::Sentinel(group) => group.await_failover(old)?,
            Self::Cluster(cluster) => cluster.await_failover(old)?,
        })
    }

    /// Waits until every server serves in its role again.
    pub fn heal(&self) -> Result<(), Failure> {
        match self {
            Self::Single(_) => {}
            Self::Sentinel(group) => {
                group.demote_former_primary()?;
                group.await_health()?;
            }
            Self::Cluster(cluster) => cluster.await_health()?,
        }
        Ok(())
    }
}
