use std::sync::Arc;

use counter_core::{Result, StoreId};
use futures_util::future::select_ok;
use redis::{ConnectionInfo, RedisConnectionInfo};

use super::{
    RedisConnection,
    address::{Address, Topology},
    cluster::Cluster,
    fault::{Fault, Outlook},
    files::{Access, Files},
    greeting::{Greeting, greet, moved, primary_by_sentinel},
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
    files: Files,
}

impl RedisConnector {
    /// A connector to the entries of the store with this id. It does not connect yet.
    ///
    /// # Errors
    /// If the configuration is invalid.
    pub fn new(config: &CacheConfig, store: StoreId) -> Result<Self> {
        let settings = config.settings()?;
        let timing = settings.timing;
        let address = Arc::new(settings.address);
        Ok(Self {
            files: Files::new(address.clone()),
            address,
            layout: Arc::new(Layout::new(&settings.prefix, store, timing.ttl)),
            timing,
        })
    }

    /// The times that the configuration asks for.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub(super) async fn reach(&self) -> Result<RedisConnection, Fault> {
        let access = self.files.read().await?;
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
        let place = primary_by_sentinel(sentinel, login, service, self.timing.timeout).await?;
        self.server(&moved(sentinel, place)).await
    }
}

impl Connector for RedisConnector {
    type Connection = RedisConnection;

    async fn connect(&self) -> Result<RedisConnection> {
        self.reach().await.map_err(Fault::into_error)
    }
}
