//! One URL for a single server, a Sentinel set-up or a Cluster.
//!
//! No message here quotes the URL: when it is malformed, any part of it may be a password.

use std::{path::PathBuf, time::Duration};

use jiff::fmt::friendly::SpanParser;
use redis::{
    ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo, io::tcp::TcpSettings,
};
use url::form_urlencoded;

const SCHEMES: &str = "it must start with redis://, redis+sentinel://, redis+cluster:// or \
                       redis+unix:// (rediss for TLS)";
const OPTIONS: &str = "it has an unknown option; known are prefix, ttl and timeout, with TLS \
                       ca_file, cert_file and key_file, with Sentinel sentinel_username and \
                       sentinel_password, and with a Unix socket db, user and pass";
const NO_TLS: &str = "TLS needs the `tls-rustls` or the `tls-native` feature";
const SENTINEL_PORT: u16 = 26379;

pub(crate) struct Address {
    pub topology: Topology,
    /// The server, the Sentinels or the Cluster's seeds, with the data servers' login.
    pub nodes: Vec<ConnectionInfo>,
    pub tls: Option<TlsFiles>,
}

pub(crate) enum Topology {
    Single,
    Sentinel {
        service: String,
        login: RedisConnectionInfo,
    },
    Cluster,
}

#[derive(Default)]
pub(crate) struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The part of the configuration that a URL may carry.
#[derive(Default)]
pub(crate) struct Options {
    pub prefix: Option<String>,
    pub ttl: Option<Duration>,
    pub timeout: Option<Duration>,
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
        if transport == "rediss" && !cfg!(any(feature = "tls-rustls", feature = "tls-native")) {
            return Err(NO_TLS.into());
        }
        if rest.contains('#') {
            return Err("it contains a #; in a password, write %23".into());
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = place.split_once('/').unwrap_or((place, ""));
        let (topology, database) = match kind {
            "sentinel" => sentinel(path)?,
            "cluster" => (Topology::Cluster, path),
            _ => (Topology::Single, path),
        };
        let nodes = match kind {
            "unix" => vec![node(&format!("unix://{rest}"), None)?],
            _ => nodes(transport, authority, database, &topology)?,
        };
        let mut address = Self {
            topology,
            nodes,
            tls: (transport == "rediss").then(TlsFiles::default),
        };
        let options = address.read_query(query, kind == "unix")?;
        Ok((address, options))
    }

    fn read_query(&mut self, query: &str, unix: bool) -> Result<Options, String> {
        let mut options = Options::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let duration = || {
                let parsed = SpanParser::new().parse_unsigned_duration(&*value);
                parsed.map_err(|_| format!("its {name} is not a duration such as 250ms or 5s"))
            };
            match (&*name, &mut self.tls, &mut self.topology) {
                ("prefix", ..) => options.prefix = Some(value.into_owned()),
                ("ttl", ..) => options.ttl = Some(duration()?),
                ("timeout", ..) => options.timeout = Some(duration()?),
                ("ca_file", Some(files), _) => files.ca = Some((*value).into()),
                ("cert_file", Some(files), _) => files.cert = Some((*value).into()),
                ("key_file", Some(files), _) => files.key = Some((*value).into()),
                ("sentinel_username", _, Topology::Sentinel { login, .. }) => {
                    *login = login.clone().set_username(value);
                }
                ("sentinel_password", _, Topology::Sentinel { login, .. }) => {
                    *login = login.clone().set_password(value);
                }
                // The redis crate has read these.
                ("db" | "user" | "pass", ..) if unix => {}
                _ => return Err(OPTIONS.into()),
            }
        }
        Ok(options)
    }
}

fn sentinel(path: &str) -> Result<(Topology, &str), String> {
    let (service, database) = path.split_once('/').unwrap_or((path, ""));
    if service.is_empty() {
        return Err("it names no service, as in redis+sentinel://host:26379/mymaster".into());
    }
    let topology = Topology::Sentinel {
        service: service.to_owned(),
        login: RedisConnectionInfo::default(),
    };
    Ok((topology, database))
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
mod tests {
    use super::*;

    fn places(address: &Address) -> Vec<String> {
        let place = |node: &ConnectionInfo| node.addr().to_string();
        address.nodes.iter().map(place).collect()
    }

    #[test]
    fn reads_a_single_server() {
        let (address, _) = Address::parse("Valkey://me:p%40ss,@[::1]/3").unwrap();
        assert!(matches!(address.topology, Topology::Single));
        assert_eq!(places(&address), ["::1:6379"]);
        let login = address.nodes[0].redis_settings();
        let login = (login.username(), login.password(), login.db());
        assert_eq!(login, (Some("me"), Some("p@ss,"), 3));
    }

    #[test]
    #[cfg(unix)]
    fn reads_a_unix_socket() {
        let (address, options) = Address::parse("redis+unix:///run/r.sock?db=2&ttl=1s").unwrap();
        assert_eq!(places(&address), ["/run/r.sock"]);
        assert_eq!(address.nodes[0].redis_settings().db(), 2);
        assert_eq!(options.ttl, Some(Duration::from_secs(1)));
    }

    #[test]
    fn reads_sentinels_with_their_own_login() {
        let url = "redis+sentinel://:data@a,b:5000/main/2?sentinel_password=watch";
        let (address, _) = Address::parse(url).unwrap();
        assert_eq!(places(&address), ["a:26379", "b:5000"]);
        let data = address.nodes[1].redis_settings();
        assert_eq!((data.password(), data.db()), (Some("data"), 2));
        let Topology::Sentinel { service, login } = address.topology else {
            panic!("not Sentinel");
        };
        assert_eq!((&*service, login.password()), ("main", Some("watch")));
    }

    #[test]
    fn reads_a_cluster() {
        let (address, _) = Address::parse("redis+cluster://a:7000,b").unwrap();
        assert!(matches!(address.topology, Topology::Cluster));
        assert_eq!(places(&address), ["a:7000", "b:6379"]);
    }

    #[test]
    fn names_what_is_wrong() {
        for (url, named) in [
            ("localhost:6379", "must start with redis://"),
            ("postgres://host", "must start with redis://"),
            ("redis://", "hostname"),
            ("redis://a,b", "redis+cluster://"),
            ("redis://host:port", "port"),
            ("redis://host/zero", "database number"),
            ("redis://host?tll=1s", "unknown option"),
            ("redis://host?ca_file=ca.pem", "unknown option"),
            ("redis://host?ttl=5", "duration"),
            ("redis+cluster://a,,b", "hostname"),
            ("redis+sentinel://a,b", "no service"),
        ] {
            let cause = Address::parse(url).err().expect(url);
            assert!(cause.contains(named), "{url}: {cause}");
        }
    }

    #[test]
    #[cfg(not(any(feature = "tls-rustls", feature = "tls-native")))]
    fn tls_without_its_feature_names_the_feature() {
        for url in ["rediss://a", "rediss+cluster://a", "rediss+sentinel://a/m"] {
            assert!(Address::parse(url).err().unwrap().contains("tls-rustls"));
        }
    }
}
