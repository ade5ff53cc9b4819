//! Whether a store gets back to its rate once the faults are over.

use std::{collections::BTreeMap, ops::Range};

use super::evidence::Evidence;
use crate::history::{Process, Time};

/// Rates vary much over so short a time, and a store that is stuck is far below this.
const LEAST_PERCENT: u64 = 25;
/// The earlier rate is not taken from less time than this.
const SHORTEST: Time = 200_000_000;
/// Nor is a process judged that would be due fewer answers than this.
const FEWEST_CALLS: u64 = 20;

/// The process that has come back least, and its answers a second.
#[derive(Clone, Copy)]
pub struct Resumption {
    process: Process,
    before: u64,
    after: u64,
}

impl Resumption {
    pub fn percent(self) -> u64 {
        100 * self.after / self.before
    }

    pub fn shortfall(self) -> Option<String> {
        let Self {
            process,
            before,
            after,
        } = self;
        (self.percent() < LEAST_PERCENT).then(|| {
            format!("process {process} got {before} answers a second before the faults, and {after} after them")
        })
    }
}

/// Nothing if the run had no fault, or too little undisturbed time before or after its faults.
pub fn of(evidence: &Evidence) -> Option<Resumption> {
    let before = evidence.load_start..evidence.strikes.first()?.start;
    // Stalls can only lower the earlier rate and raise the later one.
    let time_before = before.end - before.start;
    let (after, time_after) = evidence.calm()?;
    if time_before < SHORTEST {
        return None;
    }
    let answers = |stretch: Range<Time>| {
        let mut counts = BTreeMap::<Process, u64>::new();
        for call in evidence.history.calls() {
            if call.is_answered() && call.end().is_some_and(|end| stretch.contains(&end)) {
                *counts.entry(call.process()).or_default() += 1;
            }
        }
        counts
    };
    let (mut earlier, later) = (answers(before), answers(after));
    earlier.retain(|_, count| *count * time_after / time_before >= FEWEST_CALLS);
    let rate = |count: u64, time: Time| (count * 1_000_000_000).div_ceil(time);
    let all = earlier.into_iter().map(|(process, count)| Resumption {
        process,
        before: rate(count, time_before),
        after: rate(later.get(&process).copied().unwrap_or(0), time_after),
    });
    all.min_by_key(|it| it.percent())
}
