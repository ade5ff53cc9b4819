//! What a batch does to values and members.

use std::collections::BTreeMap;

use crate::{Action, Batch, Error, Key, Outcome, Reading, Reason, Refusal, Result};

/// What a batch does. A backend stores the changes, atomically, and answers with the outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// The caller's answer.
    pub outcome: Outcome,
    /// One for each key that is written; none if the batch is refused.
    pub changes: Vec<Change<'a>>,
}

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
    /// Whether its value was replaced on the way.
    pub overwritten: bool,
    /// Who is (`true`) or is not a member afterwards; applies after `removed`.
    pub members: BTreeMap<&'a str, bool>,
}

/// Decides a [validated](Batch::validate) batch, given the stored reading of each of its keys and
/// whether each member that it names is stored. It does not look at the token.
///
/// A duplicate join or a stranger's leave refuses the batch whatever else would have. After that,
/// the first operation to break its bound refuses it.
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid) if a value would overflow.
pub fn decide<'a>(
    batch: &'a Batch,
    reading: impl FnMut(&Key) -> Reading,
    is_member: impl FnMut(&Key, &str) -> bool,
) -> Result<Decision<'a>> {
    decide_among(batch, reading, is_member, false)
}

/// As [`decide`], for a store that takes draws from holds. A draw leaves the version as it is.
pub(super) fn decide_with_draws<'a>(
    batch: &'a Batch,
    reading: impl FnMut(&Key) -> Reading,
    is_member: impl FnMut(&Key, &str) -> bool,
) -> Result<Decision<'a>> {
    decide_among(batch, reading, is_member, true)
}

fn decide_among<'a>(
    batch: &'a Batch,
    mut reading: impl FnMut(&Key) -> Reading,
    mut is_member: impl FnMut(&Key, &str) -> bool,
    takes_draws: bool,
) -> Result<Decision<'a>> {
    let operations = batch.operations();
    let mut counters: Vec<Counter<'a>> = Vec::with_capacity(operations.len().min(4));
    let mut positions: BTreeMap<&Key, usize> = BTreeMap::new();
    let mut targets = Vec::with_capacity(operations.len());
    for operation in operations {
        let key = operation.key();
        // The usual batch has one key, and needs no map.
        let position = match counters.first() {
            None => 0,
            Some(first) if first.key == key => 0,
            Some(_) => *positions.entry(key).or_insert(counters.len()),
        };
        if position == counters.len() {
            let is_drawn = takes_draws && batch.draws_on(key).is_some();
            counters.push(Counter::new(key, reading(key), is_drawn));
        }
        targets.push(position);
    }

    let steps = || operations.iter().zip(&targets).enumerate();
    let mut refusal = steps().find_map(|(index, (operation, &target))| {
        let reason = counters[target].step_members(operation.action(), &mut is_member)?;
        Some(Refusal::new(index, reason))
    });
    for (index, (operation, &target)) in steps() {
        if refusal.is_some() {
            break;
        }
        let reason = counters[target].step_value(operation.action())?;
        refusal = reason.map(|reason| Refusal::new(index, reason));
    }

    let readings = |of: fn(&Counter) -> Reading| {
        let pair = |counter: &Counter| (counter.key.clone(), of(counter));
        counters.iter().map(pair).collect()
    };
    Ok(match refusal {
        Some(refusal) => Decision {
            outcome: Outcome::refused(refusal, readings(|counter| counter.before)),
            changes: Vec::new(),
        },
        None => Decision {
            outcome: Outcome::applied(readings(|counter| counter.after())),
            changes: counters.into_iter().filter_map(Counter::change).collect(),
        },
    })
}

/// The error for an add whose result does not fit in an `i64`.
pub fn overflow(key: &Key) -> Error {
    Error::invalid(format!("{key} would overflow a 64-bit integer"))
}

struct Counter<'a> {
    key: &'a Key,
    before: Reading,
    /// `None` while absent.
    value: Option<i64>,
    is_drawn: bool,
    written: bool,
    removed: bool,
    overwritten: bool,
    members: BTreeMap<&'a str, bool>,
}

impl<'a> Counter<'a> {
    fn new(key: &'a Key, before: Reading, is_drawn: bool) -> Self {
        Self {
            key,
            before,
            value: before.exists().then_some(before.value()),
            is_drawn,
            written: false,
            removed: false,
            overwritten: false,
            members: BTreeMap::new(),
        }
    }

    fn step_members(
        &mut self,
        action: &'a Action,
        is_stored: &mut impl FnMut(&Key, &str) -> bool,
    ) -> Option<Reason> {
        let (member, joins, otherwise) = match action {
            Action::Join { member, .. } => (member, true, Reason::AlreadyMember),
            Action::Leave { member } => (member, false, Reason::NotMember),
            Action::Remove => {
                self.removed = true;
                self.members.clear();
                return None;
            }
            Action::Add { .. } | Action::Require { .. } | Action::Set { .. } => return None,
        };
        let was_member = self
            .members
            .insert(member, joins)
            .unwrap_or_else(|| !self.removed && is_stored(self.key, member));
        (was_member == joins).then_some(otherwise)
    }

    fn step_value(&mut self, action: &Action) -> Result<Option<Reason>> {
        match *action {
            Action::Add { delta, floor, cap } => self.add(delta, floor, cap),
            Action::Join { cap, .. } => self.add(1, None, cap),
            Action::Leave { .. } => self.add(-1, None, None),
            Action::Require { min, max } => {
                let within = (min..=max).contains(&self.value.unwrap_or(0));
                Ok((!within).then_some(Reason::OutOfRange))
            }
            Action::Set { value } => {
                self.overwritten = true;
                self.write(Some(value))
            }
            Action::Remove => self.write(None),
        }
    }

    fn add(&mut self, delta: i64, floor: Option<i64>, cap: Option<i64>) -> Result<Option<Reason>> {
        let sum = i128::from(self.value.unwrap_or(0)) + i128::from(delta);
        let above_cap = |total: i128| delta > 0 && cap.is_some_and(|cap| total > cap.into());
        if above_cap(sum) {
            return Ok(Some(Reason::Cap));
        }
        if above_cap(sum + i128::from(self.before.held())) {
            return Ok(Some(Reason::HeldElsewhere));
        }
        if delta < 0 && floor.is_some_and(|floor| sum < floor.into()) {
            return Ok(Some(Reason::Floor));
        }
        self.write(Some(sum.try_into().map_err(|_| overflow(self.key))?))
    }

    fn write(&mut self, value: Option<i64>) -> Result<Option<Reason>> {
        self.value = value;
        self.written = true;
        Ok(None)
    }

    fn after(&self) -> Reading {
        let version = self.before.version() + u64::from(self.written && !self.is_drawn);
        Reading::of(self.value, version).with_held(self.before.held())
    }

    fn change(self) -> Option<Change<'a>> {
        self.written.then(|| Change {
            key: self.key,
            reading: self.after(),
            removed: self.removed,
            overwritten: self.overwritten,
            members: self.members,
        })
    }
}
