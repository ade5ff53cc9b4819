//! The rows that some batches touch, with the batches applied to them one after another.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Effects, Hold, Loaded, Member, ReservationRow, Row, TokenRecord, Wanted,
    batches::decide_with_draws, tokens,
};
use crate::{
    Action, Batch, Error, Key, Operation, Outcome, Reading, ReservationStep, Result,
    settle::WriterId, sorted::sorted,
};

#[derive(Default)]
pub(crate) struct Workspace {
    /// In order, as are the two lists of their rows.
    keys: Vec<Key>,
    stored_rows: Vec<Row>,
    rows: Vec<Row>,
    stored_members: BTreeSet<Member>,
    stored_reservations: BTreeMap<(Key, String), ReservationRow>,
    stored_tokens: BTreeMap<String, TokenRecord>,
    /// The holds that batches draw on.
    loans: BTreeMap<(WriterId, Key), Loan>,
    effects: Effects,
}

struct Loan {
    stored: Hold,
    hold: Hold,
    /// Read after the hold was locked, so it agrees with the hold.
    reading: Reading,
}

impl Workspace {
    /// What to load, in order. Each step may depend on what those before it have found.
    pub(crate) const LOADS: [fn(&Self, &[&Batch]) -> Wanted; 4] = [
        Self::tokens,
        Self::counters,
        Self::members,
        Self::reservations,
    ];

    /// With the rows of these sorted keys, which are locked already.
    pub(crate) fn of_rows(keys: Vec<Key>, rows: Vec<Row>) -> Self {
        Self {
            keys,
            stored_rows: rows.clone(),
            rows,
            ..Self::default()
        }
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.rows
    }

    fn tokens(&self, batches: &[&Batch]) -> Wanted {
        let tokens = batches.iter().filter_map(|batch| batch.token_text());
        Wanted::Tokens(sorted(tokens.map(str::to_owned)))
    }

    fn counters(&self, batches: &[&Batch]) -> Wanted {
        let keys = self.undecided(batches).flat_map(|batch| {
            let keys = batch.operations().iter().map(Operation::key);
            keys.filter(|key| batch.draws_on(key).is_none()).cloned()
        });
        Wanted::Counters(sorted(keys))
    }

    fn members(&self, batches: &[&Batch]) -> Wanted {
        let member = |it: &Operation| Some(self.member(it.key(), it.action().member()?));
        let operations = self.undecided(batches).flat_map(Batch::operations);
        Wanted::Members(sorted(operations.filter_map(member)))
    }

    fn reservations(&self, batches: &[&Batch]) -> Wanted {
        let name = |it: &Operation| Some((it.key().clone(), it.action().reservation()?.to_owned()));
        let operations = self.undecided(batches).flat_map(Batch::operations);
        Wanted::Reservations(sorted(operations.filter_map(name)))
    }

    /// The keys on which held units may refuse one of the batches. It errs towards naming a key.
    pub(crate) fn crowded(&self, batches: &[&Batch]) -> Vec<Key> {
        let is_used = |row: &Row| row.reading.held() > 0;
        if !self.rows.iter().any(is_used) {
            return Vec::new();
        }
        let (mut rises, mut crowded) = (vec![0_i128; self.keys.len()], BTreeSet::new());
        for operation in self.undecided(batches).flat_map(Batch::operations) {
            let Ok(at) = self.keys.binary_search(operation.key()) else {
                continue;
            };
            rises[at] += most_rise(operation.action(), self.rows[at].reading.value()).max(0);
            if let Some((_, cap)) = operation.action().capped_units()
                && self.rows[at].is_crowded(rises[at], cap)
            {
                crowded.insert(operation.key());
            }
        }
        crowded.into_iter().cloned().collect()
    }

    /// Expires those of these reservations that are still open, and tells how many.
    pub(crate) fn expire(&mut self, due: BTreeMap<(Key, String), ReservationRow>) -> Result<usize> {
        let before = self.effects.reservations.len();
        for ((key, id), row) in due {
            let expiry = Batch::new().abandon(&key, &id);
            self.stored_reservations.insert((key, id), row);
            drop(self.decide(&expiry)?);
        }
        Ok(self.effects.reservations.len() - before)
    }

    /// The keys on which the batches draw, by writer. Their holds are locked after the other loads.
    pub(crate) fn draws(&self, batches: &[&Batch]) -> BTreeMap<WriterId, BTreeSet<Key>> {
        let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
        for draws in self.undecided(batches).filter_map(|it| it.draws.as_ref()) {
            (keys.entry(draws.writer).or_default()).extend(draws.keys.iter().cloned());
        }
        keys
    }

    pub(crate) fn take_hold(&mut self, writer: WriterId, key: Key, hold: Hold, reading: Reading) {
        let loan = Loan {
            stored: hold,
            hold,
            reading,
        };
        self.loans.insert((writer, key), loan);
    }

    /// A replay needs no row, and should not wait for one.
    fn undecided<'a>(&'a self, batches: &'a [&Batch]) -> impl Iterator<Item = &'a Batch> {
        let is_used = |token| self.stored_tokens.contains_key(token);
        (batches.iter().copied()).filter(move |it| !it.token_text().is_some_and(is_used))
    }

    pub(crate) fn take(&mut self, wanted: Wanted, mut loaded: Loaded) {
        if let Wanted::Counters(keys) = wanted {
            self.stored_rows.clone_from(&loaded.counters);
            (self.keys, self.rows) = (keys, loaded.counters);
        }
        self.stored_tokens.append(&mut loaded.tokens);
        self.stored_members.append(&mut loaded.members);
        self.stored_reservations.append(&mut loaded.reservations);
    }

    /// Applies one of the batches, on top of those before it. An error changes nothing.
    pub(crate) fn apply(&mut self, batch: &Batch) -> Result<Outcome> {
        let answer = match batch.token_text() {
            Some(token) => self.apply_once(batch, token),
            None => self.decide(batch),
        };
        self.effects.confirms |= tokens::confirms_a_write(&answer);
        answer
    }

    fn apply_once(&mut self, batch: &Batch, token: &str) -> Result<Outcome> {
        let used_just_now = self.effects.tokens.get(token).map(|(record, _)| record);
        if let Some(record) = self.stored_tokens.get(token).or(used_just_now) {
            return tokens::replay(batch, token, record);
        }
        let outcome = self.decide(batch)?;
        let entry = (tokens::first_use(batch, &outcome), batch.token_life());
        self.effects.tokens.insert(token.to_owned(), entry);
        Ok(outcome)
    }

    fn decide(&mut self, batch: &Batch) -> Result<Outcome> {
        let drawn = self.readings_for_draws(batch)?;
        let reading = |key: &Key| match drawn.get(key) {
            Some(reading) => *reading,
            None => self.rows[self.position(key)].reading,
        };
        let is_member = |key: &Key, member: &str| {
            let member = self.member(key, member);
            let changed = self.effects.members.get(&member).copied();
            changed.unwrap_or_else(|| self.stored_members.contains(&member))
        };
        let reservation = |key: &Key, id: &str| {
            let name = (key.clone(), id.to_owned());
            let changed = self.effects.reservations.get(&name).map(|(row, _)| row);
            changed
                .or_else(|| self.stored_reservations.get(&name))
                .copied()
        };
        let decision = decide_with_draws(batch, reading, is_member, reservation)?;
        let mut holds = Vec::new();
        for change in &decision.changes {
            if let Some((writer, before)) = batch.draws_on(change.key).zip(drawn.get(change.key)) {
                let (loan, units) = (
                    (writer, change.key.clone()),
                    change.reading.value() - before.value(),
                );
                let hold = self
                    .loans
                    .get(&loan)
                    .and_then(|it| it.hold.after_drawing(units));
                holds.push((loan, hold.ok_or_else(|| Error::overdrawn(change.key))?));
            }
        }
        for (loan, hold) in holds {
            self.loans.entry(loan).and_modify(|it| it.hold = hold);
        }
        let changes = decision.changes.into_iter();
        for change in changes.filter(|it| !drawn.contains_key(it.key)) {
            let position = self.position(change.key);
            self.rows[position].reading = change.reading;
            self.rows[position].charged = change.charged_after(self.rows[position].charged);
            for (id, row) in change.reservations {
                self.effects
                    .reservations
                    .insert((change.key.clone(), id.to_owned()), row);
            }
            if change.removed {
                self.rows[position].generation = change.reading.version();
            }
            if change.overwritten {
                self.effects.overwritten.insert(change.key.clone());
            }
            for (member, present) in change.members {
                let member = self.member(change.key, member);
                self.effects.members.insert(member, present);
            }
        }
        Ok(decision.outcome)
    }

    fn readings_for_draws<'a>(&self, batch: &'a Batch) -> Result<BTreeMap<&'a Key, Reading>> {
        let Some(draws) = &batch.draws else {
            return Ok(BTreeMap::new());
        };
        let reading = |key: &Key| {
            let loan = self.loans.get(&(draws.writer, key.clone()))?;
            // Another of the batches may have locked and changed the counter.
            let locked = self.keys.binary_search(key).map(|at| self.rows[at].reading);
            loan.hold.for_a_draw(locked.unwrap_or(loan.reading))
        };
        let entry = |key| Ok((key, reading(key).ok_or_else(|| Error::overdrawn(key))?));
        draws.keys.iter().map(entry).collect()
    }

    /// What the applied batches changed.
    pub(crate) fn into_effects(self) -> Effects {
        let mut effects = self.effects;
        for ((key, row), stored) in self.keys.into_iter().zip(self.rows).zip(self.stored_rows) {
            if !row.reading.exists() || row.generation != stored.generation {
                effects.sweep.push(key.clone());
            }
            if row != stored {
                effects.counters.push((key, row));
            }
        }
        let changed = self
            .loans
            .into_iter()
            .filter(|(_, it)| it.hold != it.stored);
        effects.holds = Vec::from_iter(changed.map(|((writer, key), it)| (writer, key, it.hold)));
        // A commit that changes something waits for the disk anyway.
        effects.confirms &= !effects.changes_a_count();
        effects
    }

    fn position(&self, key: &Key) -> usize {
        self.keys.partition_point(|other| other < key)
    }

    fn member(&self, key: &Key, member: &str) -> Member {
        Member {
            key: key.clone(),
            generation: self.rows[self.position(key)].generation,
            member: member.to_owned(),
        }
    }
}

/// The most that an action can add to the sum of a value and its held units.
fn most_rise(action: &Action, value: i64) -> i128 {
    match *action {
        Action::Add { delta, .. } => delta.into(),
        Action::Join { .. } => 1,
        Action::Set { value: new } | Action::Raise { at_least: new } => {
            i128::from(new) - i128::from(value)
        }
        Action::Remove => -i128::from(value),
        Action::Reservation { step, .. } => match step {
            ReservationStep::Reserve { amount, .. } => amount.into(),
            // A late one frees nothing.
            ReservationStep::Commit { actual, .. } => actual.unwrap_or(i64::MAX).into(),
            ReservationStep::Cancel { .. }
            | ReservationStep::Abandon
            | ReservationStep::Extend { .. } => 0,
        },
        Action::Require { .. } | Action::Leave { .. } => 0,
    }
}

impl Effects {
    /// Whether a batch's answer holds only once these are committed.
    pub(crate) fn changes_a_count(&self) -> bool {
        !self.counters.is_empty() || !self.tokens.is_empty() || !self.holds.is_empty()
    }
}
