//! What a URL has asked for.

use std::{fmt, net::IpAddr, path::PathBuf, time::Duration};

use crate::tls::TlsSettings;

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
    /// How the server's list of sessions shows ours.
    pub(crate) fn connection_name(&self) -> &str {
        self.application_name.as_deref().unwrap_or("counter-store")
    }

    /// Shortens the limit on the whole of a call.
    pub(super) fn limit_calls(&mut self, limit: Option<Duration>) {
        self.deadline = self.deadline.into_iter().chain(limit).min();
    }
}
