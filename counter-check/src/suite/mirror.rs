//! Makes each call on a store and on the model, and compares the answers.

use std::{collections::HashMap, fmt::Debug};

use counter_core::{Batch, Counters, ErrorKind, Key, Outcome, Reading, Scan, Selection};

use super::{
    fixture::is_buffered,
    model::{Model, use_without_versions, without_version, without_versions},
};

/// `Err` says how the store and the model differ.
pub(super) type Verdict<T = ()> = Result<T, String>;

#[derive(Clone, Debug)]
pub(super) enum Call {
    Apply(Batch),
    Record(Key, i64),
    Read(Vec<Key>),
    Refresh(Vec<Key>),
    Scan(Scan),
    Purge(Selection),
    Maintain,
    Flush,
    Barrier,
    TokenUse(String),
}

#[derive(Default)]
pub(super) struct Mirror {
    model: Model,
    latest: HashMap<Key, Reading>,
    first_outcomes: HashMap<String, Outcome>,
}

impl Mirror {
    /// Panics if the answers differ.
    pub async fn expect(&mut self, store: &Counters, call: Call) {
        if let Err(difference) = self.check(store, &call).await {
            panic!("{call:?}\n{difference}");
        }
    }

    pub async fn check(&mut self, store: &Counters, call: &Call) -> Verdict {
        // Scans and purges see committed values.
        if is_buffered(store) && matches!(call, Call::Scan(_) | Call::Purge(_)) {
            answered(store.flush().await)?;
        }
        let backend = store.store();
        match call {
            Call::Apply(batch) => self.apply(store, batch).await,
            Call::Record(key, delta) => self.record(store, key, *delta).await,
            Call::Read(keys) => self.compare(store, keys, &answered(backend.read(keys).await)?),
            Call::Refresh(keys) => {
                self.compare(store, keys, &answered(backend.refresh(keys).await)?)
            }
            Call::Scan(scan) => same(
                answered(answered(backend.scanner())?.scan(scan).await)?,
                self.model.scan(scan),
            ),
            Call::Purge(it) => same(answered(store.purge(it).await)?, self.model.purge(it)),
            Call::Maintain => answered(store.maintain().await).map(drop),
            Call::Flush => answered(store.flush().await),
            Call::Barrier => answered(store.barrier().await),
            Call::TokenUse(token) => match store.token_use(token).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
                first => same(
                    answered(first)?.as_ref().map(use_without_versions),
                    self.model.token_use(token),
                ),
            },
        }
    }

    async fn apply(&mut self, store: &Counters, batch: &Batch) -> Verdict {
        let outcome = unless_invalid(store.apply(batch.clone()).await)?;
        let expected = self.model.apply(batch);
        same(outcome.as_ref().map(without_versions), expected)?;
        let Some(outcome) = outcome.filter(|_| !is_buffered(store)) else {
            return Ok(());
        };
        if let Some(token) = batch.token_text() {
            let first = self.first_outcomes.entry(token.to_owned());
            let first = first.or_insert_with(|| outcome.clone());
            if outcome.is_replay() {
                return same(outcome.readings(), first.readings());
            }
        }
        let mut readings = outcome.readings().iter();
        readings.try_for_each(|(key, reading)| self.follow_version(key, *reading))
    }

    async fn record(&mut self, store: &Counters, key: &Key, delta: i64) -> Verdict {
        let expected = self.model.apply(&Batch::new().add(key, delta)).map(drop);
        // A buffer learns of such an overflow only when it flushes, which has a case of its own.
        if expected.is_none() && is_buffered(store) {
            return Ok(());
        }
        same(unless_invalid(store.record(key, delta).await)?, expected)
    }

    fn compare(&mut self, store: &Counters, keys: &[Key], readings: &[Reading]) -> Verdict {
        same(readings.len(), keys.len())?;
        for (key, &reading) in keys.iter().zip(readings) {
            same((key, without_version(reading)), (key, self.model.read(key)))?;
            if !is_buffered(store) {
                self.follow_version(key, reading)?;
            }
        }
        Ok(())
    }

    fn follow_version(&mut self, key: &Key, now: Reading) -> Verdict {
        let before = self.latest.insert(key.clone(), now).unwrap_or(now);
        let changed = without_version(before) != without_version(now);
        if now.version() < before.version() || (changed && now.version() == before.version()) {
            return Err(format!(
                "the version of {key} did not grow from {before:?} to {now:?}"
            ));
        }
        Ok(())
    }
}

fn same<T: PartialEq + Debug>(answer: T, expected: T) -> Verdict {
    if answer == expected {
        return Ok(());
    }
    Err(format!(
        "the store says {answer:?}\nthe model says {expected:?}"
    ))
}

pub(super) fn answered<T>(result: counter_core::Result<T>) -> Verdict<T> {
    result.map_err(|error| format!("the call failed: {error}"))
}

pub(super) fn unless_invalid<T>(result: counter_core::Result<T>) -> Verdict<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(None),
        result => answered(result).map(Some),
    }
}
