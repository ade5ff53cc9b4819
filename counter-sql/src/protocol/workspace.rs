//! The locked state of some batches, and the core rules applied to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use counter_core::{Action, Batch, Key, Outcome, Result, rules};

use super::{Member, Row, Session, Step, TokenRecord, Writes};

/// Everything that some batches touch, locked and loaded. Each list is sorted.
pub(super) struct Workspace {
    keys: Vec<Key>,
    stored_rows: Vec<Row>,
    rows: Vec<Row>,
    overwritten: BTreeSet<Key>,
    stored_members: BTreeSet<Member>,
    members: BTreeMap<Member, bool>,
    stored_tokens: BTreeMap<String, TokenRecord>,
    tokens: BTreeMap<String, TokenRecord>,
    token_lives: BTreeMap<String, Duration>,
}

impl Workspace {
    /// Locks tokens, then rows, each in order, so that our own transactions do not deadlock.
    pub(super) async fn lock(session: &mut dyn Session, batches: &[&Batch]) -> Step<Self> {
        let tokens = sorted(batches.iter().filter_map(|batch| batch.token_text()));
        let mut stored_tokens = BTreeMap::new();
        if !tokens.is_empty() {
            let records = tokens.iter().zip(session.lock_tokens(&tokens).await?);
            stored_tokens.extend(records.filter_map(|(t, record)| Some((t.to_string(), record?))));
        }

        // A replay needs no row, and should not wait for one.
        let is_new = |batch: &&Batch| {
            (batch.token_text()).is_none_or(|token| !stored_tokens.contains_key(token))
        };
        let fresh: Vec<&Batch> = batches.iter().copied().filter(is_new).collect();
        let operations = || fresh.iter().flat_map(|batch| batch.operations());
        let keys = sorted(operations().map(|operation| operation.key().clone()));
        let rows = match keys.is_empty() {
            true => Vec::new(),
            false => session.lock_rows(&keys).await?,
        };

        let mut workspace = Self {
            keys,
            stored_rows: rows.clone(),
            rows,
            overwritten: BTreeSet::new(),
            stored_members: BTreeSet::new(),
            members: BTreeMap::new(),
            stored_tokens,
            tokens: BTreeMap::new(),
            token_lives: BTreeMap::new(),
        };
        let members = sorted(operations().filter_map(|operation| {
            Some(workspace.member(operation.key(), operation.action().member()?))
        }));
        if !members.is_empty() {
            let stored = session.has_members(&members).await?;
            let found = members.into_iter().zip(stored).filter(|(_, is)| *is);
            workspace.stored_members = found.map(|(member, _)| member).collect();
        }
        Ok(workspace)
    }

    /// Applies one of the batches, on top of those before it. An error changes nothing.
    pub(super) fn apply(&mut self, batch: &Batch) -> Result<Outcome> {
        let Some(token) = batch.token_text() else {
            return self.decide(batch);
        };
        let fingerprint = batch.fingerprint();
        match self.stored_tokens.get(token).or(self.tokens.get(token)) {
            Some(record) if record.fingerprint == fingerprint => Ok(replay(batch, record)),
            Some(record) => Err(rules::token_reused(token).with_first_use(record.into())),
            None => {
                let outcome = self.decide(batch)?;
                let record = TokenRecord {
                    fingerprint,
                    refusal: outcome.refusal(),
                    readings: outcome.readings().iter().map(|pair| pair.1).collect(),
                };
                self.tokens.insert(token.to_owned(), record);
                self.token_lives
                    .extend(batch.token_life().map(|life| (token.to_owned(), life)));
                Ok(outcome)
            }
        }
    }

    fn decide(&mut self, batch: &Batch) -> Result<Outcome> {
        let reading = |key: &Key| self.rows[self.position(key)].reading;
        let is_member = |key: &Key, member: &str| {
            let member = self.member(key, member);
            let changed = self.members.get(&member).copied();
            changed.unwrap_or_else(|| self.stored_members.contains(&member))
        };
        let decision = rules::decide(batch, reading, is_member)?;
        for change in decision.changes {
            let position = self.position(change.key);
            self.rows[position].reading = change.reading;
            if change.removed {
                self.rows[position].generation = change.reading.version();
            }
            for (member, present) in change.members {
                self.members
                    .insert(self.member(change.key, member), present);
            }
        }
        if decision.outcome.is_applied() {
            let operations = batch.operations().iter();
            let sets = operations.filter(|op| matches!(op.action(), Action::Set { .. }));
            self.overwritten.extend(sets.map(|op| op.key().clone()));
        }
        Ok(decision.outcome)
    }

    /// What the applied batches changed.
    pub(super) fn into_writes(self) -> Writes {
        let mut writes = Writes {
            overwritten: self.overwritten,
            members: self.members,
            tokens: self.tokens.into_iter().collect(),
            token_lives: self.token_lives,
            ..Writes::default()
        };
        for ((key, row), stored) in self.keys.into_iter().zip(self.rows).zip(self.stored_rows) {
            if !row.reading.exists() || row.generation != stored.generation {
                writes.sweep.push(key.clone());
            }
            if row != stored {
                writes.rows.push((key, row));
            }
        }
        writes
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

fn replay(batch: &Batch, record: &TokenRecord) -> Outcome {
    let mut seen = BTreeSet::new();
    let keys = batch.operations().iter().map(|operation| operation.key());
    let keys = keys.filter(|key| seen.insert(*key)).cloned();
    let readings = keys.zip(record.readings.iter().copied()).collect();
    match record.refusal {
        Some(refusal) => Outcome::refused(refusal, readings).into_replay(),
        None => Outcome::applied(readings).into_replay(),
    }
}

pub(super) fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
