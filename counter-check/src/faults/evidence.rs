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

    /// If a cache may have missed a publish, the history without the reads that may then be stale.
    pub fn without_doubtful_reads(&self, check: Check) -> Option<History> {
        let (Check::Linearizable, Freshness::Cached { ttl }) = (check, self.guarantee.freshness())
        else {
            return None;
        };
        // A failover loses publishes that their senders took for done.
        let is_admitted = self.heard.contains(&&Message::PublishFailed);
        let may_miss = |it: &&Strike| {
            it.fault == Fault::RedisFailover || (is_admitted && it.fault.can_fail_a_publish())
        };
        let doubts = self
            .strikes
            .iter()
            .filter(may_miss)
            .map(Strike::with_aftermath);
        let doubts = Vec::from_iter(doubts.map(|it| it.start..it.end + promise::nanoseconds(ttl)));
        let is_doubtful = |call: &Call| {
            let end = call.end().unwrap_or(Time::MAX);
            matches!(call.request(), Request::Read(_))
                && doubts
                    .iter()
                    .any(|it| it.start <= end && call.start() <= it.end)
        };
        (!doubts.is_empty()).then(|| self.history.only(|call| !is_doubtful(call)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use counter_core::{Batch, Durability, Key, Reading};

    use super::*;
    use crate::history::{Checker, Response};

    const SECOND: Time = 1_000_000_000;

    /// Whether a cache may miss an add in a read at this second, if the fault lasts from second 5 to 6.
    fn may_be_stale(second: Time, fault: Fault, heard: &[Message]) -> bool {
        let (key, mut history) = (Key::new("n", 0).unwrap(), History::new());
        let add = history.begin(1, 0, Request::Apply(Batch::new().add(&key, 1)));
        history.end(add, 1, Response::Done);
        let read = history.begin(2, second * SECOND, Request::Read(vec![key]));
        history.end(
            read,
            second * SECOND,
            Response::Readings(vec![Reading::absent(0)]),
        );
        let ttl = Duration::from_secs(2);
        let evidence = Evidence {
            history: &history,
            guarantee: Guarantee::new(Freshness::Cached { ttl }, Durability::Durable),
            strikes: &[Strike {
                fault,
                start: 5 * SECOND,
                end: 6 * SECOND,
                fired: true,
            }],
            stalls: Vec::new(),
            heard: heard.iter().collect(),
            load_start: 0,
            load_end: 20 * SECOND,
        };
        let rest = evidence.without_doubtful_reads(Check::Linearizable);
        Checker::new(rest.as_ref().unwrap_or(&history))
            .check(Check::Linearizable)
            .holds()
    }

    #[test]
    fn a_failed_publish_excuses_only_the_reads_near_a_fault_that_can_cause_one() {
        let admits = [Message::PublishFailed];
        let excused = [4, 5, 8, 12].map(|it| may_be_stale(it, Fault::RedisPartition, &admits));
        assert_eq!(excused, [false, true, true, false]);
        assert!(!may_be_stale(5, Fault::RedisPartition, &[]));
        assert!(!may_be_stale(5, Fault::KillDatabase, &admits));
        assert!(may_be_stale(5, Fault::RedisFailover, &[]));
    }
}
