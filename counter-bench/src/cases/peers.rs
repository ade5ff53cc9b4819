//! Other counting libraries, each used in its fastest way.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use counter_check::servers::{Kind, unique_prefix};
use counter_store::{Counters, Key};
use distkit::{
    DistkitRedisKey,
    counter::{CounterOptions, CounterTrait, LaxCounter},
};
use limitador::{
    counter::Counter,
    limit::{Context, Limit},
    storage::{Authorization, CounterStorage, in_memory::InMemoryStorage},
};

use crate::{
    backend::Backend,
    bench::{Bench, total},
    comparison::{Case, Rounds, on_threads},
    load::Operation,
};

const CAP: i64 = 1 << 60;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("record-peer", "limitador's update_counter", None, record),
        Case::new("record-distkit", "distkit's LaxCounter", None, distkit),
        Case::new("escrow", "limitador's check_and_update", 3.0, escrow),
    ]
}

/// limitador's errors are not `Send`.
pub(super) fn told(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

/// A limit without variables, which limitador keeps in a plain map.
struct Limitador {
    storage: InMemoryStorage,
    counter: Counter,
    /// `check_and_update` wants a list that it can write to, and it is not built on the clock.
    checked: Option<std::sync::Mutex<Vec<Counter>>>,
}

impl Limitador {
    fn new(checks: bool) -> Result<Arc<Self>> {
        let (storage, limit) = (
            InMemoryStorage::new(10_000),
            Limit::new("views", CAP as u64, 86_400, [], []),
        );
        storage.add_counter(&limit).map_err(told)?;
        let counter = Counter::new(limit, &Context::default())
            .map_err(told)?
            .context("no counter")?;
        Ok(Arc::new(Self {
            checked: checks.then(|| vec![counter.clone()].into()),
            storage,
            counter,
        }))
    }

    fn total(&self) -> Result<i64> {
        let mut counters = vec![self.counter.clone()];
        self.storage.check(&mut counters, 0).map_err(told)?;
        Ok(CAP - counters[0].remaining().context("no remainder")? as i64)
    }
}

impl Operation for Arc<Limitador> {
    async fn run(&self, _: usize) -> Result<()> {
        let Some(Ok(mut counters)) = self.checked.as_ref().map(std::sync::Mutex::lock) else {
            return self.storage.update_counter(&self.counter, 1).map_err(told);
        };
        let answer = self
            .storage
            .check_and_update(&mut counters, 1)
            .map_err(told)?;
        ensure!(matches!(answer, Authorization::Ok), "limitador refused");
        Ok(())
    }
}

/// It chooses no key, as the baselines choose none.
#[derive(Clone)]
struct Record(Counters, Key);

impl Operation for Record {
    #[inline]
    async fn run(&self, _: usize) -> Result<()> {
        Ok(self.0.record(&self.1, 1).await?)
    }
}

async fn recording(bench: &Bench, theirs: &impl Operation) -> Result<(Rounds, i64)> {
    let counters = Backend::WriteBehind(None).open(bench).await?;
    let ours = Record(counters.clone(), Key::new("views", 0)?);
    let rounds = on_threads(bench, 1, &counters, &ours, theirs).await?;
    Ok((rounds, total(&counters).await?))
}

async fn record(bench: &Bench) -> Result<Rounds> {
    let theirs = Limitador::new(false)?;
    let (rounds, total) = recording(bench, &theirs).await?;
    rounds.check_totals(total, theirs.total()?)
}

#[derive(Clone)]
struct Lax(Arc<LaxCounter>, DistkitRedisKey);

impl Operation for Lax {
    async fn run(&self, _: usize) -> Result<()> {
        self.0.inc(&self.1, 1).await?;
        Ok(())
    }
}

async fn distkit(bench: &Bench) -> Result<Rounds> {
    let client = redis::Client::open(bench.url(Kind::Redis)?)?;
    let connection = client.get_connection_manager().await?;
    let options = CounterOptions::new(unique_prefix().try_into()?, connection);
    let theirs = Lax(LaxCounter::new(options), String::from("views").try_into()?);
    let (rounds, total) = recording(bench, &theirs).await?;
    tokio::time::sleep(bench.round_time).await;
    rounds.check_totals(total, theirs.0.get(&theirs.1).await?)
}

#[derive(Clone)]
struct Spend(Counters, Key);

impl Operation for Spend {
    #[inline]
    async fn run(&self, _: usize) -> Result<()> {
        let outcome = self.0.add_capped(&self.1, 1, CAP).await?;
        ensure!(outcome.is_applied(), "we refused");
        Ok(())
    }
}

async fn escrow(bench: &Bench) -> Result<Rounds> {
    let counters = Backend::Escrow.open(bench).await?;
    let (ours, theirs) = (
        Spend(counters.clone(), Key::new("views", 0)?),
        Limitador::new(true)?,
    );
    let rounds = on_threads(bench, 1, &counters, &ours, &theirs).await?;
    let waits = counters
        .stats()
        .write_behind
        .unwrap_or_default()
        .escrow_waits;
    eprintln!(
        "  {waits} of {} capped adds waited for the database",
        rounds.our_operations
    );
    ensure!(
        waits * 1_000 <= rounds.our_operations,
        "over 1 in 1,000 waited"
    );
    rounds.check_totals(total(&counters).await?, theirs.total()?)
}
