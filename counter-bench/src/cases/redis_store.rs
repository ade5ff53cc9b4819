//! Redis as the store, against INCRBY and hand-written scripts on the same server.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use counter_check::servers::{Kind, SentinelGroup, ServerConfig};
use counter_store::{Counters, Key};
use futures_util::future::try_join_all;
use redis::{AsyncCommands, aio::MultiplexedConnection};

use super::redis::connect;
use crate::{
    bench::{Bench, keys, total},
    comparison::{Case, Rounds, alternate},
    load::{Operation, drive},
};

const SPREAD: usize = 10_000;
const CAP: i64 = 1 << 50;
const CAPPED: &str = "if tonumber(redis.call('GET', KEYS[1]) or 0) + ARGV[1] > tonumber(ARGV[2]) \
                      then return -1 end return redis.call('INCRBY', KEYS[1], ARGV[1])";
const JOIN: &str = "if redis.call('SADD', KEYS[2], ARGV[1]) == 0 then return -1 end \
                    return redis.call('INCR', KEYS[1])";

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Add,
    Capped,
    Join,
}

/// What both sides wait for before a write is answered.
#[derive(Clone, Copy, PartialEq)]
enum Waiting {
    /// Nothing: the log is synced once a second.
    Unsynced,
    Synced,
    /// A replica, with WAIT.
    Replicated,
}

pub fn cases() -> Vec<Case> {
    let (incrby, script) = ("INCRBY, pipelined", "a Lua script, pipelined");
    let mut cases = Vec::new();
    for (name, call, tasks, keys, baseline, target) in [
        ("hot", Call::Add, 256, 1, incrby, Some(1.5)),
        ("spread", Call::Add, 256, SPREAD, incrby, Some(0.5)),
        ("capped", Call::Capped, 256, SPREAD, script, Some(0.7)),
        ("join", Call::Join, 256, SPREAD, script, Some(0.7)),
        ("lone", Call::Add, 1, 1, incrby, None),
    ] {
        for (mode, waiting) in [
            ("unsynced", Waiting::Unsynced),
            ("synced", Waiting::Synced),
            ("replicated", Waiting::Replicated),
        ] {
            let run = async move |bench: &Bench| compare(bench, call, waiting, tasks, keys).await;
            cases.push(Case::new(
                format!("store-{name}/{mode}"),
                baseline,
                target,
                run,
            ));
        }
    }
    cases
}

async fn compare(
    bench: &Bench,
    call: Call,
    waiting: Waiting,
    tasks: usize,
    key_count: usize,
) -> Result<Rounds> {
    let config = ServerConfig::store(Kind::Redis);
    let (server, replicated);
    let url = match waiting {
        Waiting::Replicated => {
            replicated = SentinelGroup::start(config)?;
            replicated.nodes()[replicated.primary()?].url()
        }
        Waiting::Unsynced | Waiting::Synced => {
            let when = if waiting == Waiting::Synced {
                "always"
            } else {
                "everysec"
            };
            server = config.setting("appendfsync", when).start()?;
            server.url()
        }
    };
    let ours = Ours {
        counters: counter_store::connect(&url).await?,
        keys: keys(key_count)?.into(),
        call,
        joined: Arc::default(),
    };
    let theirs = HandWritten::on(&url, call, waiting, tasks, key_count).await?;
    let rounds = alternate(
        bench,
        async |time| drive(tasks, time, &ours).await,
        async |time| drive(tasks, time, &theirs).await,
    );
    rounds
        .await?
        .check_totals(total(&ours.counters).await?, theirs.total().await?)
}

#[derive(Clone)]
struct Ours {
    counters: Counters,
    keys: Arc<[Key]>,
    call: Call,
    joined: Arc<AtomicU64>,
}

impl Operation for Ours {
    async fn run(&self, choice: usize) -> Result<()> {
        let (counters, key) = (&self.counters, &self.keys[choice % self.keys.len()]);
        let outcome = match self.call {
            Call::Add => return Ok(counters.add(key, 1).await.map(drop)?),
            Call::Capped => counters.add_capped(key, 1, CAP).await?,
            Call::Join => counters.join(key, &new_member(&self.joined)).await?,
        };
        ensure!(outcome.is_applied(), "we refused a call");
        Ok(())
    }
}

fn new_member(joined: &AtomicU64) -> String {
    format!("user:{}", joined.fetch_add(1, Relaxed))
}

struct HandWritten {
    shared: Arc<Shared>,
    /// Each task's clone takes the next one.
    connection: MultiplexedConnection,
}

struct Shared {
    connections: Vec<MultiplexedConnection>,
    clones: AtomicU64,
    /// Of a counter, and of its members.
    names: Vec<[String; 2]>,
    script: String,
    call: Call,
    waits: bool,
    joined: AtomicU64,
}

impl Clone for HandWritten {
    fn clone(&self) -> Self {
        let Shared {
            connections,
            clones,
            ..
        } = &*self.shared;
        Self {
            shared: self.shared.clone(),
            connection: connections[clones.fetch_add(1, Relaxed) as usize % connections.len()]
                .clone(),
        }
    }
}

impl HandWritten {
    async fn on(
        url: &str,
        call: Call,
        waiting: Waiting,
        tasks: usize,
        keys: usize,
    ) -> Result<Self> {
        // WAIT holds up all that follows it, so on one connection the tasks would take turns.
        let waits = waiting == Waiting::Replicated;
        let connections = (0..if waits { tasks } else { 1 }).map(|_| connect(url));
        let connections = try_join_all(connections).await?;
        let (mut connection, mut load) = (connections[0].clone(), redis::cmd("SCRIPT"));
        load.arg("LOAD")
            .arg(if call == Call::Join { JOIN } else { CAPPED });
        let names = (0..keys).map(|id| [format!("views:{id}"), format!("viewers:{id}")]);
        let shared = Arc::new(Shared {
            script: load.query_async(&mut connection).await?,
            names: names.collect(),
            connections,
            clones: AtomicU64::new(0),
            call,
            waits,
            joined: AtomicU64::new(0),
        });
        Ok(Self { shared, connection })
    }

    async fn total(&self) -> Result<i64> {
        let names = Vec::from_iter(self.shared.names.iter().map(|it| &it[0]));
        let values: Vec<Option<i64>> = self.connection.clone().mget(names).await?;
        Ok(values.into_iter().flatten().sum())
    }
}

impl Operation for HandWritten {
    async fn run(&self, choice: usize) -> Result<()> {
        let (shared, mut connection) = (&*self.shared, self.connection.clone());
        let names @ [name, _] = &shared.names[choice % shared.names.len()];
        let mut command = redis::cmd(if shared.call == Call::Add {
            "INCRBY"
        } else {
            "EVALSHA"
        });
        match shared.call {
            Call::Add => command.arg(name).arg(1),
            Call::Capped => command.arg(&shared.script).arg(1).arg(name).arg(1).arg(CAP),
            Call::Join => {
                (command.arg(&shared.script).arg(2).arg(names)).arg(new_member(&shared.joined))
            }
        };
        let (value, replicas): (i64, i64) = if shared.waits {
            let mut both = redis::pipe();
            both.add_command(command).cmd("WAIT").arg(1).arg(5_000);
            both.query_async(&mut connection).await?
        } else {
            (command.query_async(&mut connection).await?, 1)
        };
        ensure!(value > 0 && replicas == 1, "the baseline refused a call");
        Ok(())
    }
}
