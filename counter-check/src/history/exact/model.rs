//! One counter with its members and reservations. It is written apart from the stores' rules.

use counter_core::{Action, OnExpiry, Reason, ReservationStep::*};
use foldhash::HashMap;

use crate::history::{
    Time,
    linear::scatter,
    reservations::deadline,
    track::{Op, Track, Whole, is_about_a_name},
};

/// What a member's name or a reservation's id stands for.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Unused,
    Member,
    /// With its deadline.
    Open(i64, OnExpiry, Time),
    Expired(i64, OnExpiry),
    Committed,
    Cancelled,
}

/// All of a counter but its names.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub value: Option<i64>,
    /// The units of the open reservations.
    pub reserved: i128,
    names_hash: u128,
}

/// It has no reason if the store would have failed the call.
type Stop = Option<Reason>;

pub struct Model<'t> {
    pub sums: Sums,
    /// Numbers each member, and apart from those each reservation.
    numbers: HashMap<(bool, &'t str), usize>,
    statuses: Vec<Status>,
    log: Vec<(usize, Status)>,
    may_be_escrowed: bool,
}

fn name(action: &Action) -> Option<(bool, &str)> {
    let member = action.member().map(|it| (true, it));
    member.or(action.reservation().map(|it| (false, it)))
}

impl<'t> Model<'t> {
    pub fn new(track: &'t Track<'t>) -> Self {
        let mut numbers = HashMap::default();
        for name in track
            .wholes
            .iter()
            .flat_map(|it| &it.actions)
            .filter_map(|it| name(it.1))
        {
            let next = numbers.len();
            numbers.entry(name).or_insert(next);
        }
        Self {
            sums: Sums::default(),
            statuses: vec![Status::Unused; numbers.len()],
            numbers,
            log: Vec::new(),
            may_be_escrowed: track.may_be_escrowed,
        }
    }

    pub fn number(&self, action: &Action) -> Option<usize> {
        self.numbers.get(&name(action)?).copied()
    }

    pub fn hash(&self) -> u128 {
        let Sums {
            value, names_hash, ..
        } = self.sums;
        names_hash
            ^ scatter(
                value.unwrap_or(0).cast_unsigned(),
                1 + u64::from(value.is_some()),
            )
    }

    pub fn checkpoint(&self) -> (Sums, usize) {
        (self.sums, self.log.len())
    }

    pub fn roll_back(&mut self, (sums, length): (Sums, usize)) {
        self.sums = sums;
        for (number, status) in self.log.drain(length..).rev() {
            self.statuses[number] = status;
        }
    }

    /// The open reservations whose deadline is no later than this.
    pub fn due(&self, time: Time) -> impl Iterator<Item = usize> {
        let is_due =
            move |it: &usize| matches!(self.statuses[*it], Status::Open(.., due) if due <= time);
        (0..self.statuses.len()).filter(is_due)
    }

    pub fn expire(&mut self, number: usize) {
        if let Status::Open(amount, how, _) = self.statuses[number] {
            self.mark(number, Status::Expired(amount, how));
            if how == OnExpiry::Charge {
                self.sums.value = Some(self.sums.value.unwrap_or(0).saturating_add(amount));
            }
        }
    }

    /// Whether the call can happen now, with the answer that it got. If not, roll back.
    pub fn step(&mut self, call: &Whole) -> bool {
        let is_possible = match call.op.refusal {
            Some(refusal) => self.refuses(call, refusal.operation(), refusal.reason()),
            None => self.applies(call),
        };
        is_possible
            && call.op.seen.is_none_or(|seen| {
                // A history does not show the holds of write-behind.
                let others = i128::from(seen.held()) - self.sums.reserved;
                self.sums.value == seen.exists().then_some(seen.value())
                    && (others == 0 || (others > 0 && self.may_be_escrowed))
            })
    }

    fn applies(&mut self, call: &Whole) -> bool {
        let mut was_late = false;
        for (_, action) in &call.actions {
            match self.act(&call.op, action, Some(0)) {
                Ok(is_late) => was_late |= is_late,
                Err(_) => return false,
            }
        }
        call.late.is_none_or(|told| told == was_late)
    }

    /// Names refuse first, and then the first operation to break its bound. It may be another key's.
    fn refuses(&mut self, call: &Whole, at: usize, reason: Reason) -> bool {
        let told = call.op.seen.map_or(0, |it| i128::from(it.held()));
        let (before, others) = (self.checkpoint(), told - self.sums.reserved);
        let mut pass = |at: usize, has_bounds: bool| {
            let mut reached = call.actions.iter().filter(|(position, _)| *position <= at);
            let agrees = reached.all(|&(position, action)| {
                let others = has_bounds.then_some(if position == at { others } else { 0 });
                self.act(&call.op, action, others).err() == (position == at).then_some(Some(reason))
            });
            self.roll_back(before);
            agrees
        };
        match is_about_a_name(reason) {
            true => pass(at, false),
            false => pass(usize::MAX, false) && pass(at, true),
        }
    }

    /// Tells if it is a late commit. `others` are the units of holds; without it, only names count.
    fn act(&mut self, op: &Op, action: &Action, others: Option<i128>) -> Result<bool, Stop> {
        let (number, reserved) = (self.number(action), self.sums.reserved);
        let was = number.map_or(Status::Unused, |it| self.statuses[it]);
        let (status, cost) = follow(op, action, was)?;
        match (action, number) {
            (Action::Reservation { step: Abandon, .. }, Some(number)) => self.expire(number),
            (_, Some(number)) => self.mark(number, status),
            (Action::Remove, None) => {
                for number in 0..self.statuses.len() {
                    if self.statuses[number] == Status::Member {
                        self.mark(number, Status::Unused);
                    }
                }
            }
            _ => {}
        }
        if let Some(others) = others {
            self.change_value(action, cost, reserved + others)?;
        }
        Ok(matches!(was, Status::Expired(..)) && status == Status::Committed)
    }

    fn change_value(&mut self, action: &Action, cost: Option<i64>, held: i128) -> Result<(), Stop> {
        let now = self.sums.value.unwrap_or(0);
        if let Some((units, cap)) = action.capped_units() {
            match i128::from(cap) - i128::from(now) - i128::from(units) {
                ..0 => return Err(Some(Reason::Cap)),
                room if room < held => return Err(Some(Reason::HeldElsewhere)),
                _ => {}
            }
        }
        let plus = |delta| now.checked_add(delta).map(Some).ok_or(None::<Reason>);
        self.sums.value = match *action {
            Action::Add {
                delta: delta @ ..0,
                floor: Some(floor),
                ..
            } if now.checked_add(delta).is_none_or(|it| it < floor) => {
                return Err(Some(Reason::Floor));
            }
            Action::Require { min, max } if now < min || now > max => {
                return Err(Some(Reason::OutOfRange));
            }
            Action::Require { .. } => self.sums.value,
            Action::Add { delta, .. } => plus(delta)?,
            Action::Join { .. } => plus(1)?,
            Action::Leave { .. } => plus(-1)?,
            Action::Set { value } => Some(value),
            Action::Raise { at_least } => Some(now.max(at_least)),
            Action::Remove => None,
            Action::Reservation { .. } => cost.map_or(Ok(self.sums.value), plus)?,
        };
        Ok(())
    }

    fn mark(&mut self, number: usize, status: Status) {
        let was = std::mem::replace(&mut self.statuses[number], status);
        self.log.push((number, was));
        for (status, sign) in [(was, -1), (status, 1)] {
            let (kind, amount, time) = match status {
                Status::Unused => continue,
                Status::Member | Status::Committed => (0, 0, 0),
                Status::Cancelled => (1, 0, 0),
                Status::Expired(amount, how) => (2 + how as u64, amount, 0),
                Status::Open(amount, how, time) => {
                    self.sums.reserved += sign * i128::from(amount);
                    (4 + how as u64, amount, time)
                }
            };
            let details =
                scatter(time, amount.cast_unsigned() >> 1) as u64 ^ amount.cast_unsigned();
            self.sums.names_hash ^= scatter(details, 8 * (number as u64 + 1) + kind);
        }
    }
}

/// What becomes of the action's name, and what a step of a reservation adds to the value.
fn follow(op: &Op, action: &Action, was: Status) -> Result<(Status, Option<i64>), Stop> {
    use Status::*;
    let step = match (action, was) {
        (Action::Join { .. }, Member) => return Err(Some(Reason::AlreadyMember)),
        (Action::Join { .. }, _) => return Ok((Member, None)),
        (Action::Leave { .. }, Unused) => return Err(Some(Reason::NotMember)),
        (Action::Reservation { step, .. }, _) => *step,
        _ => return Ok((Unused, None)),
    };
    Ok(match (step, was) {
        (
            Reserve {
                amount,
                ttl,
                on_expiry,
                ..
            },
            Unused,
        ) => (Open(amount, on_expiry, deadline(op, ttl)), Some(0)),
        (Reserve { amount, .. }, Open(first, ..)) => {
            return Err((amount == first).then_some(Reason::AlreadyReserved));
        }
        (Extend { ttl }, Open(amount, how, _)) => (Open(amount, how, deadline(op, ttl)), None),
        (Commit { actual, .. }, Expired(amount, OnExpiry::Charge)) => (
            Committed,
            Some(actual.unwrap_or(amount).saturating_sub(amount).max(0)),
        ),
        (Commit { actual, .. }, Open(amount, ..) | Expired(amount, _)) => {
            (Committed, actual.or(Some(amount)))
        }
        (Commit { .. }, Committed) => return Err(Some(Reason::AlreadyCommitted)),
        (Commit { .. } | Extend { .. }, Unused) => return Err(Some(Reason::NotReserved)),
        (Reserve { .. } | Commit { .. } | Extend { .. }, _) => {
            return Err(Some(Reason::ReservationEnded));
        }
        (Cancel { .. }, Unused | Open(..)) => (Cancelled, None),
        (Cancel { .. } | Abandon, _) => (was, None),
    })
}
