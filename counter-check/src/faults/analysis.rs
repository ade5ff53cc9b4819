//! From one run's history to its verdicts and figures.

use std::collections::BTreeMap;

use counter_core::Key;
use serde::Serialize;

use super::{
    cell::Cell,
    ending,
    evidence::Evidence,
    exec::program::Program,
    failure::Failure,
    fault::Fault,
    judged::{Judged, NOTHING_TO_JUDGE},
    load::{gateway::Traffic, hits::hottest_key},
    resumption::{self, Resumption},
    schedule::Strike,
    service,
    subject::Database,
    workload::Workload,
};
use crate::{
    history::{Call, Check, Checker, Figures, History, Loss, Request, Response, Time},
    promise,
};

/// A plot has this many points.
const BINS: usize = 80;
const NO_OLD_ADD: &str = "no process was killed with an add so old that it had to be stored";
const NO_TIME: &str = "faults and stalls left less time than an add may take to show";

/// Times are nanoseconds since the run began.
#[derive(Serialize)]
pub struct Verdicts {
    pub run: String,
    pub subject: String,
    pub is_recipe: bool,
    /// It is a recipe, under a fault that is known to show its flaw.
    #[serde(skip)]
    pub should_catch: bool,
    pub database: Database,
    pub workloads: Vec<Workload>,
    pub fault: Fault,
    pub faults_fired: usize,
    pub strikes: Vec<Strike>,
    /// Each rung, with nothing forgiven.
    pub rungs: Vec<Judged>,
    /// What the store had promised for this run.
    pub promises: Vec<Judged>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Units of spent caps that no caller was given.
    pub undelivered: u64,
    pub cache_hits: u64,
    pub gateway: Traffic,
    pub staleness_ns: Spread,
    pub latency_ns: Spread,
    /// From the end of a fault until every process has had a write applied.
    pub recovery_ns: Spread,
    /// The share of the load's time in which the machine stalled.
    pub stalled_percent: u64,
    /// The slowest process's rate after the faults, as a share of its rate before them.
    pub resumed_percent: Option<u64>,
    #[serde(skip)]
    pub series: Series,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Spread {
    pub p50: Time,
    pub p99: Time,
    pub max: Time,
}

/// For each bin of time that has one, a number.
pub type Line = BTreeMap<Time, u64>;

#[derive(Default)]
pub struct Series {
    pub end: Time,
    pub acknowledged: Line,
    pub lowest_read: Line,
    pub staleness: Line,
    pub latency: Line,
}

impl Verdicts {
    pub fn broken(&self) -> Vec<&'static str> {
        let is_broken = |it: &&Judged| !["holds", NOTHING_TO_JUDGE].contains(&it.verdict);
        let broken = self.promises.iter().filter(is_broken);
        broken.map(|it| it.check).collect()
    }

    pub fn never_fired(&self) -> bool {
        !self.strikes.is_empty() && self.faults_fired == 0
    }

    pub fn passes(&self) -> bool {
        !self.never_fired() && (self.is_recipe || self.broken().is_empty())
    }

    pub fn result(&self) -> &'static str {
        match (self.broken().is_empty(), self.is_recipe) {
            _ if self.never_fired() => "NO FAULT FIRED",
            (false, false) => "BROKEN",
            (false, true) => "caught",
            (true, true) => "not caught",
            (true, false) => "kept",
        }
    }

    pub fn headline(&self) -> String {
        let (calls, faults) = (self.figures.calls, self.faults_fired);
        let (result, broken) = (self.result(), self.broken().join(", "));
        let line = format!("{calls} calls, {faults} faults: {result} {broken}");
        line.trim_end().into()
    }
}

impl Spread {
    fn of(times: impl IntoIterator<Item = Time>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort_unstable();
        let rank = |percent: usize| (times.len() * percent).div_ceil(100).saturating_sub(1);
        let [p50, p99, max] = [50, 99, 100].map(|it| times.get(rank(it)).copied().unwrap_or(0));
        Self { p50, p99, max }
    }
}

fn checker_of<'a>(history: &'a History, cell: &Cell, evidence: &Evidence) -> Checker<'a> {
    Checker::new(history).losing_at_most(cell.subject.loss_bound(evidence.guarantee))
}

/// The checks of the history that the store had promised for this run.
fn promises(cell: &Cell, evidence: &Evidence, checker: Checker, rungs: &[Judged]) -> Vec<Judged> {
    let program = cell.subject.program.as_ref();
    let mut promised = program.map_or_else(
        || promise::promised(evidence.guarantee, evidence.circumstances(&cell.subject)),
        Program::promised,
    );
    let delivers = cell.fault == Fault::Calm;
    promised.extend(delivers.then_some((Check::Delivers, Loss::Nothing)));

    let (mut checker, mut promises) = (checker.excusing(evidence.excused()), Vec::new());
    for (check, loss) in promised {
        checker = checker.forgiving(loss);
        let forgives = loss != Loss::Nothing && !evidence.history.crashes().is_empty();
        // Without a crash nothing may be lost, and the run says nothing of what a crash would lose.
        let check = match check {
            Check::CrashLoss if !forgives => Check::Converged,
            _ => check,
        };
        let is_strict = !forgives && !matches!(check, Check::Stale(_) | Check::CrashLoss);
        let known = rungs
            .iter()
            .find(|it| is_strict && it.check == check.name());
        let promise = match evidence.without_doubtful_answers(check) {
            Some(rest) => {
                let checker = checker_of(&rest, cell, evidence).excusing(evidence.excused());
                Judged::of(check, &checker.forgiving(loss))
            }
            None => known.map_or_else(|| Judged::of(check, &checker), Clone::clone),
        };
        let untried = match check {
            Check::CrashLoss if !checker.has_overdue_add() => Some(NO_OLD_ADD),
            // The final reads come after a flush, so they say nothing of how soon an add shows.
            Check::Stale(lag) if evidence.unexcused_time() <= lag => Some(NO_TIME),
            _ => None,
        };
        let mut promise = promise.if_tried(untried.is_none());
        if promise.verdict == NOTHING_TO_JUDGE && cell.is_meant_to_try(check) {
            promise.verdict = "unproven";
            let lack = checker.judge(check).err();
            promise.summary = lack.map(|it| it.to_string()).or(untried.map(String::from));
        }
        promises.push(promise);
    }
    promises
}

pub fn judge(cell: &Cell, evidence: &Evidence) -> Result<Verdicts, Failure> {
    let (history, bound) = (evidence.history, promise::staleness(evidence.guarantee));
    let checker = checker_of(history, cell, evidence);
    let rungs = Check::rungs(bound).map(|rung| Judged::of(rung, &checker));
    let figures = checker.figures();
    let circumstances = evidence.circumstances(&cell.subject);
    let checker = checker.forgiving(promise::permitted_loss(evidence.guarantee, circumstances));
    let lags = checker.staleness().into_iter();

    let mut promises = promises(cell, evidence, checker, &rungs);
    let gateway = Traffic::of(history.calls());
    promises.extend(ending::checks(cell, evidence, gateway)?);
    promises.push(service::check(evidence, cell.subject.processes));
    let resumed = resumption::of(evidence);
    promises.extend((!evidence.strikes.is_empty()).then(|| match resumed {
        Some(resumed) => Judged::new("resumes", resumed.shortfall()),
        None => Judged::untried("resumes"),
    }));

    let calls = history.calls();
    let is_load = |call: &Call| call.start() < evidence.load_end && call.process() > 0;
    let lags = lags.filter_map(|it| Some((calls[it.call.index()].start(), it.lag?)));
    let lags = Vec::from_iter(lags.filter(|(start, _)| *start < evidence.load_end));
    let answered = calls.iter().filter(|it| is_load(it) && it.is_answered());
    let latencies =
        Vec::from_iter(answered.flat_map(|it| Some((it.start(), it.end()? - it.start()))));
    Ok(Verdicts {
        run: cell.to_string(),
        subject: cell.subject.name.clone(),
        is_recipe: cell.subject.is_recipe,
        should_catch: cell.subject.is_recipe && cell.subject.usual_faults.contains(&cell.fault),
        database: cell.database,
        workloads: cell.workloads.clone(),
        fault: cell.fault,
        faults_fired: evidence.strikes.iter().filter(|it| it.fired).count(),
        strikes: evidence.strikes.into(),
        rungs: rungs.into(),
        promises,
        figures,
        undelivered: ending::undelivered(calls),
        cache_hits: ending::cache_hits(evidence),
        gateway,
        staleness_ns: Spread::of(lags.iter().map(|it| it.1)),
        latency_ns: Spread::of(latencies.iter().map(|it| it.1)),
        recovery_ns: Spread::of(evidence.strikes.iter().flat_map(|it| recovery(calls, it))),
        stalled_percent: evidence.stalled_percent(),
        resumed_percent: resumed.map(Resumption::percent),
        series: series(evidence, &hottest_key()?, &lags, &latencies),
    })
}

fn recovery(calls: &[Call], strike: &Strike) -> Option<Time> {
    let mut first: BTreeMap<u32, Time> = BTreeMap::new();
    for call in calls
        .iter()
        .filter(|it| it.start() >= strike.end && it.is_applied())
    {
        let end = first.entry(call.process()).or_insert(Time::MAX);
        *end = call.end()?.min(*end);
    }
    Some(first.into_values().max()? - strike.end)
}

fn series(
    evidence: &Evidence,
    key: &Key,
    lags: &[(Time, u64)],
    latencies: &[(Time, u64)],
) -> Series {
    let width = (evidence.load_end / BINS as Time).max(1);
    let binned = |points: &[(Time, u64)], pick: fn(Vec<u64>) -> u64| -> Line {
        let mut bins: BTreeMap<Time, Vec<u64>> = BTreeMap::new();
        for &(time, number) in points.iter().filter(|it| it.0 < evidence.load_end) {
            bins.entry(time / width * width).or_default().push(number);
        }
        bins.into_iter()
            .map(|(time, all)| (time, pick(all)))
            .collect()
    };
    let (mut adds, mut reads) = (Vec::new(), Vec::new());
    for call in evidence.history.calls() {
        match (call.request(), call.response()) {
            (Request::Read(keys), Response::Readings(readings)) if keys[0] == *key => {
                reads.extend(
                    readings
                        .iter()
                        .map(|it| (call.start(), it.value().unsigned_abs())),
                );
            }
            (Request::Apply(batch), _)
                if call.is_applied() && batch.operations()[0].key() == key =>
            {
                adds.extend(call.end());
            }
            _ => {}
        }
    }
    adds.sort_unstable();
    let lowest = |all: Vec<u64>| all.into_iter().min().unwrap_or(0);
    Series {
        end: evidence.load_end,
        acknowledged: binned(&Vec::from_iter(adds.into_iter().zip(0..)), lowest),
        lowest_read: binned(&reads, lowest),
        staleness: binned(lags, |all| Spread::of(all).max),
        latency: binned(latencies, |all| Spread::of(all).p99),
    }
}
