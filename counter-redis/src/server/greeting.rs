//! Dialling one server, and asking what it is.

use std::{collections::HashMap, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ProtocolVersion,
    RedisConnectionInfo, RedisResult, Value, aio::MultiplexedConnection, from_redis_value,
    from_redis_value_ref,
};

use super::fault::{Fault, is_hang_up};

/// One hang-up may be an accident.
const HANG_UPS_OF_A_PROXY: usize = 2;

/// How the other end took HELLO, which every ACL user may send.
pub(super) enum Greeting {
    Redis {
        /// Such as `redis 7.0.15`.
        version: String,
    },
    /// By a proxy, or by a server on which the command is renamed.
    Declined,
    /// As twemproxy does on any command that it lacks.
    HungUp,
}

/// A connection that has logged in, and has sent nothing else that a proxy could take amiss.
pub(super) async fn dial(
    node: &ConnectionInfo,
    timeout: Duration,
) -> RedisResult<MultiplexedConnection> {
    let login = node.redis_settings().clone().set_skip_set_lib_name();
    let login = login.set_db(0).set_protocol(ProtocolVersion::RESP2);
    // The protocol puts its own limit on every call.
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(timeout))
        .set_response_timeout(None);
    let client = Client::open(node.clone().set_redis_settings(login))?;
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

/// A connection with the node's database and protocol, and with this name if the server takes one.
pub(super) async fn greet(
    node: &ConnectionInfo,
    name: &str,
    timeout: Duration,
) -> Result<(MultiplexedConnection, Greeting), Fault> {
    let (protocol, database) = (node.redis_settings().protocol(), node.redis_settings().db());
    let mut hang_ups = 0;
    let (mut server, greeting) = loop {
        let mut server = dial(node, timeout).await?;
        if hang_ups == HANG_UPS_OF_A_PROXY {
            // A server that is away behind a load balancer hangs up on this too.
            redis::cmd("PING").exec_async(&mut server).await?;
            break (server, Greeting::HungUp);
        }
        match hello(protocol, name).query_async(&mut server).await {
            Err(error) if is_hang_up(&error) => hang_ups += 1,
            reply => break (server, Greeting::read(reply)?),
        }
    };
    if protocol.supports_resp3() && !matches!(greeting, Greeting::Redis { .. }) {
        let message = "the Redis server or its proxy does not speak RESP3";
        let remedy = "take `protocol` out of the URL";
        return Err(Fault::lasting("protocol", message, remedy));
    }
    if database != 0 {
        let mut select = redis::cmd("SELECT");
        match select.arg(database).exec_async(&mut server).await {
            Err(error) if is_hang_up(&error) && matches!(greeting, Greeting::HungUp) => {
                let message = "the proxy in front of Redis takes no database number";
                let remedy = "take it out of the URL, and set it in the proxy (redis_db)";
                return Err(Fault::lasting("database", message, remedy));
            }
            selected => selected?,
        }
    }
    Ok((server, greeting))
}

/// The host and port of a service's primary.
pub(super) async fn primary_by_sentinel(
    sentinel: &ConnectionInfo,
    login: &RedisConnectionInfo,
    service: &str,
    timeout: Duration,
) -> Result<(String, u16), Fault> {
    let mut sentinel = dial(&sentinel.clone().set_redis_settings(login.clone()), timeout).await?;
    let mut ask = redis::cmd("SENTINEL");
    ask.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    let place: Option<(String, u16)> = ask.query_async(&mut sentinel).await?;
    place.ok_or_else(|| {
        let message = format!("the Sentinel knows no service {service:?}");
        let remedy = "put the name from its `sentinel monitor` line in the URL";
        Fault::lasting("topology", message, remedy)
    })
}

/// The same transport and login, at another place.
pub(super) fn moved(node: &ConnectionInfo, place: (String, u16)) -> ConnectionInfo {
    let mut address = node.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = place;
    }
    node.clone().set_addr(address)
}

pub(super) fn hello(protocol: ProtocolVersion, name: &str) -> Cmd {
    let mut hello = redis::cmd("HELLO");
    let number = if protocol.supports_resp3() { 3 } else { 2 };
    hello.arg(number).arg("SETNAME").arg(name);
    hello
}

impl Greeting {
    /// Fails for a Sentinel, a Cluster's node and a replica.
    fn read(reply: RedisResult<Value>) -> Result<Self, Fault> {
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                let is_declined = matches!(error.code(), Some("ERR" | "NOPROTO" | "NOPERM"));
                return match is_declined && !error.to_string().contains("max number") {
                    true => Ok(Self::Declined),
                    false => Err(error.into()),
                };
            }
        };
        match (field(&reply, "mode"), field(&reply, "role")) {
            (Some(mode), _) if mode == "cluster" => Err(Fault::cluster_node()),
            (Some(mode), _) if mode == "sentinel" => {
                let remedy = "write the URL as redis+sentinel://host:port/service";
                let message = "the Redis server is a Sentinel";
                Err(Fault::lasting("topology", message, remedy))
            }
            // Even one that takes writes, as they never reach the primary's other clients.
            (_, Some(role)) if role == "replica" => Err(Fault::replica()),
            _ => Ok(Self::of(&reply)),
        }
    }

    pub fn of(reply: &Value) -> Self {
        match ["server", "version", "id"].map(|name| field(reply, name)) {
            [Some(server), Some(version), Some(_)] => Self::Redis {
                version: format!("{server} {version}"),
            },
            _ => Self::Declined,
        }
    }
}

fn field(reply: &Value, name: &str) -> Option<String> {
    let mut fields: HashMap<String, Value> = from_redis_value_ref(reply).ok()?;
    from_redis_value(fields.remove(name)?).ok()
}
