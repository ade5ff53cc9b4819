//! Commands to a Redis server, on connections of their own.

use std::{
    io, thread,
    time::{Duration, Instant},
};

use redis::{Connection, FromRedisValue, InfoDict, Value};

use super::{Server, process::POLL};

/// How long a command or a change of roles may take, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(90);

impl Server {
    /// Sends one command to this Redis or Valkey server, and returns the reply.
    ///
    /// # Errors
    /// If the server cannot be reached or answers with an error.
    pub fn ask<T: FromRedisValue>(&self, words: &[&str]) -> io::Result<T> {
        query(&mut self.connect()?, words)
    }

    /// As [`ask`](Self::ask), for a command whose reply does not matter.
    ///
    /// # Errors
    /// If the server cannot be reached or answers with an error.
    pub fn tell(&self, words: &[&str]) -> io::Result<()> {
        self.ask::<Value>(words).map(drop)
    }

    /// One field of Redis's `INFO`, or an empty text if there is none of that name.
    ///
    /// # Errors
    /// If the server cannot be reached.
    pub fn info(&self, field: &str) -> io::Result<String> {
        let all: InfoDict = self.ask(&["INFO"])?;
        Ok(all.get(field).unwrap_or_default())
    }

    /// Whether it is a primary, or a replica that has its copy and is receiving changes.
    pub(super) fn is_in_step(&self) -> io::Result<bool> {
        Ok(self.info("master_link_status")? != "down")
    }

    pub(super) fn connect(&self) -> io::Result<Connection> {
        let connection = redis::Client::open(self.url()).and_then(|client| {
            let connection = client.get_connection_with_timeout(PATIENCE)?;
            connection.set_read_timeout(Some(PATIENCE))?;
            Ok(connection)
        });
        connection.map_err(|error| io::Error::other(format!("{}: {error}", self.url())))
    }
}

pub(super) fn query<T: FromRedisValue>(
    connection: &mut Connection,
    words: &[impl AsRef<[u8]>],
) -> io::Result<T> {
    let mut command = redis::Cmd::new();
    for word in words {
        command.arg(word.as_ref());
    }
    command.query(connection).map_err(|error| {
        let start = words.iter().take(5);
        let start = Vec::from_iter(start.map(|word| String::from_utf8_lossy(word.as_ref())));
        io::Error::other(format!("{}: {error}", start.join(" ")))
    })
}

/// Waits until something is so. An error counts as "not yet", as from a server that is loading.
pub(super) fn wait_until(
    what: &str,
    mut is_so: impl FnMut() -> io::Result<bool>,
) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let reason = match is_so() {
            Ok(true) => return Ok(()),
            Ok(false) => String::new(),
            Err(error) => format!(": {error}"),
        };
        if Instant::now() > deadline {
            let message = format!("it never came true that {what}{reason}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        thread::sleep(5 * POLL);
    }
}

/// Whether the answer is yes for every server that is neither killed nor paused.
pub(super) fn all_awake(
    servers: &[Server],
    mut is_so: impl FnMut(&Server) -> io::Result<bool>,
) -> io::Result<bool> {
    let mut awake = servers.iter().filter(|server| server.is_awake());
    awake.try_fold(true, |so_far, server| Ok(so_far && is_so(server)?))
}

/// The `HOST:PORT,HOST:PORT` of a URL.
pub(super) fn hosts(servers: &[Server]) -> String {
    let host = |server: &Server| format!("127.0.0.1:{}", server.port());
    Vec::from_iter(servers.iter().map(host)).join(",")
}
