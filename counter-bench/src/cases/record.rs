//! Write-behind's `record`, against a map that stores nothing, Redis, and SQLite.

use std::sync::Arc;

use anyhow::Result;
use counter_check::servers::{Kind, ServerConfig, unique_prefix};
use counter_store::{Counters, JournalMode, Key};
use dashmap::DashMap;
use redis::{AsyncCommands, aio::MultiplexedConnection};

use super::{redis::connect, sql::Add};
use crate::{
    backend::Backend,
    bench::{Bench, Database, keys, total},
    comparison::{Case, Rounds, alternate, worse_of_one_and_two_threads},
    hand_written::HandWritten,
    load::{Operation, drive},
};

pub fn cases() -> Vec<Case> {
    let map = |name, keys| {
        let run = async move |bench: &Bench| against_a_map(bench, keys).await;
        Case::new(name, "default DashMap", 1.0, run)
    };
    vec![
        map("record-hot", 1),
        map("record-spread", 100_000),
        Case::new("record-new-key", "default DashMap", 0.7, with_new_keys),
        Case::new(
            "journal-default",
            "pipelined INCR, synced",
            5.0,
            against_synced_redis,
        ),
        Case::new("journal-written", "pipelined INCR", 1.5, against_redis),
        Case::new("journal-synced", "SQLite upsert", 70.0, against_sqlite),
    ]
}

struct Record(Counters, Arc<[Key]>);

impl Operation for Arc<Record> {
    #[inline]
    async fn run(&self, choice: usize) -> Result<()> {
        Ok(self.0.record(&self.1[choice % self.1.len()], 1).await?)
    }
}

struct Map(DashMap<String, i64>, Vec<String>);

impl Operation for Arc<Map> {
    #[inline]
    async fn run(&self, choice: usize) -> Result<()> {
        let key = &self.1[choice % self.1.len()];
        // `entry` alone would allocate a key for every add.
        match self.0.get_mut(key) {
            Some(mut value) => *value += 1,
            None => *self.0.entry(key.clone()).or_default() += 1,
        }
        Ok(())
    }
}

async fn against_a_map(bench: &Bench, key_count: usize) -> Result<Rounds> {
    let counters = Backend::WriteBehind(None).open(bench).await?;
    let keys: Arc<[Key]> = keys(key_count)?.into();
    let names = keys.iter().map(|key| format!("views:{}", key.id()));
    let theirs = Arc::new(Map(DashMap::new(), names.collect()));
    let ours = Arc::new(Record(counters.clone(), keys.clone()));
    let rounds = worse_of_one_and_two_threads(bench, &counters, &ours, &theirs).await?;
    let their_total = theirs.0.iter().map(|entry| *entry).sum();
    rounds.check_totals(total(&counters).await?, their_total)
}

/// Builds the key of one of 100,000 counters for each call, as a request handler does.
struct WithNewKey<S>(S);

const NEW_KEYS: usize = 100_000;

impl Operation for Arc<WithNewKey<Counters>> {
    #[inline]
    async fn run(&self, choice: usize) -> Result<()> {
        Ok(self
            .0
            .record(&Key::new("views", choice % NEW_KEYS)?, 1)
            .await?)
    }
}

impl Operation for Arc<WithNewKey<DashMap<String, i64>>> {
    #[inline]
    async fn run(&self, choice: usize) -> Result<()> {
        *self
            .0
            .entry(format!("views:{}", choice % NEW_KEYS))
            .or_default() += 1;
        Ok(())
    }
}

async fn with_new_keys(bench: &Bench) -> Result<Rounds> {
    let counters = Backend::WriteBehind(None).open(bench).await?;
    let (ours, theirs) = (
        Arc::new(WithNewKey(counters.clone())),
        Arc::new(WithNewKey(DashMap::new())),
    );
    let rounds = worse_of_one_and_two_threads(bench, &counters, &ours, &theirs).await?;
    let their_total = theirs.0.iter().map(|entry| *entry).sum();
    rounds.check_totals(total(&counters).await?, their_total)
}

#[derive(Clone)]
struct Increment(MultiplexedConnection, Arc<str>);

impl Operation for Increment {
    async fn run(&self, _: usize) -> Result<()> {
        self.0.clone().incr::<_, _, i64>(&*self.1, 1).await?;
        Ok(())
    }
}

async fn journaled(
    bench: &Bench,
    mode: JournalMode,
    theirs: &impl Operation,
) -> Result<(Rounds, i64)> {
    let counters = Backend::WriteBehind(Some(mode)).open(bench).await?;
    let ours = Arc::new(Record(counters.clone(), keys(1)?.into()));
    let rounds = alternate(
        bench,
        async |time| drive(256, time, &ours).await,
        async |time| drive(256, time, theirs).await,
    );
    Ok((rounds.await?, total(&counters).await?))
}

async fn against_redis(bench: &Bench) -> Result<Rounds> {
    against_increments(bench, JournalMode::Written, &bench.url(Kind::Redis)?).await
}

async fn against_synced_redis(bench: &Bench) -> Result<Rounds> {
    let synced = [
        "--save",
        "",
        "--appendonly",
        "yes",
        "--appendfsync",
        "always",
    ];
    let server = ServerConfig::new(Kind::Redis).args(synced).start()?;
    against_increments(bench, JournalMode::Synced, &server.url()).await
}

async fn against_increments(bench: &Bench, mode: JournalMode, url: &str) -> Result<Rounds> {
    let mut theirs = Increment(connect(url).await?, unique_prefix().into());
    let (rounds, total) = journaled(bench, mode, &theirs).await?;
    rounds.check_totals(total, theirs.0.get_del(&*theirs.1).await?)
}

async fn against_sqlite(bench: &Bench) -> Result<Rounds> {
    let table = HandWritten::create(Database::Sqlite, &bench.database(Database::Sqlite)?).await?;
    let theirs = Add(table, keys(1)?.into());
    let (rounds, total) = journaled(bench, JournalMode::Synced, &theirs).await?;
    rounds.check_totals(total, theirs.0.total().await?)
}
