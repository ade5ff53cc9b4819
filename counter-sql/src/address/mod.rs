//! What a PostgreSQL or MySQL URL asks for. Every option is honoured or refused.

mod libpq;
mod options;

use std::{fmt, net::IpAddr, path::PathBuf, time::Duration};

use counter_core::{
    Error, Result,
    protocol::{redact_url, sql_scheme},
};
use percent_encoding::percent_decode_str;

use crate::{
    sql::Family,
    tls::{Mode, TlsSettings},
};
pub(crate) use libpq::split_search_path;

/// One way to reach a server.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Host {
    /// A name, an IP address, or a path that leads to a Unix socket.
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl Host {
    pub(crate) fn socket(&self) -> Option<PathBuf> {
        self.name.starts_with('/').then(|| self.name.clone().into())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

/// It has no `Debug`, as it holds a password.
#[derive(Default)]
pub(crate) struct Address {
    /// The URL without its secrets.
    pub(crate) shown: String,
    pub(crate) hosts: Vec<Host>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) database: Option<String>,
    pub(crate) tls: TlsSettings,
    pub(crate) application_name: Option<String>,
    pub(crate) connect_timeout: Option<Duration>,
    /// A limit on the whole of a call.
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_connections: Option<usize>,
    /// The one schema that holds the tables.
    pub(crate) schema: Option<String>,
    /// A server that takes no writes will not do, even for reading.
    pub(crate) needs_writes: bool,
    /// The operator vouches for a server that also takes changes from another.
    pub(crate) is_primary: bool,
    /// Statements are not to be kept prepared.
    pub(crate) unprepared: bool,
    pub(crate) postgres: PostgresOptions,
    pub(crate) mysql: MysqlOptions,
}

#[derive(Default)]
pub(crate) struct PostgresOptions {
    /// Stands in for the role's own `search_path`.
    pub(crate) search_path: Option<Vec<String>>,
    /// The server's command-line options, each still escaped.
    pub(crate) start_up: Vec<String>,
    pub(crate) host_address: Option<IpAddr>,
    /// `None` uses channel binding where the server offers it.
    pub(crate) channel_binding: Option<bool>,
    pub(crate) direct_tls: bool,
    pub(crate) no_keepalives: bool,
    pub(crate) keepalive_idle: Option<Duration>,
    pub(crate) keepalive_interval: Option<Duration>,
    pub(crate) keepalive_count: Option<u32>,
}

#[derive(Default)]
pub(crate) struct MysqlOptions {
    pub(crate) collation: Option<String>,
    pub(crate) time_zone: Option<String>,
    pub(crate) server_name: Option<String>,
}

impl Address {
    pub(crate) fn parse(family: Family, url: &str) -> Result<Self> {
        let shown = redact_url(url);
        let address = Self::read(family, url)
            .map_err(|why| Error::invalid(format!("the database URL {shown} {why}")))?;
        Ok(Self { shown, ..address })
    }

    /// An error never quotes a value, or a name that could be a piece of a password.
    fn read(family: Family, url: &str) -> Result<Self, String> {
        let rest = sql_scheme(url).and_then(|(_, rest)| rest.strip_prefix("//"));
        let rest = rest.ok_or(MALFORMED)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let options = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()));
        if [hosts, database]
            .iter()
            .any(|part| part.contains(['=', '@', '#']))
            || options.iter().any(|(name, _)| name.contains(['@', '/']))
        {
            return Err(MALFORMED.into());
        }
        let mut reader = options::Reader::new(family);
        for (name, text) in [("user", user), ("password", password), ("dbname", database)] {
            if !text.is_empty() {
                reader.read(name, &decode(text)?)?;
            }
        }
        for host in hosts.split(',').filter(|host| !host.is_empty()) {
            let (name, port) = split_port(host)?;
            reader.hosts.push((decode(name)?, port));
        }
        for (name, value) in options.iter().filter(|(name, _)| !name.is_empty()) {
            // After `user:?`, what looks like an option is the rest of a password.
            let is_torn = login.is_empty() && query.contains('@');
            (reader.read(name, value))
                .map_err(|why| if is_torn { MALFORMED.into() } else { why })?;
        }
        if family == Family::Postgres {
            // PostgreSQL's Java driver verifies the server unless `sslmode` says otherwise.
            let has = |name| options.iter().any(|(it, _)| it == name);
            if url.starts_with("jdbc:")
                && has("ssl")
                && !has("sslmode")
                && reader.modes.contains(&Mode::Require)
            {
                reader.modes.insert(Mode::VerifyFull);
            }
            libpq::read_environment(&mut reader)?;
        }
        reader.finish()
    }
}

const MALFORMED: &str = "is malformed: write it as scheme://user:password@host:port/database?option=value, \
     and percent-encode any / ? # or @ in the password";

fn decode(text: &str) -> Result<String, &'static str> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| MALFORMED)
}

fn split_port(host: &str) -> Result<(&str, Option<u16>), &'static str> {
    let (name, port) = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        Some((name, "")) => (name, None),
        Some((name, port)) => (name, Some(port.parse().map_err(|_| MALFORMED)?)),
        None => (host, None),
    };
    Ok((name.trim_matches(['[', ']']), port))
}
