//! The cache against plain GETs, and against the SQL store alone.

use std::sync::Arc;

use anyhow::{Result, ensure};
use counter_check::servers::{Kind, unique_prefix};
use counter_store::{Batch, CacheConfig, CacheStats, Counters, Key};
use redis::{AsyncCommands, aio::MultiplexedConnection, io::tcp::TcpSettings};

use super::sql::Add;
use crate::{
    backend::trusting,
    bench::{Bench, Database, keys},
    comparison::{Case, Rounds, alternate},
    load::{Operation, drive},
};

const PLAIN_GET: &str = "GET on a pipelining connection";
const SQL_ALONE: &str = "the SQL store alone";
const STORED: i64 = 7;
const SPREAD: usize = 10_000;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, tasks, keys, target) in [
        ("hot", 256, 1, 1.5),
        ("spread", 256, SPREAD, 1.0),
        ("lone", 1, 1, 0.85),
    ] {
        let run = async move |bench: &Bench| against_gets(bench, tasks, keys).await;
        cases.push(Case::new(format!("redis-{name}"), PLAIN_GET, target, run));
        let run = async move |bench: &Bench| against_sql(bench, tasks, keys).await;
        cases.push(Case::new(
            format!("redis-or-sql/{name}"),
            SQL_ALONE,
            None,
            run,
        ));
    }
    for (name, keys) in [("redis-write", SPREAD), ("redis-write-hot", 1)] {
        cases.extend(Database::ALL.map(|db| {
            let run = async move |bench: &Bench| adds(bench, db, keys).await;
            Case::new(format!("{name}/{db}"), SQL_ALONE, 0.6, run)
        }));
    }
    cases
}

/// A cache with the default TTL, once it trusts its entries.
async fn cached(bench: &Bench, db: Database) -> Result<Counters> {
    let cache = CacheConfig::new(bench.url(Kind::Redis)?).prefix(unique_prefix());
    trusting(bench.config(db)?.cache(cache).open().await?).await
}

/// Fails if Redis ever did, because the run would then have measured the bypass.
fn healthy(counters: &Counters) -> Result<CacheStats> {
    let stats = counters.stats().cache.unwrap_or_default();
    ensure!(stats.last_error.is_none(), "the cache failed: {stats:?}");
    Ok(stats)
}

#[derive(Clone)]
struct Get(Counters, Arc<[Key]>);

impl Get {
    async fn stored_in(counters: Counters, key_count: usize) -> Result<Self> {
        let keys = keys(key_count)?;
        for part in keys.chunks(1_000) {
            let sets = part
                .iter()
                .fold(Batch::new(), |all, it| all.set(it, STORED));
            drop(counters.apply(sets).await?);
        }
        // The baseline's keys are in Redis from the start too.
        counters.get_many(&keys).await?;
        Ok(Self(counters, keys.into()))
    }

    /// Entries expire and are loaded again during the rounds, as they do in use.
    async fn against(&self, bench: &Bench, tasks: usize, other: &impl Operation) -> Result<Rounds> {
        let rounds = alternate(
            bench,
            async |time| drive(tasks, time, self).await,
            async |time| drive(tasks, time, other).await,
        )
        .await?;
        let stats = healthy(&self.0)?;
        ensure!(stats.hits > stats.misses, "too few hits: {stats:?}");
        Ok(rounds)
    }
}

impl Operation for Get {
    async fn run(&self, choice: usize) -> Result<()> {
        let value = self.0.get(&self.1[choice % self.1.len()]).await?;
        ensure!(value == STORED, "we read wrongly");
        Ok(())
    }
}

pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let server: redis::ConnectionInfo = url.parse()?;
    let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let client = redis::Client::open(server)?;
    Ok(client.get_multiplexed_async_connection().await?)
}

#[derive(Clone)]
struct PlainGet(MultiplexedConnection, Arc<[String]>);

impl PlainGet {
    async fn stored_in(url: &str, key_count: usize) -> Result<Self> {
        let mut connection = connect(url).await?;
        let prefix = unique_prefix();
        let names = (0..key_count).map(|id| format!("{prefix}views:{id}"));
        let names: Arc<[String]> = names.collect();
        for part in names.chunks(1_000) {
            let mut sets = redis::pipe();
            for name in part {
                // With an expiry, so that a server which outlives the run is left clean.
                sets.set_ex(name, STORED, 3_600);
            }
            sets.exec_async(&mut connection).await?;
        }
        Ok(Self(connection, names))
    }
}

impl Operation for PlainGet {
    async fn run(&self, choice: usize) -> Result<()> {
        let value: i64 = self.0.clone().get(&self.1[choice % self.1.len()]).await?;
        ensure!(value == STORED, "the baseline read wrongly");
        Ok(())
    }
}

async fn against_gets(bench: &Bench, tasks: usize, key_count: usize) -> Result<Rounds> {
    let ours = Get::stored_in(cached(bench, Database::Postgres).await?, key_count).await?;
    let theirs = PlainGet::stored_in(&bench.url(Kind::Redis)?, key_count).await?;
    ours.against(bench, tasks, &theirs).await
}

async fn against_sql(bench: &Bench, tasks: usize, key_count: usize) -> Result<Rounds> {
    let ours = Get::stored_in(cached(bench, Database::Postgres).await?, key_count).await?;
    let uncached = bench.config(Database::Postgres)?.open().await?;
    let theirs = Get::stored_in(uncached, key_count).await?;
    ours.against(bench, tasks, &theirs).await
}

async fn adds(bench: &Bench, db: Database, key_count: usize) -> Result<Rounds> {
    let keys: Arc<[Key]> = keys(key_count)?.into();
    let ours = Add(cached(bench, db).await?, keys.clone());
    let theirs = Add(bench.config(db)?.open().await?, keys.clone());
    let total =
        async |counters: &Counters| anyhow::Ok(counters.get_many(&keys).await?.iter().sum());
    let rounds = alternate(
        bench,
        async |time| {
            // A publish that finds no entry has less to do, so every key gets one.
            total(&ours.0).await?;
            drive(256, time, &ours).await
        },
        async |time| drive(256, time, &theirs).await,
    )
    .await?;
    healthy(&ours.0)?;
    rounds.check_totals(total(&ours.0).await?, total(&theirs.0).await?)
}
