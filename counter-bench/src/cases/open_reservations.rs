//! Each call on a key with 100,000 open reservations, against the same call in a store with none.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use counter_check::servers::unique_prefix;
use counter_store::{Batch, Config, Counters, Key, Reason};

use super::place::Place;
use crate::{
    bench::Bench,
    comparison::{Case, Rounds, alternate},
    hand_written_calls::CAP,
    hand_written_quotas::{ESTIMATE, TTL},
    load::{Operation, drive},
};

const OPEN: i64 = 100_000;
const RESERVES_A_BATCH: i64 = 500;

#[derive(Clone, Copy, Debug)]
enum Call {
    ReserveAndCommit,
    ReserveExtendAndCancel,
    CappedAdd,
    Get,
    /// Refused for the held units, so the store looks for reservations that are due. It comes last,
    /// as the other store then needs one reservation to hold its units.
    RefusedReserve,
}

pub fn cases() -> Vec<Case> {
    let case = |place: Place| {
        let run = async move |bench: &Bench| slowest(bench, place).await;
        let baseline = "the same call with none open; the worst of five";
        Case::new(format!("quota-open/{place}"), baseline, 0.5, run)
    };
    Place::all().map(case).collect()
}

#[derive(Clone)]
struct Caller {
    counters: Counters,
    key: Key,
    call: Call,
    /// The value before this call's rounds.
    start: i64,
}

impl Operation for Caller {
    async fn run(&self, _: usize) -> Result<()> {
        let (counters, key) = (&self.counters, &self.key);
        let reserve = async || match counters.reserve(key, ESTIMATE, CAP, TTL).await? {
            Ok(reservation) => Ok(reservation),
            Err(refused) => bail!("a reserve was refused: {refused:?}"),
        };
        let is_right = match self.call {
            Call::ReserveAndCommit => reserve().await?.commit(1).await?.outcome().is_applied(),
            Call::ReserveExtendAndCancel => {
                let reservation = reserve().await?;
                let is_extended = reservation.extend(TTL).await?;
                reservation.cancel().await?;
                is_extended
            }
            Call::CappedAdd => counters.add_capped(key, 1, CAP).await?.is_applied(),
            Call::Get => counters.get(key).await? == self.start,
            Call::RefusedReserve => {
                let refused = counters.reserve(key, 1, self.start + OPEN, TTL).await?;
                refused.err().and_then(|it| it.reason()) == Some(Reason::HeldElsewhere)
            }
        };
        ensure!(is_right, "{:?} got a wrong answer", self.call);
        Ok(())
    }
}

async fn slowest(bench: &Bench, place: Place) -> Result<Rounds> {
    let (route, key) = (place.route(bench)?, Key::new("budget", "ann")?);
    let open = async || {
        let config = Config::new(&route.url).table_prefix(unique_prefix());
        config.deadline(Duration::from_secs(120)).open().await
    };
    let (crowded, empty) = (open().await?, open().await?);
    for batch in 0..OPEN / RESERVES_A_BATCH {
        // In rising order and of 32 digits, as the ids that the library makes are.
        let ids = (0..RESERVES_A_BATCH).map(|it| format!("{batch:016x}{it:016x}"));
        let reserves = ids.fold(Batch::new(), |it, id| it.reserve(&key, id, 1, CAP, TTL));
        ensure!(crowded.apply(reserves).await?.is_applied(), "set-up failed");
    }
    route.start_delay();

    let mut all = Vec::new();
    for call in [
        Call::ReserveAndCommit,
        Call::ReserveExtendAndCancel,
        Call::CappedAdd,
        Call::Get,
    ] {
        all.push(compare(bench, [&crowded, &empty], &key, call).await?);
    }
    let hold_all = Batch::new().reserve(&key, "all", OPEN, CAP, TTL);
    ensure!(empty.apply(hold_all).await?.is_applied(), "set-up failed");
    all.push(compare(bench, [&crowded, &empty], &key, Call::RefusedReserve).await?);
    for counters in [crowded, empty] {
        let held = counters.read(&key).await?.held();
        ensure!(held == OPEN, "{held} are held, and not {OPEN}");
        counters.close().await?;
    }
    let worst = all
        .into_iter()
        .min_by(|a, b| a.ratio().total_cmp(&b.ratio()));
    worst.context("no call was measured")
}

async fn compare(bench: &Bench, stores: [&Counters; 2], key: &Key, call: Call) -> Result<Rounds> {
    let caller = async |counters: &Counters| {
        let (counters, key, start) = (counters.clone(), key.clone(), counters.get(key).await?);
        anyhow::Ok(Caller {
            counters,
            key,
            call,
            start,
        })
    };
    let (ours, theirs) = (caller(stores[0]).await?, caller(stores[1]).await?);
    // Shorter turns, as the case measures five calls.
    let rounds = alternate(
        bench,
        async |time| drive(1, time / 3, &ours).await,
        async |time| drive(1, time / 3, &theirs).await,
    );
    let rounds = rounds.await?;
    eprintln!("  {call:?} {:.2}", rounds.ratio());
    let added = [
        stores[0].get(key).await? - ours.start,
        stores[1].get(key).await? - theirs.start,
    ];
    if matches!(call, Call::ReserveAndCommit | Call::CappedAdd) {
        return rounds.check_totals(added[0], added[1]);
    }
    ensure!(added == [0, 0], "{call:?} changed the value");
    Ok(rounds)
}
