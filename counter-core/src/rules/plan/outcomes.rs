//! Works back from a stored plan to the state that it found, and runs the rules on that.

use super::{Plan, PlannedReservation, ReservationChange};
use crate::{
    Batch, Key, OnExpiry, Outcome, Reading, Result,
    rules::{ReservationRow, ReservationState, batches::decide_with_draws},
};

impl Plan {
    /// Each batch's own outcome, by the ordinary rules, given the readings that a session
    /// [returned](crate::commit::Session::apply) for the plan.
    pub fn outcomes(&self, batches: &[&Batch], mut readings: Vec<Reading>) -> Vec<Result<Outcome>> {
        for (reading, increment) in readings.iter_mut().zip(&self.increments) {
            let version = reading.version() - u64::from(increment.versions);
            let before = Reading::new(reading.value() - increment.delta, version);
            *reading = before.with_held(reading.held() - increment.held);
        }
        let position = |key: &Key| self.increments.partition_point(|other| other.key < *key);
        let was_member = |key: &Key, member: &str| {
            let sought = (position(key), member);
            let order = |(counter, member): &(usize, String)| (*counter, &**member).cmp(&sought);
            self.leaves.binary_search_by(order).is_ok()
        };
        let reservation = |key: &Key, id: &str| {
            let order = |it: &PlannedReservation| it.name().cmp(&(position(key), id));
            let planned = &self.reservations[self.reservations.binary_search_by(order).ok()?];
            matches!(planned.change, ReservationChange::Ends(_)).then_some(ReservationRow {
                amount: planned.amount,
                // No outcome of a plan depends on it.
                on_expiry: OnExpiry::Release,
                state: ReservationState::Open,
            })
        };
        let outcome = |batch: &&Batch| {
            let decision = decide_with_draws(
                batch,
                |key| readings[position(key)],
                was_member,
                reservation,
            )?;
            for change in decision.changes {
                readings[position(change.key)] = change.reading;
            }
            Ok(decision.outcome)
        };
        batches.iter().map(outcome).collect()
    }
}
