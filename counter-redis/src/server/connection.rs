use std::sync::{Arc, LazyLock};

use counter_core::{Error, ErrorKind, Key, Reading, Result};
use futures_util::future::try_join_all;
use redis::{
    Cmd, RedisError, RedisResult, Script, ServerErrorKind, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};

use super::{
    cluster::Cluster,
    layout::{Layout, nonce_text, reading_text},
};
use crate::protocol::{Claim, Connection, Update};

static CLAIM: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("claim.lua")));
static PUBLISH: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("publish.lua")));

/// The real [`Connection`].
pub struct RedisConnection {
    wire: Wire,
    layout: Arc<Layout>,
}

pub(super) enum Wire {
    Server(MultiplexedConnection),
    Cluster(Cluster),
}

struct Lua {
    source: &'static str,
    script: Script,
}

/// A command over many keys.
#[derive(Clone, Copy)]
enum Request<'a> {
    Get,
    /// The arguments are for all keys.
    Claim(&'a [String]),
    /// Two arguments for each key.
    Publish(&'a [String]),
}

impl Lua {
    fn new(source: &'static str) -> Self {
        let script = Script::new(source);
        Self { source, script }
    }
}

impl Wire {
    /// The replies for all the keys, in order; none for a publish.
    async fn request(&self, request: Request<'_>, names: &[Vec<u8>]) -> RedisResult<Vec<Value>> {
        if let Self::Server(_) = self {
            return self.request_in_slot(request, names).await;
        }
        let each_key = names.chunks(1).enumerate().map(|(at, name)| {
            let request = match request {
                Request::Publish(arguments) => Request::Publish(&arguments[2 * at..][..2]),
                other => other,
            };
            self.request_in_slot(request, name)
        });
        let each_key: Vec<_> = each_key.collect();
        Ok(try_join_all(each_key)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn request_in_slot(
        &self,
        request: Request<'_>,
        names: &[Vec<u8>],
    ) -> RedisResult<Vec<Value>> {
        let Some(first) = names.first() else {
            return Ok(Vec::new());
        };
        let reply = match request {
            // Unlike GET, it takes a value of another type for an absent one.
            Request::Get => self.send(command(&["MGET"], names, &[]), first).await,
            Request::Claim(arguments) => self.run(&CLAIM, names, arguments).await,
            Request::Publish(arguments) => self.run(&PUBLISH, names, arguments).await,
        };
        Ok(reply?.into_sequence().unwrap_or_default())
    }

    /// Falls back on EVAL, because SCRIPT LOAD fails while any node of a Cluster is down.
    async fn run(&self, lua: &Lua, names: &[Vec<u8>], arguments: &[String]) -> RedisResult<Value> {
        let count = names.len().to_string();
        let send = |verb, script| {
            self.send(
                command(&[verb, script, &count], names, arguments),
                &names[0],
            )
        };
        match send("EVALSHA", lua.script.get_hash()).await {
            Err(error) if error.kind() == ServerErrorKind::NoScript.into() => {
                send("EVAL", lua.source).await
            }
            reply => reply,
        }
    }

    async fn send(&self, command: Cmd, name: &[u8]) -> RedisResult<Value> {
        match self {
            Self::Server(server) => {
                let mut server = server.clone();
                server.req_packed_command(&command).await?.extract_error()
            }
            Self::Cluster(cluster) => cluster.send(command, name).await,
        }
    }
}

fn command(head: &[&str], names: &[Vec<u8>], arguments: &[String]) -> Cmd {
    let count = head.len() + names.len() + arguments.len();
    let bytes = names.iter().map(Vec::len).sum::<usize>() + 48 * (count - names.len());
    let mut command = Cmd::with_capacity(count, bytes);
    command.arg(head).arg(names).arg(arguments);
    command
}

impl RedisConnection {
    pub(super) fn new(wire: Wire, layout: Arc<Layout>) -> Self {
        Self { wire, layout }
    }

    /// Runs every command that we need, so that a server which is busy, read-only or forbids one
    /// is found out here rather than by callers.
    pub(super) async fn probe(&self) -> RedisResult<()> {
        let names = self.layout.probe_keys();
        let claim = self.layout.claim_arguments(0);
        self.wire.request(Request::Claim(&claim), &names).await?;
        // The entries now exist, so this takes the script's other path, and by the other command.
        let again = command(&["EVAL", CLAIM.source, "1"], &names[..1], &claim);
        self.wire.send(again, &names[0]).await?;
        let evictions = [const { String::new() }; 4];
        let evict = Request::Publish(&evictions);
        self.wire.request(evict, &names).await.map(drop)
    }

    async fn entries(&self, request: Request<'_>, keys: &[Key]) -> Result<Vec<Claim>> {
        let names: Vec<Vec<u8>> = keys.iter().map(|key| self.layout.key(key)).collect();
        let values = self.wire.request(request, &names).await;
        let values = values.map_err(unavailable)?;
        if let Wire::Cluster(cluster) = &self.wire {
            cluster.check_unbroken().map_err(unavailable)?;
        }
        if values.len() != names.len() {
            let message = "Redis answered with the wrong number of entries";
            return Err(Error::new(ErrorKind::NotApplied, message));
        }
        let entry = |(name, value): (&Vec<u8>, &Value)| match value {
            Value::BulkString(entry) => self.layout.entry(name, entry),
            _ => Claim::Unavailable,
        };
        Ok(names.iter().zip(&values).map(entry).collect())
    }
}

impl Connection for RedisConnection {
    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Reading>>> {
        let filled = |entry| match entry {
            Claim::Filled(reading) => Some(reading),
            _ => None,
        };
        let entries = self.entries(Request::Get, keys).await?;
        Ok(entries.into_iter().map(filled).collect())
    }

    async fn claim(&self, keys: &[Key], attempt: u64) -> Result<Vec<Claim>> {
        let arguments = self.layout.claim_arguments(attempt);
        self.entries(Request::Claim(&arguments), keys).await
    }

    async fn publish(&self, updates: &[(Key, Update)]) -> Result<()> {
        let mut names = Vec::with_capacity(updates.len());
        let mut arguments = Vec::with_capacity(2 * updates.len());
        for (key, update) in updates {
            let name = self.layout.key(key);
            arguments.extend(match *update {
                Update::Raise { reading, fills } => [
                    reading_text(&name, reading),
                    fills.map(nonce_text).unwrap_or_default(),
                ],
                Update::Evict => Default::default(),
            });
            names.push(name);
        }
        let published = self.wire.request(Request::Publish(&arguments), &names);
        published.await.map(drop).map_err(unavailable)
    }
}

pub(super) fn unavailable(error: RedisError) -> Error {
    Error::new(ErrorKind::NotApplied, format!("Redis failed: {error}")).with_source(error)
}
