//! What a run has recorded, and which of its moments are excused.
//!
//! Only the suite's own observations excuse anything: the faults that it injected, and the stalls that
//! it measured. What a store says of itself can narrow an excuse, and never makes one.

use std::ops::Range;

use counter_core::{Freshness, Guarantee};

use super::{
    fault::Fault,
    message::Message,
    schedule::{Strike, calm_after},
    subject::Subject,
    times::DEADLINE,
};
use crate::{
    history::{Call, Check, Excused, History, Request, Time},
    promise::{self, Circumstances},
};

pub struct Evidence<'a> {
    pub history: &'a History,
    pub guarantee: Guarantee,
    pub strikes: &'a [Strike],
    pub stalls: Vec<Range<Time>>,
    pub heard: Vec<&'a Message>,
    /// When every process was making calls.
    pub load_start: Time,
    pub load_end: Time,
}

impl Evidence<'_> {
    fn has_fired(&self, is_meant: impl Fn(Fault) -> bool) -> bool {
        self.strikes.iter().any(|it| it.fired && is_meant(it.fault))
    }

    /// Whether a fault has fired that may take this store's latest writes back.
    pub fn excuses_rollback(&self) -> bool {
        self.has_fired(|it| it.excuses_rollback(self.guarantee.durability()))
    }

    /// Slowness and failed publishes are left out, as they excuse moments and not a whole run.
    pub fn circumstances(&self, subject: &Subject) -> Circumstances {
        Circumstances {
            shared: subject.processes > 1,
            escrow: subject.has_escrow,
            power_was_lost: self.has_fired(|it| it == Fault::PowerLoss),
            journal_failed: subject.keeps_files && self.has_fired(|it| it == Fault::FullDisk),
            ..Circumstances::default()
        }
    }

    /// The stretches that do not count against a bound on staleness or loss.
    pub fn excused(&self) -> impl Iterator<Item = Range<Time>> {
        let faults = self.strikes.iter().map(Strike::with_aftermath);
        faults.chain(self.stalls.iter().cloned())
    }

    /// How much of the load's time counts against those bounds.
    pub fn unexcused_time(&self) -> Time {
        Excused::new(self.excused()).counted(self.load_start..self.load_end)
    }

    /// The load after the last fault's aftermath, and how much of that time counts. Nothing if it is
    /// less than a deadline, in which one wait for a lock would look like a store that is stuck.
    pub fn calm(&self) -> Option<(Range<Time>, Time)> {
        let calm = calm_after(self.strikes).unwrap_or(self.load_start)..self.load_end;
        let time = Excused::new(self.excused()).counted(calm.clone());
        (time >= promise::nanoseconds(DEADLINE)).then_some((calm, time))
    }

    pub fn stalled_percent(&self) -> u64 {
        let load = self.load_start..self.load_end;
        let running = Excused::new(self.stalls.iter().cloned()).counted(load.clone());
        100 - 100 * running / (load.end - load.start).max(1)
    }

    /// The history as this check may judge it, if a fault has put some answers in doubt.
    pub fn without_doubtful_answers(&self, check: Check) -> Option<History> {
        let (publishes, rollbacks) = (self.missed_publishes(check), self.rollbacks(check));
        let overlaps = |call: &Call, stretches: &[Range<Time>]| {
            let end = call.end().unwrap_or(Time::MAX);
            (stretches.iter()).any(|it| it.start <= end && call.start() <= it.end)
        };
        let is_doubtful = |call: &Call| match call.request() {
            Request::FinalRead(_) => false,
            Request::Read(_) if overlaps(call, &publishes) => true,
            _ => overlaps(call, &rollbacks),
        };
        // The suite's own note of what a restore took back would excuse that loss a second time.
        let is_noted =
            |call: &Call| call.process() == 0 && call.end().is_none() && overlaps(call, &rollbacks);
        (!publishes.is_empty() || !rollbacks.is_empty())
            .then(|| self.history.only(|it| !is_noted(it)).doubting(is_doubtful))
    }

    /// When a cache's reads may be stale.
    fn missed_publishes(&self, check: Check) -> Vec<Range<Time>> {
        let (Check::Linearizable, Freshness::Cached { ttl }) = (check, self.guarantee.freshness())
        else {
            return Vec::new();
        };
        // A failover loses publishes that their senders took for done.
        let is_admitted = self.heard.contains(&&Message::PublishFailed);
        let may_miss = |it: &&Strike| {
            it.fault == Fault::RedisFailover || (is_admitted && it.fault.can_fail_a_publish())
        };
        let doubts = (self.strikes.iter().filter(may_miss)).map(Strike::with_aftermath);
        Vec::from_iter(doubts.map(|it| it.start..it.end + promise::nanoseconds(ttl)))
    }

    /// When a write may have been taken back, or a read may have shown one that was.
    fn rollbacks(&self, check: Check) -> Vec<Range<Time>> {
        let (excused, lag) = (
            Excused::new(self.excused()),
            promise::staleness(self.guarantee),
        );
        let takes_back = |it: &&Strike| match (it.fault, check) {
            (_, Check::Progress) => false,
            // The history has each unit that a restore took, so the end is judged exactly.
            (Fault::RestoreBackup, _) => check != Check::Converged,
            (fault, _) => it.fired && fault.excuses_rollback(self.guarantee.durability()),
        };
        let stretch = |it: &Strike| match self.guarantee.freshness() {
            Freshness::Linearizable => it.start..it.end,
            Freshness::Cached { .. } => it.start..it.with_aftermath().end + lag,
            // An earlier add may have been flushed during the fault.
            _ => {
                let start = it.start.saturating_sub(excused.stretched(it.start, lag));
                start..it.with_aftermath().end + lag
            }
        };
        Vec::from_iter(self.strikes.iter().filter(takes_back).map(stretch))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use counter_core::{Batch, Durability, Key, Reading};

    use super::*;
    use crate::history::{Checker, Response};

    const SECOND: Time = 1_000_000_000;

    /// Whether a read at one second may miss an add at another, if the fault lasts from second 5 to 6.
    fn may_miss(
        freshness: Freshness,
        fault: Fault,
        heard: &[Message],
        [added, read]: [Time; 2],
    ) -> bool {
        let (key, mut history) = (Key::new("n", 0).unwrap(), History::new());
        let add = Request::Apply(Batch::new().add(&key, 1));
        let add = history.begin(1, added * SECOND, add);
        history.end(add, added * SECOND + 1, Response::Done);
        let call = history.begin(2, read * SECOND + 2, Request::Read(vec![key]));
        let absent = Response::Readings(vec![Reading::absent(0)]);
        history.end(call, read * SECOND + 3, absent);
        let evidence = Evidence {
            history: &history,
            guarantee: Guarantee::new(freshness, Durability::Durable),
            strikes: &[Strike {
                fault,
                start: 5 * SECOND,
                end: 6 * SECOND - 1,
                fired: true,
            }],
            stalls: Vec::new(),
            heard: heard.iter().collect(),
            load_start: 0,
            load_end: 20 * SECOND,
        };
        let rest = evidence.without_doubtful_answers(Check::Linearizable);
        Checker::new(rest.as_ref().unwrap_or(&history))
            .check(Check::Linearizable)
            .holds()
    }

    #[test]
    fn a_failed_publish_excuses_only_the_reads_near_a_fault_that_can_cause_one() {
        let ttl = Duration::from_secs(2);
        let may_be_stale =
            |read, fault, heard| may_miss(Freshness::Cached { ttl }, fault, heard, [0, read]);
        let admits = [Message::PublishFailed];
        let excused = [4, 5, 8, 12].map(|it| may_be_stale(it, Fault::RedisPartition, &admits));
        assert_eq!(excused, [false, true, true, false]);
        assert!(!may_be_stale(5, Fault::RedisPartition, &[]));
        assert!(!may_be_stale(5, Fault::KillDatabase, &admits));
        assert!(may_be_stale(5, Fault::RedisFailover, &[]));
    }

    #[test]
    fn a_rollback_excuses_only_the_adds_that_it_can_have_taken_back() {
        let staleness = Duration::from_secs(2);
        for fault in [Fault::OldFile, Fault::RestoreBackup] {
            let may_be_lost =
                |freshness| [2, 4, 5, 6, 10].map(|it| may_miss(freshness, fault, &[], [it, 15]));
            let at_once = may_be_lost(Freshness::Linearizable);
            assert_eq!(at_once, [false, false, true, false, false]);
            let buffered = may_be_lost(Freshness::Buffered { staleness });
            assert_eq!(buffered, [false, true, true, true, false]);
        }
        let failover = may_miss(Freshness::Linearizable, Fault::Failover, &[], [5, 15]);
        assert!(!failover, "a durable store has no excuse");
    }
}
