//! Puts a finished schedule's history to the history checker.

use std::{hash::BuildHasher, rc::Rc};

use counter_core::{Durability, Freshness, Guarantee, Reason};
use foldhash::{HashMap, quality::FixedState};

use super::{
    Fault,
    scenario::DIRECT,
    world::{Record, Stage},
};
use crate::{
    history::{Call, Check, Checker, History, Loss, Request, Response, Verdict},
    promise::{self, Circumstances},
};

/// A check that a schedule fails.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// Which.
    pub check: Check,
    /// Whether the store had promised it, under the schedule's faults.
    pub breaks_promise: bool,
    /// What is wrong, in a sentence.
    pub summary: String,
}

impl Violation {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.check, self.breaks_promise) == (other.check, other.breaks_promise)
    }
}

/// Judges each history once.
#[derive(Default)]
pub(super) struct Judge(pub HashMap<u64, Rc<[Violation]>>);

impl Judge {
    pub fn violations(&mut self, stage: &Stage, record: &Record) -> Rc<[Violation]> {
        let entry = self.0.entry(FixedState::default().hash_one(record));
        entry
            .or_insert_with(|| violations(stage, record).into())
            .clone()
    }
}

pub(super) fn violations(stage: &Stage, record: &Record) -> Vec<Violation> {
    let violation = |check, breaks_promise, summary| Violation {
        check,
        breaks_promise,
        summary,
    };
    let (None, Some(guarantee)) = (&record.stuck, stage.guarantee) else {
        let summary = record.stuck.clone().unwrap_or_default();
        return vec![violation(Check::Progress, true, summary)];
    };
    if let Some((check, summary)) = &record.breach {
        return vec![violation(*check, true, summary.clone())];
    }
    // A restore takes acknowledged writes back, and a merge moves them. No check of a history allows that.
    if stage.scenario.restores() || stage.scenario.moves_members() {
        return Vec::new();
    }
    let guarantee = match record.losses.of_journal {
        true => Guarantee::new(guarantee.freshness(), Durability::Flushed),
        false => guarantee,
    };
    let (history, events) = (record.history(stage), circumstances(stage, record));
    let mut checker = Some(Checker::new(&history).terse());
    let mut fails = |check, loss| {
        let forgiving = checker.take()?.forgiving(loss);
        let verdict = match (check, forgiving.check(check)) {
            (Check::Progress, _) => progress(stage, &history, record),
            (Check::Caps, Verdict::Holds) if events.escrow => caps_in_some_order(&history),
            (Check::Converged | Check::CrashLoss, Verdict::Holds) => {
                promise::disagreement(&history)
            }
            (_, verdict) => complaint(verdict),
        };
        checker = Some(forgiving);
        verdict
    };
    let mut found = Vec::new();
    let mut promised = promise::promised(guarantee, events);
    // A flush drops the deltas that overflow, and has only to go on.
    if stage.scenario.may_overflow() && matches!(guarantee.freshness(), Freshness::Buffered { .. })
    {
        promised.retain(|(check, _)| *check == Check::Progress);
    }
    for (check, loss) in promised {
        found.extend(fails(check, loss).map(|summary| violation(check, true, summary)));
    }
    for rung in Check::rungs(promise::staleness(guarantee))
        .into_iter()
        .chain([Check::OwnWrites])
    {
        if !found.iter().any(|it: &Violation| it.check == rung) {
            let summary = fails(rung, Loss::Nothing);
            found.extend(summary.map(|summary| violation(rung, false, summary)));
        }
    }
    found
}

fn complaint(verdict: Verdict) -> Option<String> {
    match verdict {
        Verdict::Holds => None,
        Verdict::Violated(witness) => Some(witness.summary().to_owned()),
        undecided => Some(undecided.to_string()),
    }
}

fn circumstances(stage: &Stage, record: &Record) -> Circumstances {
    let faults = &record.faults;
    // A fold goes round every cache and buffer, as another process would.
    let folds = stage.scenario.background().folds;
    // So does a failover, which leaves a buffer with loaded values that are no longer stored.
    let has_lost = record.losses.calls != 0;
    Circumstances {
        shared: stage.scenario.processes() > 1 || folds || has_lost || record.has_late_write,
        escrow: stage.subject.stack.has_escrow(),
        power_was_lost: faults.contains(&Fault::PowerLoss),
        journal_failed: record.journal_failed,
        // A publish is tried twice, so the store's word is not enough after one lost message.
        // A connect, as after a close, is tried once.
        publish_failed: folds
            || stage.scenario.process_numbers().contains(&DIRECT)
            || (record.publish_failed
                && (faults.len() > 1
                    || faults.contains(&Fault::RedisCutOff)
                    || stage.scenario.closes())),
        // A journal that waits for its process to start again is as slow as can be.
        was_slow: record.crashes() > 0
            || has_lost
            || faults.contains(&Fault::Delay)
            || faults.len() > 1,
    }
}

/// Without a fault every call is answered, and with one every final read.
fn progress(stage: &Stage, history: &History, record: &Record) -> Option<String> {
    let is_alone = stage.scenario.processes() == 1 && record.crashes() == 0;
    let blames_others = |call: &Call| matches!(call.response(), Response::Outcome(it) if it.reason() == Some(Reason::HeldElsewhere));
    if is_alone && !stage.scenario.has_reservations() && history.calls().iter().any(blames_others) {
        return Some("a process was refused for units that it holds itself".into());
    }
    let mut calls = history.calls().iter();
    let invites_errors = stage.scenario.invites_errors()
        || stage
            .scenario
            .steps()
            .any(|(_, it)| stage.subject.stack.divides(it));
    let is_due = |request: &Request| {
        (record.faults.is_empty() && !invites_errors) || matches!(request, Request::FinalRead(_))
    };
    let failed =
        calls.find(|it| it.end().is_some() && !it.is_answered() && is_due(it.request()))?;
    Some(format!("{} got no answer", failed.request()))
}

/// Whether the capped adds that applied fit their own caps in some order that respects real time.
/// Escrow tells values that lag, so only the decisions are kept.
fn caps_in_some_order(history: &History) -> Option<String> {
    let mut decisions = History::new();
    for call in history.calls() {
        let response = match (call.request(), call.response()) {
            (Request::Apply(_), Response::Outcome(it)) if it.is_applied() && !it.is_replay() => {
                Response::Done
            }
            (Request::Apply(_), it @ (Response::Done | Response::Unknown)) => it.clone(),
            _ => continue,
        };
        let Request::Apply(batch) = call.request() else {
            continue;
        };
        let id = decisions.begin(call.process(), call.start(), call.request().clone());
        // A plain add may sit in a buffer while other processes spend.
        if let Some(end) = call.end().filter(|_| !batch.is_plain()) {
            decisions.end(id, end, response);
        }
    }
    let verdict = Checker::new(&decisions).terse().check(Check::Linearizable);
    complaint(verdict).map(|_| "in every order, some capped add passes its cap".into())
}
