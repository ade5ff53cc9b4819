use std::sync::Arc;

use counter_core::{Error, ErrorKind, Result, StoreId};
use futures_util::future::select_ok;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisError,
    RedisResult, aio::MultiplexedConnection, cluster::ClusterClient,
};

use super::{
    RedisConnection,
    address::{Address, Topology},
    cluster::{self, Cluster},
    connection::{Wire, unavailable},
    layout::Layout,
};
use crate::{
    CacheConfig,
    protocol::{Connector, Timing},
};

/// The real [`Connector`].
pub struct RedisConnector {
    target: Target,
    layout: Arc<Layout>,
    timing: Timing,
}

enum Target {
    Single(Box<ConnectionInfo>),
    Sentinel {
        /// With the login of the servers that they watch.
        sentinels: Vec<ConnectionInfo>,
        login: RedisConnectionInfo,
        service: String,
    },
    Cluster(Box<ClusterClient>),
}

impl RedisConnector {
    /// A connector to the entries of the store with this id. It does not connect yet.
    ///
    /// # Errors
    /// If the configuration is invalid.
    pub fn new(config: &CacheConfig, store: StoreId) -> Result<Self> {
        let settings = config.settings()?;
        let timing = settings.timing;
        Ok(Self {
            target: Target::new(settings.address, timing)?,
            layout: Arc::new(Layout::new(&settings.prefix, store, timing.ttl)),
            timing,
        })
    }

    /// The times that the configuration asks for.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    async fn dial(&self, node: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        // The protocol puts its own limit on every call.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timing.timeout))
            .set_response_timeout(None);
        let client = Client::open(node)?;
        client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    async fn probed(&self, wire: RedisResult<Wire>) -> Result<RedisConnection> {
        let connection = RedisConnection::new(wire.map_err(refusal)?, self.layout.clone());
        connection.probe().await.map_err(refusal)?;
        Ok(connection)
    }

    /// A Sentinel that is behind names a replica, which fails the probe.
    async fn through(
        &self,
        sentinel: &ConnectionInfo,
        login: &RedisConnectionInfo,
        service: &str,
    ) -> Result<RedisConnection> {
        let dialled = self.dial(sentinel.clone().set_redis_settings(login.clone()));
        let mut watcher = dialled.await.map_err(refusal)?;
        let mut ask = redis::cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        let place: Option<(String, u16)> = ask.query_async(&mut watcher).await.map_err(refusal)?;
        let unknown = || Error::invalid(format!("the Sentinel knows no service {service:?}"));
        let primary = moved(sentinel, place.ok_or_else(unknown)?);
        self.probed(self.dial(primary).await.map(Wire::Server))
            .await
    }
}

impl Connector for RedisConnector {
    type Connection = RedisConnection;

    async fn connect(&self) -> Result<RedisConnection> {
        match &self.target {
            Target::Single(node) => {
                let dialled = self.dial((**node).clone()).await;
                self.probed(dialled.map(Wire::Server)).await
            }
            Target::Sentinel {
                sentinels,
                login,
                service,
            } => {
                // All at once, so that a silent Sentinel delays nothing.
                let mut attempts = Vec::new();
                for sentinel in sentinels {
                    attempts.push(Box::pin(self.through(sentinel, login, service)));
                }
                Ok(select_ok(attempts).await?.0)
            }
            Target::Cluster(client) => {
                let dialled = Cluster::connect(client).await;
                self.probed(dialled.map(Wire::Cluster)).await
            }
        }
    }
}

impl Target {
    fn new(address: Address, timing: Timing) -> Result<Self> {
        let nodes = address.nodes;
        let seeds = cluster::builder(nodes.clone(), timing.timeout);
        #[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
        let (nodes, seeds) = match (&address.tls, &address.topology) {
            (None, _) => (nodes, seeds),
            (Some(files), topology) => {
                let certificates = super::tls::certificates(files)?;
                let secure = |node| super::tls::secure(node, &certificates);
                let nodes = nodes.into_iter().map(secure).collect::<Result<_>>()?;
                match topology {
                    Topology::Cluster => (nodes, super::tls::secure_cluster(seeds, certificates)?),
                    _ => (nodes, seeds),
                }
            }
        };
        Ok(match address.topology {
            Topology::Single => Self::Single(Box::new(nodes[0].clone())),
            Topology::Sentinel { service, login } => Self::Sentinel {
                sentinels: nodes,
                login,
                service,
            },
            Topology::Cluster => {
                let unusable = |error| Error::invalid(format!("the cache URL: {error}"));
                Self::Cluster(Box::new(seeds.build().map_err(unusable)?))
            }
        })
    }
}

/// The same transport and login, at another place.
fn moved(node: &ConnectionInfo, place: (String, u16)) -> ConnectionInfo {
    let mut address = node.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = place;
    }
    node.clone().set_addr(address)
}

/// Tells a set-up that will never work from a server that is away.
fn refusal(error: RedisError) -> Error {
    // The cluster client passes a seed's refusal on as text only.
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let cause = if says(&["AuthenticationFailed", "WRONGPASS", "NOAUTH"]) {
        "Redis refused the user or the password"
    } else if says(&[
        "NoPerm",
        "NOPERM",
        "user executing the script",
        "ACL failure",
    ]) {
        "the Redis user may not use a command or the key prefix"
    } else if matches!(error.code(), Some("CROSSSLOT")) {
        "the server is part of a Cluster, so the URL must start with redis+cluster://"
    } else if says(&["cluster support disabled"]) {
        "the server is not part of a Cluster"
    } else if says(&["switch database"]) {
        "Redis refused the database number"
    } else {
        return unavailable(error);
    };
    Error::new(ErrorKind::Invalid, format!("{cause} ({text})")).with_source(error)
}
