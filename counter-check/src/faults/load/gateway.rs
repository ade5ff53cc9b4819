//! An API gateway: each request passes a token bucket, reserves from a budget, and commits its cost.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use counter_core::{
    Action, Batch, Claim, Counters, Error, Freshness, Key, Outcome, Reason, ReservationStep,
    Result, async_trait,
};
use fastrand::Rng;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::worker::Worker;
use crate::{
    faults::failure::Failure,
    history::{Call, Request, Response, Time},
    suite::{Wrapper, wrapped},
};

pub const BUCKETS: &str = "buckets";
pub const BUDGETS: &str = "budgets";
/// A new tenant comes up this often, with a full bucket and a whole budget.
const TENANT_LIFE: Time = 500_000_000;
/// What a request takes from a bucket, in nanoseconds: 100 a second, and 5 at once.
const COST: i64 = 10_000_000;
const BURST: i64 = 5 * COST;
const BUDGET: i64 = 100;
const ESTIMATE: i64 = 10;
/// Less than most faults last.
const TTL: Duration = Duration::from_millis(80);

pub fn latest_tenant(now: Time) -> u64 {
    now / TENANT_LIFE
}

/// Records each batch that the library's reservations send, in the background too.
struct Recording(Arc<Worker>);

#[async_trait]
impl Wrapper for Recording {
    fn inner(&self) -> &Counters {
        &self.0.counters
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let mut answer = Err(Error::closed());
        let apply = async {
            answer = self.0.counters.apply(batch.clone()).await;
            answer
                .as_ref()
                .map_or_else(Response::from, |it| Response::Outcome(it.clone()))
        };
        // A history with a gap would blame the store, so the suite must hear of this.
        if self
            .0
            .call(Request::Apply(batch.clone()), apply)
            .await
            .is_err()
        {
            eprintln!("error: a client cannot write its history");
            std::process::exit(2);
        }
        answer
    }
}

pub async fn serve(worker: &Arc<Worker>, random: &mut Rng) -> Result<Response, Failure> {
    let (now, tenant) = (
        worker.clock.now().cast_signed(),
        latest_tenant(worker.clock.now()),
    );
    let (bucket, budget) = (Key::new(BUCKETS, tenant)?, Key::new(BUDGETS, tenant)?);
    let is_buffered = matches!(
        worker.counters.guarantee().freshness(),
        Freshness::Buffered { .. }
    );
    if random.u8(..10) == 0 && !is_buffered {
        return Ok(worker.read(budget).await?);
    }
    let knock = Batch::new()
        .raise(&bucket, now)
        .add_capped(&bucket, COST, now + BURST);
    match worker.apply(knock).await? {
        Response::Outcome(outcome) if outcome.is_applied() => {}
        other => return Ok(other),
    }
    Ok(spend(&wrapped(Recording(worker.clone())), &budget, random)
        .await
        .into())
}

/// Most requests cost less than their estimate. Some cost more, take too long, or give up.
async fn spend(counters: &Counters, budget: &Key, random: &mut Rng) -> Result<()> {
    let claim = match Claim::new(TTL).of(budget, ESTIMATE, BUDGET) {
        claim if random.u8(..4) == 0 => claim.charge_on_expiry(),
        claim => claim,
    };
    let (fate, cost) = (random.u8(..20), random.i64(0..=ESTIMATE));
    let patience = if fate == 0 {
        Duration::ZERO
    } else {
        Duration::MAX
    };
    let Ok(answer) = timeout(patience, counters.reserve_all(claim)).await else {
        return Ok(());
    };
    let Ok(reservation) = answer? else {
        return Ok(());
    };
    if fate == 1 {
        reservation.extend(2 * TTL).await?;
    }
    if (1..=3).contains(&fate) {
        sleep(TTL + TTL / 2).await;
    }
    match fate {
        4 => drop(reservation),
        5 => drop(reservation.detach()),
        6 => reservation.cancel().await?,
        7 => drop(reservation.commit(ESTIMATE + 3).await?),
        _ => drop(reservation.commit(cost).await?),
    }
    Ok(())
}

/// Waits for the dropped reservations to end, and has maintenance expire all others.
pub async fn wind_down(worker: &Arc<Worker>, patience: Instant) {
    while Arc::strong_count(worker) > 1 && Instant::now() < patience {
        sleep(TTL / 4).await;
    }
    sleep(2 * TTL + TTL / 4).await;
    while worker.counters.maintain().await.is_err() && Instant::now() < patience {
        sleep(TTL / 4).await;
    }
}

/// What became of a run's requests, as far as they were answered.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Traffic {
    pub admitted: u64,
    pub throttled: u64,
    pub reserved: u64,
    pub over_budget: u64,
    pub committed: u64,
    pub late: u64,
    /// Commits that were sent again, and had already counted.
    pub repeated: u64,
}

impl Traffic {
    pub fn of(calls: &[Call]) -> Self {
        let mut traffic = Self::default();
        for call in calls {
            let (Request::Apply(batch), Response::Outcome(outcome)) =
                (call.request(), call.response())
            else {
                continue;
            };
            *match (batch.operations()[0].action(), outcome.reason()) {
                (Action::Raise { .. }, None) => &mut traffic.admitted,
                (Action::Raise { .. }, Some(_)) => &mut traffic.throttled,
                (Action::Reservation { step, .. }, reason) => match (step, reason) {
                    (ReservationStep::Reserve { .. }, None) => &mut traffic.reserved,
                    (_, Some(Reason::Cap | Reason::HeldElsewhere)) => &mut traffic.over_budget,
                    (ReservationStep::Commit { .. }, None) => &mut traffic.committed,
                    (_, Some(Reason::AlreadyCommitted)) => &mut traffic.repeated,
                    _ => continue,
                },
                _ => continue,
            } += 1;
            traffic.late += u64::from(outcome.is_applied() && outcome.is_late());
        }
        traffic
    }
}

/// A stretch of time in which a bucket admitted more than its burst and its rate allow, if there is one.
pub fn excess(calls: &[Call]) -> Option<String> {
    let mut admitted: BTreeMap<&Key, Vec<i64>> = BTreeMap::new();
    for call in calls.iter().filter(|it| it.is_applied()) {
        if let Request::Apply(batch) = call.request()
            && let Action::Raise { at_least } = batch.operations()[0].action()
        {
            admitted
                .entry(batch.operations()[0].key())
                .or_default()
                .push(*at_least);
        }
    }
    admitted.into_iter().find_map(|(key, mut times)| {
        times.sort_unstable();
        let mut stretches =
            (0..times.len()).flat_map(|last| (0..=last).map(move |first| (first, last)));
        stretches.find_map(|(first, last)| {
            let (count, time) = ((last - first + 1) as i64, times[last] - times[first]);
            (count * COST > BURST + time)
                .then(|| format!("{key} admitted {count} requests in {time} ns"))
        })
    })
}

/// A budget that is still held after every deadline, if there is one.
pub fn blocked(calls: &[Call]) -> Option<String> {
    calls.iter().find_map(|call| {
        let (Request::FinalRead(keys), Response::Readings(readings)) =
            (call.request(), call.response())
        else {
            return None;
        };
        let (key, reading) = keys
            .iter()
            .zip(readings)
            .find(|(key, it)| key.name() == BUDGETS && it.held() != 0)?;
        Some(format!("{} units of {key} are still held", reading.held()))
    })
}
