//! A Cluster connection that owns up to reconnecting.
//!
//! The cluster client follows redirections, which keeps publishes exact while slots move. It also
//! reconnects without a word, and a node may be back with old data. Every connect starts by
//! resolving a name, so the resolver is where we learn of it.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use redis::{
    Cmd, RedisFuture, RedisResult, Value,
    cluster::{ClusterClient, ClusterConfig},
    cluster_async::ClusterConnection,
    cluster_routing::{
        MultipleNodeRoutingInfo, ResponsePolicy, Route, RoutingInfo, SingleNodeRoutingInfo,
        SlotAddr,
    },
    io::{AsyncDNSResolver, tcp::TcpSettings},
};

use super::{
    fault::Fault,
    files::Access,
    greeting::{Greeting, hello},
};

pub(super) struct Cluster {
    connection: ClusterConnection,
    dials: Arc<AtomicU64>,
    dials_at_start: u64,
}

struct CountingResolver(Arc<AtomicU64>);

fn client(access: &Access, timeout: Duration) -> Result<ClusterClient, Fault> {
    let builder = ClusterClient::builder(access.nodes.clone())
        .tcp_settings(TcpSettings::default().set_nodelay(true))
        .connection_timeout(timeout)
        .response_timeout(timeout)
        // Enough for a MOVED and then an ASK. The default waits over a second between tries.
        .retries(3)
        .min_retry_wait(1)
        .max_retry_wait(10);
    #[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
    let builder = match &access.certificates {
        Some(certificates) => super::tls::secure_cluster(builder, certificates.clone())?,
        None => builder,
    };
    builder.build().map_err(|error| {
        let message = format!("the cache's URL does not suit a Cluster: {error}");
        Fault::lasting("topology", message, "write it as redis+cluster://host:port")
    })
}

impl Cluster {
    pub async fn connect(
        access: &Access,
        name: &str,
        timeout: Duration,
    ) -> Result<(Self, Greeting), Fault> {
        let dials = Arc::new(AtomicU64::new(0));
        let config = ClusterConfig::new().set_dns_resolver(CountingResolver(dials.clone()));
        let client = client(access, timeout)?;
        let mut connection = client.get_async_connection_with_config(config).await?;
        let mut ask_primaries = async |command| {
            let primaries = RoutingInfo::MultiNode((
                MultipleNodeRoutingInfo::AllMasters,
                Some(ResponsePolicy::AllSucceeded),
            ));
            let reply = connection.route_command(command, primaries).await;
            reply.and_then(Value::extract_error)
        };
        // Otherwise a user who may not send it would be found out only when a slot moves.
        ask_primaries(redis::cmd("ASKING")).await?;
        let protocol = access.nodes[0].redis_settings().protocol();
        let greeted = ask_primaries(hello(protocol, name)).await;
        let greeting = greeted.map_or(Greeting::Declined, |reply| Greeting::of(&reply));
        // Until every primary answers, each call on a dead one's keys would wait for it.
        ask_primaries(redis::cmd("PING")).await?;
        let dials_at_start = dials.load(Ordering::SeqCst);
        let cluster = Self {
            connection,
            dials,
            dials_at_start,
        };
        Ok((cluster, greeting))
    }

    /// Sends a command to the primary of `key`.
    pub async fn send(&self, command: Cmd, key: &[u8]) -> RedisResult<Value> {
        let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let mut connection = self.connection.clone();
        let reply = connection.route_command(command, RoutingInfo::SingleNode(route));
        reply.await?.extract_error()
    }

    /// Fails if a reply received so far may have come over a newer connection.
    pub fn check_unbroken(&self) -> RedisResult<()> {
        if self.dials.load(Ordering::SeqCst) == self.dials_at_start {
            return Ok(());
        }
        let cause = "the connection to a node was made anew";
        Err(io::Error::new(io::ErrorKind::ConnectionReset, cause).into())
    }
}

impl AsyncDNSResolver for CountingResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, port)).await?) as _) })
    }
}
