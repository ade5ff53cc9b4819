use std::{
    env,
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
};

use super::{Kind, upstream::Upstream};

/// How to start a [`Server`](super::Server).
#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub(super) kind: Kind,
    pub(super) relation: Relation,
    pub(super) arguments: Vec<String>,
    /// The variables that the server gets beside ours.
    pub(crate) environment: Vec<(&'static str, OsString)>,
    /// The text that the caller adds to the configuration file.
    pub(super) file: String,
    /// Where the server's own folder is made.
    pub(super) parent_folder: PathBuf,
}

/// What a server has to do with other servers.
#[derive(Clone, Debug)]
pub(super) enum Relation {
    Alone,
    /// It replicates the PostgreSQL server on this port.
    Follows(u16),
    /// It is a PgBouncer.
    Pools(Upstream),
    /// It is a twemproxy for the Redis servers on these ports.
    Shards(Vec<u16>),
}

impl ServerConfig {
    /// A server with its default durability; the databases allow 400 connections. A PgBouncer
    /// needs [`pgbouncer_for`](Self::pgbouncer_for) instead.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            relation: Relation::Alone,
            arguments: Vec::new(),
            environment: Vec::new(),
            file: String::new(),
            parent_folder: env::temp_dir(),
        }
    }

    /// Makes the server's temporary folder inside this one, which must be an absolute path.
    #[must_use]
    pub fn in_folder(mut self, parent: &Path) -> Self {
        self.parent_folder = parent.into();
        self
    }

    /// A Redis or Valkey server that is fit to be a store: it evicts nothing, and appends every
    /// change to a file that it syncs once a second. A Cluster's kind stands for that of its nodes.
    pub fn store(kind: Kind) -> Self {
        (Self::new(kind.node()).setting("appendonly", "yes"))
            .setting("maxmemory-policy", "noeviction")
    }

    /// Gives a replica an offset soon, without which a Cluster does not list it. Its first copy goes
    /// through a file: after a diskless one it can look ready for a second before it gets any change.
    pub(super) fn quick_to_replicate(self) -> Self {
        (self.by_default("repl-diskless-sync", "no")).by_default("repl-ping-replica-period", 1)
    }

    /// A setting of Redis that the caller's own arguments override.
    pub(super) fn by_default(mut self, name: &str, value: impl fmt::Display) -> Self {
        (self.arguments).splice(..0, [format!("--{name}"), value.to_string()]);
        self
    }

    /// A PgBouncer in transaction mode, and otherwise with its defaults, for every database and
    /// user of a PostgreSQL server. It trusts its clients, and looks users up as the URL's user.
    pub fn pgbouncer_for(postgres_url: impl AsRef<str>) -> Self {
        Self {
            relation: Relation::Pools(Upstream::new(postgres_url.as_ref())),
            ..Self::new(Kind::PgBouncer)
        }
    }

    /// A twemproxy that spreads keys over the Redis servers on these loopback ports.
    pub fn twemproxy_for(redis_ports: &[u16]) -> Self {
        Self {
            relation: Relation::Shards(redis_ports.to_vec()),
            ..Self::new(Kind::Redis)
        }
    }

    /// Appends arguments, which override ours. `{port}` stands for the server's port, so Redis
    /// speaks only TLS with `--port 0 --tls-port {port}`.
    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl ToString>) -> Self {
        let texts = arguments.into_iter().map(|argument| argument.to_string());
        self.arguments.extend(texts);
        self
    }

    /// Changes one setting. For PgBouncer it is a line of the section `[pgbouncer]`, for twemproxy
    /// one of its pool, and for the others an argument.
    #[must_use]
    pub fn setting(mut self, name: &str, value: impl fmt::Display) -> Self {
        match (self.kind, &self.relation) {
            (_, Relation::Shards(_)) => self.file += &format!("  {name}: {value}\n"),
            (Kind::PgBouncer, _) => self.file += &format!("{name} = {value}\n"),
            (Kind::Redis | Kind::Valkey, _) => {
                return self.args([format!("--{name}"), value.to_string()]);
            }
            _ => return self.args([format!("--{name}={value}")]),
        }
        self
    }

    /// The text of Redis's configuration file, which Sentinel (`--sentinel`) reads and rewrites.
    #[must_use]
    pub fn redis_conf(mut self, text: impl Into<String>) -> Self {
        self.file = text.into();
        self
    }
}
