//! What each operation of a batch does.

use std::time::Duration;

use counter_core::{Action, Batch, Key, Operation, Reason, Refusal, ReservationStep, limits};

use super::{Model, reservations::Cost};

/// Why a batch does not apply.
pub(super) enum Stop {
    /// With whether it repeats a commit that was late.
    Refused(Refusal, bool),
    Invalid,
}

/// Without a reason it is invalid.
type Step<T = ()> = Result<T, Option<Reason>>;

impl Model {
    /// Works on copies, and keeps them only if every operation goes through. Tells if a commit was late.
    pub(super) fn run(&mut self, operations: &[Operation]) -> Result<bool, Stop> {
        let stop = |model: &Model, index: usize, why: Option<Reason>| {
            let (key, id) = (
                operations[index].key(),
                operations[index].action().reservation(),
            );
            let was_late = id.is_some_and(|id| model.reservations.was_late(key, id));
            let is_late = was_late && why == Some(Reason::AlreadyCommitted);
            why.map_or(Stop::Invalid, |it| {
                Stop::Refused(Refusal::new(index, it), is_late)
            })
        };
        // Members and reservations are judged first, for the whole batch.
        let mut trial = self.clone();
        for (index, it) in operations.iter().enumerate() {
            trial
                .change_names(it.key(), it.action())
                .map_err(|why| stop(&trial, index, why))?;
        }
        let (mut next, mut is_late) = (self.clone(), false);
        for (index, it) in operations.iter().enumerate() {
            let held = next.held(it.key());
            let cost = next
                .change_names(it.key(), it.action())
                .map_err(|why| stop(&next, index, why))?;
            next.change_value(it.key(), it.action(), held, cost)
                .map_err(|why| stop(&next, index, why))?;
            is_late |= matches!(cost, Cost::SpentLate(..));
        }
        *self = next;
        Ok(is_late)
    }

    fn change_names(&mut self, key: &Key, action: &Action) -> Step<Cost> {
        let pair = |member: &String| (key.clone(), member.clone());
        match action {
            Action::Join { member, .. } if !self.members.insert(pair(member)) => {
                return Err(Some(Reason::AlreadyMember));
            }
            Action::Leave { member } if !self.members.remove(&pair(member)) => {
                return Err(Some(Reason::NotMember));
            }
            Action::Remove => self.members.retain(|(other, _)| other != key),
            Action::Reservation { id, step } => return self.reservations.take(key, id, *step),
            Action::Join { .. }
            | Action::Leave { .. }
            | Action::Add { .. }
            | Action::Require { .. }
            | Action::Raise { .. }
            | Action::Set { .. } => {}
        }
        Ok(Cost::Nothing)
    }

    /// It counts as if integers had no ends. `held` is what was held before the action.
    fn change_value(&mut self, key: &Key, action: &Action, held: i64, cost: Cost) -> Step {
        let (now, held) = (i128::from(self.value(key).unwrap_or(0)), i128::from(held));
        let add = |delta: i64, floor: Option<i64>, cap: Option<i64>| match (
            now + i128::from(delta),
            floor,
            cap,
        ) {
            (next, _, Some(cap)) if next > now && next > cap.into() => Err(Reason::Cap),
            (next, _, Some(cap)) if next > now && next + held > cap.into() => {
                Err(Reason::HeldElsewhere)
            }
            (next, Some(floor), _) if next < now && next < floor.into() => Err(Reason::Floor),
            (next, ..) => Ok(next),
        };
        let next = match (action, cost) {
            (&Action::Add { delta, floor, cap }, _) => add(delta, floor, cap)?,
            (&Action::Join { cap, .. }, _) => add(1, None, cap)?,
            (Action::Leave { .. }, _) => now - 1,
            (&Action::Raise { at_least }, _) => now.max(at_least.into()),
            (&Action::Set { value }, _) => {
                self.charged.remove(key);
                value.into()
            }
            (Action::Remove, _) => {
                self.remove(key);
                return Ok(());
            }
            (&Action::Require { min, max }, _) if now < min.into() || now > max.into() => {
                return Err(Some(Reason::OutOfRange));
            }
            (Action::Require { .. }, _) | (Action::Reservation { .. }, Cost::Nothing) => {
                return Ok(());
            }
            (Action::Reservation { .. }, Cost::Room(amount, cap)) => {
                add(amount, None, Some(cap))?;
                i64::try_from(held + i128::from(amount)).map_err(|_| None)?;
                now
            }
            (Action::Reservation { .. }, Cost::Spent(units)) => now + i128::from(units),
            (Action::Reservation { .. }, Cost::Charged(units)) => {
                self.charge(key, units);
                return Ok(());
            }
            (Action::Reservation { .. }, Cost::SpentLate(units, charged)) => {
                // So much of the charge is now known to have been spent.
                self.note_charged(key, -units.min(charged));
                now + i128::from((units - charged).max(0))
            }
        };
        self.values
            .insert(key.clone(), next.try_into().map_err(|_| None)?);
        Ok(())
    }

    /// Counts units that nobody has said were spent, as far as the value has room.
    pub(super) fn charge(&mut self, key: &Key, units: i64) {
        let before = self.value(key).unwrap_or(0);
        let after = before.saturating_add(units);
        self.values.insert(key.clone(), after);
        self.note_charged(key, after - before);
    }

    pub(super) fn note_charged(&mut self, key: &Key, change: i64) {
        let charged = self.charged.entry(key.clone()).or_default();
        *charged = charged.saturating_add(change);
        self.charged.retain(|_, units| *units > 0);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.values.remove(key);
        self.charged.remove(key);
        self.members.retain(|(other, _)| other != key);
    }
}

pub(super) fn is_within_limits(batch: &Batch) -> bool {
    let fits = |text: &str, most| (1..=most).contains(&text.len()) && !text.contains('\0');
    let lasts = |ttl| Duration::from_millis(1) <= ttl && ttl <= limits::LONGEST_RESERVATION;
    let is_sound = |step| match step {
        ReservationStep::Reserve { amount, ttl, .. } => amount >= 1 && lasts(ttl),
        ReservationStep::Commit { actual, .. } => actual.unwrap_or(0) >= 0,
        ReservationStep::Extend { ttl } => lasts(ttl),
        ReservationStep::Cancel { .. } | ReservationStep::Abandon => true,
    };
    let is_valid = |operation: &Operation| match operation.action() {
        Action::Reservation { id, step } => fits(id, limits::RESERVATION_BYTES) && is_sound(*step),
        action => action
            .member()
            .is_none_or(|it| fits(it, limits::MEMBER_BYTES)),
    };
    batch.operations().len() <= limits::BATCH_OPERATIONS
        && (batch.token_text()).is_none_or(|token| fits(token, limits::TOKEN_BYTES))
        && batch.operations().iter().all(is_valid)
}

/// The operations as a token knows them. A hint of the amount reserved changes no outcome.
pub(super) fn without_hints(batch: &Batch) -> Vec<Operation> {
    let plain = batch.operations().iter().fold(Batch::new(), |all, it| {
        let mut action = it.action().clone();
        if let Action::Reservation { step, .. } = &mut action
            && let ReservationStep::Commit { reserved, .. } | ReservationStep::Cancel { reserved } =
                step
        {
            *reserved = None;
        }
        all.then(it.key(), action)
    });
    plain.operations().to_vec()
}
