//! The promises about rows that no history shows: pending adds, due reservations and members.

use std::time::Duration;

use counter_core::{Action, Key, Reason};
use counter_memory::protocol::Tables;

use super::{Operation, Stage, World};
use crate::history::{Check, Request, Response};

/// How long escrow may go by the held units that it last saw.
const HOLDS_LIFE: Duration = Duration::from_millis(100);

impl World {
    /// The call has just returned.
    pub(super) fn check_rows(&mut self, stage: &Stage, call: usize, response: &Response) {
        let breach = match (&*stage.calls[call].operation, response) {
            // It can bring back the rows that these calls have just dealt with.
            _ if self.record.losses.has_failed_over => None,
            (Operation::Flush | Operation::Barrier, Response::Done) => self.unfolded(stage, call),
            (Operation::Erase(member), Response::Done) => self.unerased(stage, call, member),
            (Operation::Apply(batch), Response::Outcome(outcome)) if !outcome.is_replay() => {
                let refusal = outcome
                    .refusal()
                    .filter(|it| it.reason() == Reason::HeldElsewhere);
                refusal.and_then(|it| {
                    self.unexpired(stage, call, batch.operations()[it.operation()].key())
                })
            }
            _ => None,
        };
        if let Some((check, summary)) = breach {
            self.record().note_breach(check, summary);
        }
    }

    /// A flush leaves no add that had committed before it.
    fn unfolded(&self, stage: &Stage, flush: usize) -> Option<(Check, String)> {
        let is_earlier =
            |call| self.record.is_acknowledged(call) && self.record.had_ended_before(call, flush);
        let left = self.sql.committed.pending.values().find(|row| {
            let mut like = stage.calls.iter().enumerate().filter(|(_, call)| {
                matches!(&*call.operation, Operation::RecordIn { key, delta, .. } if (key, *delta) == (&row.key, row.delta))
            });
            like.all(|(call, _)| is_earlier(call))
        })?;
        Some((
            Check::Bounds,
            format!(
                "a flush left an earlier add of {} to {} pending",
                left.delta, left.key
            ),
        ))
    }

    /// No cap stays blocked by a reservation that was due when the call began.
    fn unexpired(&self, stage: &Stage, call: usize, key: &Key) -> Option<(Check, String)> {
        let grace = HOLDS_LIFE * u32::from(stage.subject.stack.has_escrow());
        let began = self.record.start_time(call).saturating_sub(grace);
        let tables = self.tables(stage);
        let ((_, id), _) = tables.reservations.due(key, began).next()?;
        Some((
            Check::Progress,
            format!("{key} refused a call for {id:?}, which was past its deadline"),
        ))
    }

    /// An erasure leaves no row of a member who has not joined since, wherever it has moved meanwhile.
    fn unerased(&self, stage: &Stage, erasure: usize, member: &str) -> Option<(Check, String)> {
        let mut joins = joins(stage).filter(|(.., who)| who == member);
        let is_past = joins.all(|(call, _)| {
            self.record.is_acknowledged(call) && self.record.had_ended_before(call, erasure)
        });
        let left = self
            .tables(stage)
            .find_member(member, None, 1)
            .pop()
            .filter(|_| is_past)?;
        Some((
            Check::Converged,
            format!("an erasure left {member:?} in {}", left.key),
        ))
    }

    /// Where only members count, merges leave each value the number of its members, and lose nobody.
    pub(super) fn check_merges(&mut self, stage: &Stage) {
        let (mut has_left, mut counts_members) = (false, stage.scenario.moves_members());
        for call in &stage.calls {
            counts_members &= !matches!(*call.operation, Operation::Erase(_));
            if let Some(Request::Apply(batch)) = call.operation.request() {
                let mut actions = batch.operations().iter().map(|it| it.action());
                has_left |= actions.clone().any(|it| matches!(it, Action::Leave { .. }));
                counts_members &= actions.all(|it| it.member().is_some());
            }
        }
        if !counts_members {
            return;
        }
        let tables = self.tables(stage);
        let keys_of = |member: &str| {
            let rows = tables.find_member(member, None, usize::MAX).into_iter();
            rows.filter(|it| it.generation == tables.row(&it.key).generation)
                .map(|it| it.key)
        };
        let names = std::collections::BTreeSet::from_iter(joins(stage).map(|it| it.1));
        let memberships = Vec::from_iter(names.iter().flat_map(|it| keys_of(it)));
        let miscounted = stage.scenario.keys().into_iter().find_map(|key| {
            let (value, count) = (
                tables.row(&key).reading.value(),
                memberships.iter().filter(|it| **it == key).count(),
            );
            (value != count as i64).then(|| format!("{key} ends at {value}, with {count} members"))
        });
        let lost = joins(stage).find(|(call, who)| {
            !has_left
                && !self.record.losses.has_failed_over
                && self.record.is_acknowledged(*call)
                && keys_of(who).next().is_none()
        });
        if let Some(summary) =
            miscounted.or(lost.map(|(_, who)| format!("a merge lost the member {who:?}")))
        {
            self.record().note_breach(Check::CountedOnce, summary);
        }
    }
}

/// Why the tables are not at rest, if they are not.
pub(super) fn leftovers(stage: &Stage, tables: &Tables) -> Option<String> {
    let is_held = |key: &Key| {
        let open = tables.reservations.due(key, Duration::MAX);
        tables.row(key).reading.held() != open.map(|(_, row)| row.amount).sum::<i64>()
    };
    let held = stage.scenario.keys().into_iter().find(is_held);
    let pending = tables
        .pending
        .values()
        .next()
        .map(|it| format!("an add to {} stays pending for ever", it.key));
    held.map(|key| format!("units of {key} stay held for ever"))
        .or(pending)
}

/// Each call that joins, with its member.
fn joins(stage: &Stage) -> impl Iterator<Item = (usize, String)> {
    stage.calls.iter().enumerate().flat_map(|(index, call)| {
        let Some(Request::Apply(batch)) = call.operation.request() else {
            return Vec::new();
        };
        let actions = batch.operations().iter().map(|it| it.action());
        let joins = actions.filter(|it| matches!(it, Action::Join { .. }));
        joins
            .filter_map(|it| Some((index, it.member()?.to_owned())))
            .collect()
    })
}
