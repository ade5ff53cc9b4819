//! Reservations and rate limits on one key, against hand-written SQL.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use counter_check::servers::{Proxy, unique_prefix};
use counter_store::{
    Config, Counters, Key, Reservation, Selection,
    limiter::{Limit, Limiter, Rate},
};

use super::place::Place;
use crate::{
    bench::{Bench, Database},
    comparison::{Case, Rounds, alternate},
    hand_written_calls::CAP,
    hand_written_quotas::{
        BURST, ESTIMATE, HandWrittenBucket, HandWrittenBudget, TTL, UNITS_A_SECOND,
    },
    load::{Operation, drive},
    on_pool,
};

pub(super) const HOT_TASKS: usize = 256;
const COUNTED_CALLS: usize = 51;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    /// A reserve and its commit, which count as one operation.
    Reserve,
    Check,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["reserve", "check"][*self as usize])
    }
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (load, tasks, target) in [("lone", 1, None), ("hot", HOT_TASKS, Some(10.0))] {
        for place in Place::all() {
            let name = |call| format!("quota-{load}/{place}/{call}");
            let run = async move |bench: &Bench| reserves(bench, place, tasks, false).await;
            let baseline = "a pair of transactions";
            cases.push(Case::new(name("reserve"), baseline, target, run));
            if place.db == Database::Postgres {
                let run = async move |bench: &Bench| reserves(bench, place, tasks, true).await;
                let baseline = "a pair of statements, each with WITH";
                cases.push(Case::new(name("reserve-with"), baseline, None, run));
            }
            let run = async move |bench: &Bench| checks(bench, place, tasks).await;
            cases.push(Case::new(name("check"), "one upsert", target, run));
        }
    }
    cases
}

/// Our side, as an application calls it.
#[derive(Clone)]
pub(super) struct Quota {
    call: Call,
    counters: Counters,
    budget: Key,
    limiter: Limiter,
    limit: Limit,
}

impl Quota {
    pub(super) async fn open(url: &str, call: Call) -> Result<Self> {
        let counters = Config::new(url)
            .table_prefix(unique_prefix())
            .open()
            .await?;
        let rate = Rate::new(UNITS_A_SECOND, std::time::Duration::from_secs(1))?;
        Ok(Self {
            call,
            budget: Key::new("budget", "ann")?,
            limiter: Limiter::new(&counters),
            limit: Limit::bucket_with_burst("requests", rate, BURST)?,
            counters,
        })
    }

    async fn reserve(&self) -> Result<Reservation> {
        let reserving = self.counters.reserve(&self.budget, ESTIMATE, CAP, TTL);
        match reserving.await? {
            Ok(reservation) => Ok(reservation),
            Err(refused) => bail!("a reserve was refused: {refused:?}"),
        }
    }

    /// Closes the store, and tells how many operations it holds.
    pub(super) async fn close(&self) -> Result<i64> {
        let total = match self.call {
            Call::Reserve => {
                let reading = self.counters.read(&self.budget).await?;
                ensure!(reading.held() == 0, "{} are still held", reading.held());
                reading.value()
            }
            // A bucket's value is a time, but in a new store its version counts the checks.
            Call::Check => {
                let buckets = (self.counters.list(&Selection::new("limiter:buckets"))).await?;
                let bucket = buckets.first().context("there is no bucket")?;
                self.counters.read(bucket.key()).await?.version() as i64
            }
        };
        self.counters.close().await?;
        Ok(total)
    }

    /// Prints the round trips of each call: the median, as the store has some work of its own.
    async fn print_round_trips(&self, proxy: &Proxy) -> Result<()> {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for _ in 0..COUNTED_CALLS {
            let before = proxy.round_trips();
            if self.call == Call::Check {
                self.run(0).await?;
                first.push(proxy.round_trips() - before);
                continue;
            }
            let reservation = self.reserve().await?;
            let between = proxy.round_trips();
            reservation.commit(1).await?;
            first.push(between - before);
            second.push(proxy.round_trips() - between);
        }
        for (call, mut trips) in [(self.call.to_string(), first), ("commit".into(), second)] {
            trips.sort_unstable();
            if let Some(&median) = trips.get(COUNTED_CALLS / 2) {
                let missed = if median == 1 { "" } else { ", missed" };
                eprintln!("  round trips of a {call}: {median} (target 1{missed})");
            }
        }
        Ok(())
    }
}

impl Operation for Quota {
    async fn run(&self, _: usize) -> Result<()> {
        let is_applied = match self.call {
            Call::Reserve => self
                .reserve()
                .await?
                .commit(1)
                .await?
                .outcome()
                .is_applied(),
            Call::Check => (self.limiter.check(&self.limit, "ann", 1).await?).is_admitted(),
        };
        ensure!(is_applied, "a call was refused");
        Ok(())
    }
}

/// The rounds, and the total that our side stored in them.
pub(super) async fn against(
    bench: &Bench,
    tasks: usize,
    ours: &Quota,
    theirs: &impl Operation,
    proxy: Option<&Proxy>,
) -> Result<(Rounds, i64)> {
    let rounds = alternate(
        bench,
        async |time| drive(tasks, time, ours).await,
        async |time| drive(tasks, time, theirs).await,
    );
    let (rounds, mut extra) = (rounds.await?, 0);
    if let Some(proxy) = proxy.filter(|_| tasks == 1) {
        ours.print_round_trips(proxy).await?;
        extra = COUNTED_CALLS as i64;
    }
    Ok((rounds, ours.close().await? - extra))
}

async fn reserves(bench: &Bench, place: Place, tasks: usize, with: bool) -> Result<Rounds> {
    let route = place.route(bench)?;
    let ours = Quota::open(&route.url, Call::Reserve).await?;
    let theirs = HandWrittenBudget::create(place.db, &route.url, with).await?;
    route.start_delay();
    let (rounds, total) = against(bench, tasks, &ours, &theirs, route.proxy.as_ref()).await?;
    let rounds = rounds.check_totals(total, theirs.total().await?);
    on_pool!(&theirs.pool, pool => pool.close().await);
    rounds
}

async fn checks(bench: &Bench, place: Place, tasks: usize) -> Result<Rounds> {
    let route = place.route(bench)?;
    let ours = Quota::open(&route.url, Call::Check).await?;
    let theirs = HandWrittenBucket::create(place.db, &route.url).await?;
    route.start_delay();
    let (rounds, total) = against(bench, tasks, &ours, &theirs, route.proxy.as_ref()).await?;
    let rounds = rounds.check_totals(total, theirs.total().await?);
    on_pool!(&theirs.pool, pool => pool.close().await);
    rounds
}
