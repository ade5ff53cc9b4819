//! The rows that some batches touch, with the batches applied to them one after another.

use std::collections::{BTreeMap, BTreeSet};

use super::{Effects, Loaded, Member, Row, TokenRecord, Wanted, decide, tokens};
use crate::{Batch, Key, Operation, Outcome, Result, sorted::sorted};

#[derive(Default)]
pub(crate) struct Workspace {
    /// In order, as are the two lists of their rows.
    keys: Vec<Key>,
    stored_rows: Vec<Row>,
    rows: Vec<Row>,
    stored_members: BTreeSet<Member>,
    stored_tokens: BTreeMap<String, TokenRecord>,
    effects: Effects,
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
        Wanted::Counters(sorted(self.undecided(batches).map(|it| it.key().clone())))
    }

    fn members(&self, batches: &[&Batch]) -> Wanted {
        let member = |it: &Operation| Some(self.member(it.key(), it.action().member()?));
        Wanted::Members(sorted(self.undecided(batches).filter_map(member)))
    }

    /// A replay needs no row, and should not wait for one.
    fn undecided<'a>(&'a self, batches: &'a [&Batch]) -> impl Iterator<Item = &'a Operation> {
        let is_used = |token| self.stored_tokens.contains_key(token);
        let fresh = (batches.iter()).filter(move |it| !it.token_text().is_some_and(is_used));
        fresh.flat_map(|batch| batch.operations())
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
        let reading = |key: &Key| self.rows[self.position(key)].reading;
        let is_member = |key: &Key, member: &str| {
            let member = self.member(key, member);
            let changed = self.effects.members.get(&member).copied();
            changed.unwrap_or_else(|| self.stored_members.contains(&member))
        };
        let decision = decide(batch, reading, is_member)?;
        for change in decision.changes {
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
        !self.counters.is_empty() || !self.tokens.is_empty()
    }
}
