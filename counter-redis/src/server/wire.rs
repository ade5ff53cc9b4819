//! Commands and scripts, sent to where their keys are.

use std::sync::LazyLock;

use futures_util::future::join_all;
use redis::{
    Cmd, RedisResult, Script, ServerErrorKind, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};

use super::cluster::Cluster;

static LOOKUP: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("lookup.lua")));
static CLAIM: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("claim.lua")));
static POST: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("post.lua")));
static PUBLISH: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("publish.lua")));

pub(super) enum Wire {
    Server(MultiplexedConnection),
    Cluster(Cluster),
}

/// A command over many keys.
#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Get,
    /// Gets only the entries that this run of their server created.
    GetStamped,
    /// The arguments are for all keys.
    Claim(&'a [String]),
    /// Two arguments for each key, and the witnesses for all.
    Publish(&'a [String], &'a str),
    /// For one slot.
    Post(&'a [String]),
}

/// How a request's keys travel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Routing {
    /// In one command, as one server has them all.
    Together,
    /// In a command each, as a script runs on the shard of its first key.
    Apart,
}

struct Lua {
    source: String,
    script: Script,
}

impl Lua {
    fn new(body: &str) -> Self {
        let source = with_prelude(body);
        let script = Script::new(&source);
        Self { source, script }
    }
}

pub(super) fn with_prelude(body: &str) -> String {
    [include_str!("prelude.lua"), body].concat()
}

impl Wire {
    /// The replies for all the keys, in order; none for a publish.
    pub async fn request(
        &self,
        routing: Routing,
        request: Request<'_>,
        names: &[Vec<u8>],
    ) -> RedisResult<Vec<Value>> {
        if routing == Routing::Together {
            return self.request_on_shard(request, names).await;
        }
        let each_key = names.chunks(1).enumerate().map(|(at, name)| {
            let request = match request {
                Request::Publish(arguments, known) => {
                    Request::Publish(&arguments[2 * at..][..2], known)
                }
                other => other,
            };
            self.request_on_shard(request, name)
        });
        let each_key: Vec<_> = each_key.collect();
        // A shard that fails must not keep a publish from the others.
        let replies: RedisResult<Vec<_>> = join_all(each_key).await.into_iter().collect();
        Ok(replies?.into_iter().flatten().collect())
    }

    async fn request_on_shard(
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
            Request::GetStamped => self.run(&LOOKUP, names, &[], None).await,
            Request::Claim(arguments) => self.run(&CLAIM, names, arguments, None).await,
            Request::Publish(arguments, known) => {
                self.run(&PUBLISH, names, arguments, Some(known)).await
            }
            Request::Post(arguments) => self.run(&POST, names, arguments, None).await,
        };
        Ok(reply?.into_sequence().unwrap_or_default())
    }

    /// Falls back on EVAL, because SCRIPT LOAD fails while any node of a Cluster is down.
    async fn run(
        &self,
        lua: &Lua,
        names: &[Vec<u8>],
        arguments: &[String],
        last: Option<&str>,
    ) -> RedisResult<Value> {
        let count = names.len().to_string();
        let send = |verb, script| {
            let mut command = command(&[verb, script, &count], names, arguments);
            command.arg(last);
            self.send(command, &names[0])
        };
        match send("EVALSHA", lua.script.get_hash()).await {
            Err(error) if error.kind() == ServerErrorKind::NoScript.into() => {
                send("EVAL", &lua.source).await
            }
            reply => reply,
        }
    }

    /// Sends a command to the server that has the key `name`.
    pub async fn send(&self, command: Cmd, name: &[u8]) -> RedisResult<Value> {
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
