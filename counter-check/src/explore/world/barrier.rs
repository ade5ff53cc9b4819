//! What a barrier sees of the writers, and what it promises.
//!
//! The checks compare sums. So they are sharp where each add is larger than all later ones together.

use std::time::Duration;

use counter_core::{Action, Key};

use super::{Bug, Operation, Reply, Stage, Status, World};
use crate::history::{Check, Request};

/// Longer than any writer may miss its heartbeats.
const DEAD_SILENCE: Duration = Duration::from_secs(60);

impl World {
    /// A writer falls silent when its process stops, and not before.
    pub(super) fn list_writers(&self, stage: &Stage, process: usize) -> Reply {
        let mut writers = Vec::new();
        for (id, (row, _)) in &self.database(process).committed.writers {
            let has_stopped = row.origin.as_ref().is_some_and(|origin| {
                let host = &self.hosts[origin.process() as usize & 0xff];
                host.status == Status::Down || host.life != origin.process() >> 8
            });
            let silence = DEAD_SILENCE * u32::from(has_stopped);
            let mut row = row.clone();
            if stage.subject.bug == Some(Bug::RequestTakenAsMet) {
                row.flushes_done = row.flushes_asked;
            }
            writers.extend(row.retired.is_none().then_some((*id, row, silence)));
        }
        Reply::Writers(writers)
    }

    /// The process is listing the writers. If only one of its calls waits for them, it is for that one.
    pub(super) fn note_listing(&mut self, stage: &Stage, process: usize) {
        let waits = |call: &usize| {
            let call = &stage.calls[*call];
            call.process == process
                && matches!(
                    *call.operation,
                    Operation::Barrier | Operation::Overwrite(..)
                )
        };
        let is_retirement =
            |call: &usize| matches!(*stage.calls[*call].operation, Operation::Retire(_));
        let to_come = Vec::from_iter(
            (0..stage.calls.len())
                .filter(is_retirement)
                .filter(|it| !self.record.has_started(*it)),
        );
        if let [call] = Vec::from_iter(self.record.running().filter(waits))[..] {
            self.record()
                .retired_after_listing
                .extend(to_come.into_iter().map(|it| (call, it)));
        }
    }

    /// Whether a writer of this process may have been retired before the barrier `call` first listed
    /// the writers. That is how an operator tells barriers not to wait for it.
    fn is_given_up(&self, stage: &Stage, process: usize, call: usize) -> bool {
        stage.calls.iter().enumerate().any(|(index, other)| {
            let Operation::Retire(writer) = &*other.operation else {
                return false;
            };
            let origin = self
                .sql
                .committed
                .writers
                .get(writer)
                .and_then(|it| it.0.origin.as_ref());
            self.record.has_started(index)
                && !self.record.retired_after_listing.contains(&(call, index))
                && origin.is_none_or(|it| it.process() as usize & 0xff == process)
        })
    }

    /// The barrier `call` has just returned, and said that it passed.
    pub(super) fn check_barrier(&mut self, stage: &Stage, call: usize) {
        for key in stage.scenario.keys() {
            let Some((earlier, others)) = self.adds_around(stage, call, &key) else {
                continue;
            };
            let least = earlier + others.iter().filter(|it| **it < 0).sum::<i128>();
            let stored = self.tables(stage).row(&key).reading.value();
            if i128::from(stored) < least {
                let summary = format!(
                    "a barrier passed with {stored} in {key}, though {least} had been acknowledged"
                );
                self.record().note_breach(Check::CrashLoss, summary);
            }
        }
    }

    /// At the end, no add that was acknowledged before an `overwrite` lies on top of it.
    pub(super) fn check_overwrites(&mut self, stage: &Stage) {
        for (index, call) in stage.calls.iter().enumerate() {
            let Operation::Overwrite(key, value) = &*call.operation else {
                continue;
            };
            let adds = self.adds_around(stage, index, key);
            let stands = self.record.is_acknowledged(index) && !self.record.losses.has_failed_over;
            let Some((_, others)) = adds.filter(|_| stands) else {
                continue;
            };
            let most = i128::from(*value) + others.iter().filter(|it| **it > 0).sum::<i128>();
            let stored = self.tables(stage).row(key).reading.value();
            if i128::from(stored) > most {
                let summary = format!("an earlier add overtook the set of {key} to {value}");
                self.record().note_breach(Check::Converged, summary);
            }
        }
    }

    /// The sum of the adds that live processes had acknowledged before `call`, and the deltas of all
    /// other adds. `None` if the key is written in any other way.
    fn adds_around(&self, stage: &Stage, call: usize, key: &Key) -> Option<(i128, Vec<i128>)> {
        let (record, mut earlier, mut others) = (&self.record, 0, Vec::new());
        let begun = |(index, _): &(usize, _)| *index != call && record.has_started(*index);
        for (index, other) in stage.calls.iter().enumerate().filter(begun) {
            let Some(Request::Apply(batch)) = other.operation.request() else {
                continue;
            };
            let is_earlier = record.is_acknowledged(index)
                && record.had_ended_before(index, call)
                && !record.has_crashed(other.process)
                && !record.losses.has_failed_over
                && !self.is_given_up(stage, other.process, call);
            for operation in batch.operations().iter().filter(|it| it.key() == key) {
                match *operation.action() {
                    Action::Add { delta, .. } if is_earlier => earlier += i128::from(delta),
                    Action::Add { delta, .. } => others.push(delta.into()),
                    Action::Require { .. }
                    | Action::Join { .. }
                    | Action::Leave { .. }
                    | Action::Set { .. }
                    | Action::Raise { .. }
                    | Action::Reservation { .. }
                    | Action::Remove => return None,
                }
            }
        }
        let is_plain = !stage.scenario.may_overflow() && !stage.scenario.has_other_databases();
        is_plain.then_some((earlier, others))
    }
}
