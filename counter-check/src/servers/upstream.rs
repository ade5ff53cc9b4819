//! The configuration files of the programs that stand in front of other servers.

use std::{fmt, fs, io, path::Path};

use counter_core::protocol::redact_url;
use percent_encoding::percent_decode_str;
use url::Url;

pub(super) const PGBOUNCER_FILE: &str = "pgbouncer.ini";
pub(super) const TWEMPROXY_FILE: &str = "twemproxy.yml";

/// The PostgreSQL server behind a PgBouncer.
#[derive(Clone)]
pub(super) struct Upstream(String);

impl Upstream {
    pub fn new(url: &str) -> Self {
        Self(url.to_owned())
    }

    /// The same user and database, by way of the PgBouncer on `port`.
    pub fn url_through(&self, port: u16) -> String {
        let url = Url::parse(&self.0).ok();
        let (user, path) = (url.as_ref()).map_or(("", ""), |url| (url.username(), url.path()));
        format!("postgres://{user}@127.0.0.1:{port}{path}")
    }

    pub fn write_pgbouncer_files(&self, folder: &Path, port: u16, more: &str) -> io::Result<()> {
        let url = Url::parse(&self.0).ok();
        let url = url.filter(|url| url.has_host() && !url.username().is_empty());
        let url =
            url.ok_or_else(|| io::Error::other(format!("{self:?} names no user and host")))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let server_port = url.port().unwrap_or(5432);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let user = decode(url.username());
        let password = decode(url.password().unwrap_or_default()).replace('"', "\"\"");
        fs::write(folder.join("users"), format!("\"{user}\" \"{password}\"\n"))?;
        let text = format!(
            "[databases]\n\
             * = host={host} port={server_port}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = trust\n\
             auth_file = users\n\
             auth_user = {user}\n\
             admin_users = {user}\n\
             max_client_conn = 900\n\
             pool_mode = transaction\n\
             {more}"
        );
        fs::write(folder.join(PGBOUNCER_FILE), text)
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", redact_url(&self.0))
    }
}

pub(super) fn write_twemproxy_file(
    folder: &Path,
    port: u16,
    shards: &[u16],
    more: &str,
) -> io::Result<()> {
    let mut text = format!("shards:\n  listen: 127.0.0.1:{port}\n  redis: true\n{more}");
    text += "  servers:\n";
    // Named shards own the same keys whatever their ports are.
    for (number, shard) in shards.iter().enumerate() {
        text += &format!("    - 127.0.0.1:{shard}:1 shard{number}\n");
    }
    fs::write(folder.join(TWEMPROXY_FILE), text)
}
