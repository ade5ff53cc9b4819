//! One counter while a batch's operations run on it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ReservationRow, ReservationState,
    reservations::{self, Transition, Units, Verdict},
};
use crate::{Action, Error, Key, Reading, Reason, Result};

/// What a batch does to one counter.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The counter.
    pub key: &'a Key,
    /// Its new reading, one version on.
    pub reading: Reading,
    /// Whether it was removed on the way, which forgets every member stored before this batch.
    pub removed: bool,
    /// Whether its value was replaced or raised on the way.
    pub overwritten: bool,
    /// Who is (`true`) or is not a member afterwards; applies after `removed`.
    pub members: BTreeMap<&'a str, bool>,
    /// The new rows of reservations, each with its time to live if it is open.
    pub(super) reservations: BTreeMap<&'a str, (ReservationRow, Option<Duration>)>,
    /// The new charged units are `max(old + shift, least)`, or just `least` without a shift.
    charged: (Option<i64>, i64),
}

impl Change<'_> {
    pub(super) fn charged_after(&self, before: i64) -> i64 {
        let (shift, least) = self.charged;
        shift.map_or(least, |shift| before.saturating_add(shift).max(least))
    }
}

/// The error for an add whose result does not fit in an `i64`.
pub fn overflow(key: &Key) -> Error {
    Error::invalid(format!("{key} would overflow a 64-bit integer"))
}

/// What the store has of the members and reservations that a batch names.
pub(super) struct Named<M, R> {
    pub(super) is_member: M,
    pub(super) reservation: R,
}

pub(super) struct Counter<'a> {
    pub(super) before: Reading,
    /// `None` while absent.
    value: Option<i64>,
    held: i64,
    is_drawn: bool,
    written: bool,
    pub(super) is_late: bool,
    change: Change<'a>,
}

/// A step's result: the reason for which it refuses the batch, if it does.
type Stepped = Result<Option<Reason>>;

impl<'a> Counter<'a> {
    pub(super) fn new(key: &'a Key, before: Reading, is_drawn: bool) -> Self {
        Self {
            before,
            value: before.exists().then_some(before.value()),
            held: before.held(),
            is_drawn,
            written: false,
            is_late: false,
            change: Change {
                key,
                reading: before,
                removed: false,
                overwritten: false,
                members: BTreeMap::new(),
                reservations: BTreeMap::new(),
                charged: (Some(0), 0),
            },
        }
    }

    pub(super) fn key(&self) -> &'a Key {
        self.change.key
    }

    /// The first pass, over members and reservations. It adds to `transitions` one item for each step
    /// of a reservation, for the second pass.
    pub(super) fn step_names(
        &mut self,
        action: &'a Action,
        stored: &mut Named<
            impl FnMut(&Key, &str) -> bool,
            impl FnMut(&Key, &str) -> Option<ReservationRow>,
        >,
        transitions: &mut Vec<Option<Transition>>,
    ) -> Stepped {
        let change = &mut self.change;
        let (member, joins, otherwise) = match action {
            Action::Join { member, .. } => (member, true, Reason::AlreadyMember),
            Action::Leave { member } => (member, false, Reason::NotMember),
            Action::Remove => {
                change.removed = true;
                change.members.clear();
                return Ok(None);
            }
            Action::Reservation { id, step } => {
                let changed = change.reservations.get(&**id).map(|(row, _)| *row);
                let row = changed.or_else(|| (stored.reservation)(change.key, id));
                let transition = match reservations::judge(id, *step, row)? {
                    Verdict::Refused(reason) => {
                        // Whoever repeats a commit may never have heard that it was late.
                        self.is_late =
                            row.is_some_and(|it| it.state == ReservationState::CommittedLate);
                        return Ok(Some(reason));
                    }
                    Verdict::WritesNothing => None,
                    Verdict::Writes(transition) => Some(transition),
                };
                change
                    .reservations
                    .extend(transition.map(|it| (&**id, (it.row, it.ttl))));
                transitions.push(transition);
                return Ok(None);
            }
            Action::Add { .. }
            | Action::Require { .. }
            | Action::Set { .. }
            | Action::Raise { .. } => return Ok(None),
        };
        let was_member = (change.members.insert(member, joins))
            .unwrap_or_else(|| !change.removed && (stored.is_member)(change.key, member));
        Ok((was_member == joins).then_some(otherwise))
    }

    /// The second pass, over the value and the held units.
    pub(super) fn step_value(
        &mut self,
        action: &Action,
        transitions: &mut impl Iterator<Item = Option<Transition>>,
    ) -> Stepped {
        match *action {
            Action::Add { delta, floor, cap } => self.add(delta, floor, cap),
            Action::Join { cap, .. } => self.add(1, None, cap),
            Action::Leave { .. } => self.add(-1, None, None),
            Action::Require { min, max } => {
                let within = (min..=max).contains(&self.value.unwrap_or(0));
                Ok((!within).then_some(Reason::OutOfRange))
            }
            Action::Set { value } => {
                (self.change.overwritten, self.change.charged) = (true, (None, 0));
                self.write(Some(value))
            }
            Action::Remove => {
                self.change.charged = (None, 0);
                self.write(None)
            }
            Action::Raise { at_least } => {
                self.change.overwritten = true;
                self.write(Some(self.value.unwrap_or(0).max(at_least)))
            }
            Action::Reservation { .. } => transitions
                .next()
                .flatten()
                .map_or(Ok(None), |it| self.follow(it)),
        }
    }

    fn follow(&mut self, Transition { row, units, .. }: Transition) -> Stepped {
        if matches!(units, Units::Free | Units::Spend(_) | Units::Charge) {
            self.held = self.held.saturating_sub(row.amount).max(0);
        }
        self.is_late |= row.state == ReservationState::CommittedLate;
        let value = self.value.unwrap_or(0);
        match units {
            Units::Unchanged | Units::Free => self.write(self.value),
            Units::Hold { cap } => {
                if let Some(reason) = self.above_cap(row.amount, cap) {
                    return Ok(Some(reason));
                }
                self.held =
                    (self.held.checked_add(row.amount)).ok_or_else(|| overflow(self.key()))?;
                self.write(Some(value))
            }
            Units::Spend(cost) => self.add(cost, None, None),
            // Nobody could be told of an overflow, and the units must not stay held.
            Units::Charge => {
                let sum = value.saturating_add(row.amount);
                self.shift_charged(sum - value);
                self.write(Some(sum))
            }
            Units::SpendLate { uncharged, charged } => {
                self.shift_charged(-charged);
                self.add(uncharged, None, None)
            }
        }
    }

    fn shift_charged(&mut self, units: i64) {
        let (shift, least) = self.change.charged;
        self.change.charged = (
            shift.map(|it| it.saturating_add(units)),
            least.saturating_add(units).max(0),
        );
    }

    fn above_cap(&self, units: i64, cap: i64) -> Option<Reason> {
        let room = i128::from(cap) - i128::from(self.value.unwrap_or(0)) - i128::from(units);
        match room {
            ..0 => Some(Reason::Cap),
            _ => (room < self.held.into()).then_some(Reason::HeldElsewhere),
        }
    }

    fn add(&mut self, delta: i64, floor: Option<i64>, cap: Option<i64>) -> Stepped {
        if let Some(reason) = cap
            .filter(|_| delta > 0)
            .and_then(|cap| self.above_cap(delta, cap))
        {
            return Ok(Some(reason));
        }
        let sum = i128::from(self.value.unwrap_or(0)) + i128::from(delta);
        if delta < 0 && floor.is_some_and(|floor| sum < floor.into()) {
            return Ok(Some(Reason::Floor));
        }
        self.write(Some(sum.try_into().map_err(|_| overflow(self.key()))?))
    }

    fn write(&mut self, value: Option<i64>) -> Stepped {
        (self.value, self.written) = (value, true);
        Ok(None)
    }

    pub(super) fn after(&self) -> Reading {
        let version = self.before.version() + u64::from(self.written && !self.is_drawn);
        Reading::of(self.value, version).with_held(self.held)
    }

    pub(super) fn into_change(self) -> Option<Change<'a>> {
        let reading = self.after();
        self.written.then_some(Change {
            reading,
            ..self.change
        })
    }
}
