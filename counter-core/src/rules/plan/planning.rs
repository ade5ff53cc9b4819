//! Makes the plan of some batches.

use super::{
    EarlierReading, NewToken, Plan, PlannedReservation, ReservationChange, WritersPart, sums::Sums,
};
use crate::{Action, Batch, Key, ReservationStep as Step, rules::ReservationState};

/// An operation's key, its batch's index, and its own index in that batch.
type Place<'a> = (&'a Key, usize, usize);

impl Plan {
    /// `None` for batches that need the locked path: those that set or remove, take a step whose
    /// effect depends on a reservation's row, name a counter that they do not write, repeat a token,
    /// a member or a reservation, draw in different ways, or cannot all apply.
    pub fn of(batches: &[&Batch]) -> Option<Self> {
        let mut places: Vec<Place<'_>> = Vec::with_capacity(batches.len());
        for (number, batch) in batches.iter().enumerate() {
            let operations = batch.operations().iter().enumerate();
            places.extend(operations.map(|(index, it)| (it.key(), number, index)));
        }
        places.sort_unstable();
        let (mut plan, mut readings) = (Self::default(), Vec::new());
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            plan.add_counter(batches, places, &mut readings)?;
        }
        readings.sort_unstable_by_key(|(order, _)| *order);
        let mut readings = readings.chunk_by(|a, b| a.0.0 == b.0.0);
        for batch in batches {
            let Some(token) = batch.token_text() else {
                continue;
            };
            batch.operations().first()?;
            plan.tokens.push(NewToken {
                token: token.to_owned(),
                fingerprint: batch.fingerprint(),
                life: batch.token_life(),
                readings: readings.next()?.iter().map(|(_, it)| *it).collect(),
            });
        }
        plan.tokens.sort_unstable_by(|a, b| a.token.cmp(&b.token));
        plan.joins.sort_unstable();
        plan.leaves.sort_unstable();
        plan.reservations
            .sort_unstable_by(|a, b| a.name().cmp(&b.name()));
        (!plan.increments.is_empty() && !plan.has_repeats()).then_some(plan)
    }

    /// Adds to `readings` those of this counter that tokens keep, each with its batch and position.
    fn add_counter(
        &mut self,
        batches: &[&Batch],
        places: &[Place<'_>],
        readings: &mut Vec<((usize, usize), EarlierReading)>,
    ) -> Option<()> {
        let (counter, mut sums, mut kept) = (self.increments.len(), Sums::new(), Vec::new());
        let key = places[0].0;
        let lender = batches[places[0].1].draws_on(key);
        if let Some(lender) = lender {
            let (writer, _) = self.writer.get_or_insert((lender, WritersPart::Draws));
            (*writer == lender).then_some(())?;
        }
        for places in places.chunk_by(|a, b| a.1 == b.1) {
            let (batch, mut is_written) = (batches[places[0].1], false);
            (batch.draws_on(key) == lender).then_some(())?;
            for &(_, _, index) in places {
                let action = batch.operations()[index].action();
                is_written |= !matches!(action, Action::Require { .. });
                self.add_action(action, &mut sums)?;
            }
            sums.end_batch(is_written.then_some(u32::from(lender.is_none()))?);
            if batch.token_text().is_some() {
                kept.push(((places[0].1, places[0].2), sums.progress));
            }
        }
        for (order, then) in kept {
            readings.push((order, sums.earlier(counter, then)?));
        }
        self.increments.push(sums.increment(key)?);
        Some(())
    }

    /// Takes an action on the counter whose increment comes next.
    fn add_action(&mut self, action: &Action, sums: &mut Sums) -> Option<()> {
        let counter = self.increments.len();
        match action {
            Action::Add { delta, floor, cap } => sums.add(*delta, *floor, *cap)?,
            Action::Require { min, max } => sums.require(*min, *max)?,
            Action::Raise { at_least } => sums.raise(*at_least),
            Action::Join { member, cap } => {
                self.joins.push((counter, member.clone()));
                sums.add(1, None, *cap)?;
            }
            Action::Leave { member } => {
                self.leaves.push((counter, member.clone()));
                sums.add(-1, None, None)?;
            }
            Action::Reservation { id, step } => {
                let (amount, change) = take_step(*step, sums)?;
                self.reservations.push(PlannedReservation {
                    counter,
                    id: id.clone(),
                    amount,
                    change,
                });
            }
            Action::Set { .. } | Action::Remove => return None,
        }
        Some(())
    }

    fn has_repeats(&self) -> bool {
        let tokens = self.tokens.iter().map(|it| &it.token);
        !tokens.is_sorted_by(|a, b| a < b)
            || !self.joins.is_sorted_by(|a, b| a < b)
            || !self.leaves.is_sorted_by(|a, b| a < b)
            || (self.leaves.iter()).any(|it| self.joins.binary_search(it).is_ok())
            || !self.reservations.is_sorted_by(|a, b| a.name() < b.name())
    }
}

/// The amount of the step's reservation, and what becomes of it.
fn take_step(step: Step, sums: &mut Sums) -> Option<(i64, ReservationChange)> {
    let (reserved, state) = match step {
        Step::Reserve {
            amount,
            cap,
            ttl,
            on_expiry,
        } => {
            sums.hold(amount, cap);
            return Some((amount, ReservationChange::Opens { ttl, on_expiry }));
        }
        Step::Commit { reserved, .. } => (reserved, ReservationState::Committed),
        Step::Cancel { reserved } => (reserved, ReservationState::Cancelled),
        Step::Abandon | Step::Extend { .. } => return None,
    };
    let amount = reserved.filter(|it| *it > 0)?;
    sums.free(amount);
    if let Step::Commit { actual, .. } = step {
        sums.add(actual.unwrap_or(amount), None, None)?;
    }
    Some((amount, ReservationChange::Ends(state)))
}
