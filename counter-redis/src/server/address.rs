//! One URL for a single server, a Sentinel set-up or a Cluster.
//!
//! No message here quotes the URL: when it is malformed, any part of it may be a password.

use std::{path::PathBuf, time::Duration};

use counter_core::protocol::duration;
use redis::{
    ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo,
    io::tcp::TcpSettings,
};

use super::query::Query;

const SCHEMES: &str = "it must start with redis://, redis+sentinel://, redis+cluster:// or \
                       redis+unix:// (rediss for TLS)";
const ALWAYS_VERIFIED: &str = "cannot be honoured, as Redis's certificate and name are always \
                               checked; give its authority as ca_file instead";
const CLIENT_NAME: &str = "counter-store";
const NO_TLS: &str = "TLS needs the `tls-rustls` or the `tls-native` feature";
const SENTINEL_PORT: u16 = 26379;

pub(crate) struct Address {
    pub topology: Topology,
    /// The server, the Sentinels or the Cluster's seeds, with the data servers' login.
    pub nodes: Vec<ConnectionInfo>,
    pub tls: Option<TlsFiles>,
    pub password_file: Option<PathBuf>,
    pub client_name: String,
    /// For a proxy that cannot be told from a server.
    pub is_proxy: bool,
}

pub(crate) enum Topology {
    Single,
    Sentinel {
        service: String,
        login: RedisConnectionInfo,
    },
    Cluster,
}

#[cfg_attr(
    not(any(feature = "tls-rustls", feature = "tls-native")),
    allow(dead_code, reason = "without TLS, a URL that has these is refused")
)]
pub(crate) struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The part of the configuration that a URL may carry.
pub(crate) struct Options {
    pub prefix: Option<String>,
    pub ttl: Option<Duration>,
    pub timeout: Option<Duration>,
    pub store: StoreOptions,
}

/// The options that a cache does not take.
#[derive(Default, PartialEq)]
pub(crate) struct StoreOptions {
    pub partitions: Option<u16>,
    pub replicas: Option<u16>,
    pub is_volatile: Option<bool>,
}

impl Address {
    pub fn parse(url: &str) -> Result<(Self, Options), String> {
        let (scheme, rest) = url.trim().split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (transport, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (transport, kind) = match (transport, kind) {
            ("unix", "") | ("redis", "unix") => ("redis", "unix"),
            ("redis" | "rediss", "" | "sentinel" | "cluster") => (transport, kind),
            _ => return Err(SCHEMES.into()),
        };
        if rest.ends_with("#insecure") {
            return Err(format!("its #insecure {ALWAYS_VERIFIED}"));
        }
        if rest.contains('#') {
            return Err("it contains a #; in a password, write %23".into());
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = place.split_once('/').unwrap_or((place, ""));
        let mut query = Query::parse(query)?;
        let tls = tls_files(transport == "rediss", &mut query)?;
        let transport = if tls.is_some() { "rediss" } else { "redis" };
        let (topology, database) = match kind {
            "sentinel" => sentinel(path, &mut query)?,
            "cluster" => (Topology::Cluster, path),
            "unix" => (Topology::Single, ""),
            _ => (Topology::Single, path),
        };
        let nodes = match kind {
            "unix" if tls.is_some() => return Err("a Unix socket takes no tls".into()),
            "unix" if authority.contains('@') => {
                return Err("a Unix socket's login is written ?user=…&pass=…".into());
            }
            "unix" => vec![node(&format!("unix://{place}"), None)?],
            _ => nodes(transport, authority, database, &topology)?,
        };
        let login = login(nodes[0].redis_settings(), !database.is_empty(), &mut query)?;
        let log_in = |node: ConnectionInfo| node.set_redis_settings(login.clone());
        let address = Self {
            topology,
            nodes: nodes.into_iter().map(log_in).collect(),
            tls,
            password_file: query.take("password_file").map(PathBuf::from),
            client_name: client_name(&mut query)?,
            is_proxy: query.take_flag("proxy")?.unwrap_or(false),
        };
        let options = Options {
            prefix: query.take("prefix"),
            ttl: duration("ttl", &mut query)?,
            timeout: duration("timeout", &mut query)?,
            store: StoreOptions {
                partitions: number("partitions", &mut query)?,
                replicas: number("replicas", &mut query)?,
                is_volatile: query.take_flag("volatile")?,
            },
        };
        let any_family = "can only be 0, which tries IPv4 and IPv6; take it out";
        query.take_choice("family", &[("0", ())], any_family)?;
        query.finish()?;
        Ok((address, options))
    }
}

fn duration(name: &str, query: &mut Query) -> Result<Option<Duration>, String> {
    let parse = |value: String| duration::parse(&value);
    let parsed = query.take(name).map(parse).transpose();
    parsed.map_err(|_| format!("its {name} is not a duration such as 250ms or 5s"))
}

fn number(name: &str, query: &mut Query) -> Result<Option<u16>, String> {
    let parsed = query.take(name).map(|it| it.parse()).transpose();
    parsed.map_err(|_| format!("its {name} is not a whole number up to {}", u16::MAX))
}

fn client_name(query: &mut Query) -> Result<String, String> {
    let name = query.take("client_name").unwrap_or(CLIENT_NAME.into());
    if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("its client_name must be printable ASCII without spaces".into());
    }
    Ok(name)
}

fn tls_files(in_scheme: bool, query: &mut Query) -> Result<Option<TlsFiles>, String> {
    match (in_scheme, query.take_flag("tls")?) {
        (true, Some(false)) => return Err("it has both rediss:// and tls=false; keep one".into()),
        (false, None | Some(false)) => return Ok(None),
        _ if !cfg!(any(feature = "tls-rustls", feature = "tls-native")) => {
            return Err(NO_TLS.into());
        }
        _ => {}
    }
    let required = [("required", ()), ("cert_required", ())];
    query.take_choice("ssl_cert_reqs", &required, ALWAYS_VERIFIED)?;
    query.take_choice("ssl_check_hostname", &[("true", ())], ALWAYS_VERIFIED)?;
    let mut path = |name| query.take(name).map(PathBuf::from);
    Ok(Some(TlsFiles {
        ca: path("ca_file"),
        cert: path("cert_file"),
        key: path("key_file"),
    }))
}

/// What the URL says before its query, with what the query adds.
fn login(
    before: &RedisConnectionInfo,
    has_database: bool,
    query: &mut Query,
) -> Result<RedisConnectionInfo, String> {
    let mut take = |name, earlier: Option<&str>| match (query.take(name), earlier) {
        (Some(value), Some(earlier)) if value != earlier => {
            Err(format!("it gives {name} twice; keep one"))
        }
        (value, _) => Ok(value),
    };
    let mut login = before.clone();
    if let Some(user) = take("user", before.username())? {
        login = login.set_username(user);
    }
    if let Some(password) = take("pass", before.password())? {
        login = login.set_password(password);
    }
    let database = has_database.then(|| before.db().to_string());
    if let Some(database) = take("db", database.as_deref())? {
        let number = database.parse();
        login = login.set_db(number.map_err(|_| "its db is no database number")?);
    }
    let (two, three) = (ProtocolVersion::RESP2, ProtocolVersion::RESP3);
    let protocols = [("2", two), ("resp2", two), ("3", three), ("resp3", three)];
    let protocol = query.take_choice("protocol", &protocols, "must be 2 or 3")?;
    Ok(login.set_protocol(protocol.unwrap_or(two)))
}

fn sentinel<'a>(path: &'a str, query: &mut Query) -> Result<(Topology, &'a str), String> {
    let (service, database) = path.split_once('/').unwrap_or((path, ""));
    if service.is_empty() {
        return Err("it names no service, as in redis+sentinel://host:26379/mymaster".into());
    }
    let mut login = RedisConnectionInfo::default();
    if let Some(user) = query.take("sentinel_username") {
        // Without a password, the redis crate would stay the default user.
        login = login.set_username(user).set_password("");
    }
    if let Some(password) = query.take("sentinel_password") {
        login = login.set_password(password);
    }
    let service = service.to_owned();
    Ok((Topology::Sentinel { service, login }, database))
}

fn nodes(
    transport: &str,
    authority: &str,
    database: &str,
    topology: &Topology,
) -> Result<Vec<ConnectionInfo>, String> {
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let default_port = match topology {
        Topology::Single if hosts.contains(',') => {
            return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
        }
        Topology::Sentinel { .. } => Some(SENTINEL_PORT),
        _ => None,
    };
    let url = |host| format!("{transport}://{login}{host}/{database}");
    let nodes = hosts.split(',').map(|host| node(&url(host), default_port));
    nodes.collect()
}

fn node(url: &str, default_port: Option<u16>) -> Result<ConnectionInfo, String> {
    let hint = "in a password, write / as %2F and ? as %3F";
    let mut url = url::Url::parse(url).map_err(|error| format!("{error} ({hint})"))?;
    if url.port().is_none() && default_port.is_some() {
        url.set_port(default_port).map_err(|()| "it has no host")?;
    }
    let info = url.into_connection_info().map_err(|e| e.to_string())?;
    Ok(match info.addr() {
        ConnectionAddr::Unix(_) => info,
        _ => info.set_tcp_settings(TcpSettings::default().set_nodelay(true)),
    })
}

#[cfg(test)]
mod tests;
