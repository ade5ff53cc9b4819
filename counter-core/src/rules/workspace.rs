//! The rows that some batches touch, with the batches applied to them one after another.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Effects, Hold, Loaded, Member, Row, TokenRecord, Wanted, batches::decide_with_draws, tokens,
};
use crate::{
    Batch, Error, Key, Operation, Outcome, Reading, Result, settle::WriterId, sorted::sorted,
};

#[derive(Default)]
pub(crate) struct Workspace {
    /// In order, as are the two lists of their rows.
    keys: Vec<Key>,
    stored_rows: Vec<Row>,
    rows: Vec<Row>,
    stored_members: BTreeSet<Member>,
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
    pub(crate) const LOADS: [fn(&Self, &[&Batch]) -> Wanted; 3] =
        [Self::tokens, Self::counters, Self::members];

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
        let decision = decide_with_draws(batch, reading, is_member)?;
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

impl Effects {
    /// Whether a batch's answer holds only once these are committed.
    pub(crate) fn changes_a_count(&self) -> bool {
        !self.counters.is_empty() || !self.tokens.is_empty() || !self.holds.is_empty()
    }
}
