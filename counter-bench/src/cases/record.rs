//! Write-behind's `record`, against a map that stores nothing, Redis, and SQLite.

use std::sync::Arc;

use anyhow::Result;
use counter_check::servers::{Kind, unique_prefix};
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
    let mut theirs = Increment(
        connect(&bench.url(Kind::Redis)?).await?,
        unique_prefix().into(),
    );
    let (rounds, total) = journaled(bench, JournalMode::Written, &theirs).await?;
    rounds.check_totals(total, theirs.0.get_del(&*theirs.1).await?)
}

async fn against_sqlite(bench: &Bench) -> Result<Rounds> {
    let table = HandWritten::create(Database::Sqlite, &bench.database(Database::Sqlite)?).await?;
    let theirs = Add(table, keys(1)?.into());
    let (rounds, total) = journaled(bench, JournalMode::Synced, &theirs).await?;
    rounds.check_totals(total, theirs.0.total().await?)
}
