use std::sync::Arc;

use counter_core::{Result, StoreId};
use futures_util::future::select_ok;
use redis::{ConnectionAddr, ConnectionInfo, RedisConnectionInfo};

use super::{
    RedisConnection,
    address::{Address, Topology},
    cluster::Cluster,
    fault::{Fault, Outlook},
    files::Access,
    greeting::{Greeting, dial, greet},
    layout::Layout,
    probe::probe,
    wire::Wire,
};
use crate::{
    CacheConfig,
    protocol::{Connector, Timing},
};

/// The real [`Connector`].
pub struct RedisConnector {
    pub(super) address: Arc<Address>,
    layout: Arc<Layout>,
    timing: Timing,
    /// Held while files are read, so that a disk which hangs takes one thread, not one an attempt.
    reading: Arc<tokio::sync::Mutex<()>>,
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
            address: Arc::new(settings.address),
            layout: Arc::new(Layout::new(&settings.prefix, store, timing.ttl)),
            timing,
            reading: Arc::default(),
        })
    }

    /// The times that the configuration asks for.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub(super) async fn reach(&self) -> Result<RedisConnection, Fault> {
        let access = self.read_files().await?;
        let reached = match &self.address.topology {
            Topology::Single => match self.server(&access.nodes[0]).await {
                Err(fault) if fault.outlook == Outlook::ClusterNode => self.cluster(&access).await,
                reached => return reached,
            },
            Topology::Sentinel { service, login } => {
                // All at once, so that a silent Sentinel delays nothing.
                let mut attempts = Vec::new();
                for sentinel in &access.nodes {
                    attempts.push(Box::pin(self.through(sentinel, login, service)));
                }
                select_ok(attempts).await.map(|(first, _)| first)
            }
            Topology::Cluster => self.cluster(&access).await,
        };
        reached.map_err(|mut fault| {
            // During a failover, a Sentinel or a node that is behind names a replica.
            if fault.outlook == Outlook::Replica {
                fault.outlook = Outlook::Passing;
            }
            fault
        })
    }

    async fn read_files(&self) -> Result<Access, Fault> {
        let address = self.address.clone();
        if address.tls.is_none() && address.password_file.is_none() {
            return Access::read(&address);
        }
        let turn = self.reading.clone().lock_owned().await;
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Access::read(&address)
        });
        let ended = |error| Fault::unreachable(format!("the cache's files were not read: {error}"));
        read.await.map_err(ended)?
    }

    async fn server(&self, node: &ConnectionInfo) -> Result<RedisConnection, Fault> {
        let name = &self.address.client_name;
        let (server, greeting) = greet(node, name, self.timing.timeout).await?;
        self.probed(Wire::Server(server), greeting).await
    }

    async fn cluster(&self, access: &Access) -> Result<RedisConnection, Fault> {
        let name = &self.address.client_name;
        let (cluster, greeting) = Cluster::connect(access, name, self.timing.timeout).await?;
        self.probed(Wire::Cluster(cluster), greeting).await
    }

    async fn probed(&self, wire: Wire, greeting: Greeting) -> Result<RedisConnection, Fault> {
        probe(wire, greeting, self.layout.clone(), self.address.is_proxy).await
    }

    async fn through(
        &self,
        sentinel: &ConnectionInfo,
        login: &RedisConnectionInfo,
        service: &str,
    ) -> Result<RedisConnection, Fault> {
        let watcher = sentinel.clone().set_redis_settings(login.clone());
        let mut watcher = dial(&watcher, self.timing.timeout).await?;
        let mut ask = redis::cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        let place: Option<(String, u16)> = ask.query_async(&mut watcher).await?;
        let place = place.ok_or_else(|| {
            let message = format!("the Sentinel knows no service {service:?}");
            let remedy = "put the name from its `sentinel monitor` line in the URL";
            Fault::lasting("topology", message, remedy)
        })?;
        self.server(&moved(sentinel, place)).await
    }
}

impl Connector for RedisConnector {
    type Connection = RedisConnection;

    async fn connect(&self) -> Result<RedisConnection> {
        self.reach().await.map_err(Fault::into_error)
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
