//! Consecutive lines, which are stored together.

use std::collections::{HashMap, HashSet};

use anyhow::ensure;
use counter_store::{Batch, Error, ErrorKind, Key, limits::BATCH_OPERATIONS};
use futures_util::future::join_all;

use super::{
    capped,
    event::{Effect, Event},
    joins,
    lines::{Line, Parsed},
    plain,
};
use crate::{
    retry::{self, Repeating},
    store::Store,
};

/// A steady stream of few ids is stored at least this often.
const RUN_LINES: u64 = 100_000;
/// The more lines a run sums up, the fewer rows are written for each.
pub const RUN_KEYS: usize = 16 * BATCH_OPERATIONS;

#[derive(Default)]
pub struct Run {
    pub lines: u64,
    /// How many of its lines count something.
    pub events: u64,
    deltas: HashMap<Key, i64>,
    joins: HashSet<(Key, String)>,
    /// How many of its lines were skipped as bad.
    pub bad: u64,
    /// The first of those, numbered from 1 within the run.
    pub first_bad: Option<(u64, anyhow::Error)>,
    /// What is wrong with the line that follows.
    pub bad_line: Option<anyhow::Error>,
}

/// Why a run is not wholly stored.
pub struct Unstored {
    pub error: Error,
    /// Whether some of it is stored, or may be.
    pub in_doubt: bool,
}

impl Unstored {
    pub fn new(error: Error, partly_stored: bool) -> Self {
        let in_doubt = partly_stored || error.kind() == ErrorKind::OutcomeUnknown;
        Self { error, in_doubt }
    }
}

impl Run {
    /// Takes lines until they end, one is bad, or it has `most_keys` keys. The last line's keys may
    /// take it up to four past that.
    pub fn gather(lines: impl Iterator<Item = Line>, most_keys: usize, skips_bad: bool) -> Self {
        let mut run = Self::default();
        for line in lines {
            match line.map(|parsed| run.take(parsed)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) if skips_bad => {
                    run.bad += 1;
                    run.first_bad.get_or_insert((run.lines + 1, error));
                }
                Ok(Err(error)) => return run.ended_by(error),
                Err(error) => return run.ended_by(error.into()),
            }
            run.lines += 1;
            if run.deltas.len() >= most_keys
                || run.joins.len() >= RUN_KEYS
                || run.lines == RUN_LINES
            {
                break;
            }
        }
        run
    }

    fn ended_by(mut self, error: anyhow::Error) -> Self {
        self.bad_line = Some(error);
        self
    }

    fn take(&mut self, parsed: Parsed) -> anyhow::Result<()> {
        let Some(Event { keys, effect }) = parsed? else {
            return Ok(());
        };
        match effect {
            Effect::Add(amount) => {
                let fits = |key: &Key| {
                    self.deltas
                        .get(key)
                        .is_none_or(|sum| sum.checked_add(amount).is_some())
                };
                ensure!(
                    keys.iter().all(fits),
                    "its amount would overflow a 64-bit integer"
                );
                for key in keys {
                    *self.deltas.entry(key).or_default() += amount;
                }
            }
            Effect::Join(member) => {
                self.joins
                    .extend(keys.into_iter().map(|key| (key, member.clone())));
            }
        }
        self.events += 1;
        Ok(())
    }

    /// Its adds, in the order of their keys.
    pub fn batch(&self) -> Batch {
        let mut deltas = Vec::from_iter(&self.deltas);
        deltas.sort_unstable();
        let add = |batch: Batch, (key, delta): (&Key, &i64)| batch.add(key, *delta);
        deltas.into_iter().fold(Batch::new(), add)
    }

    pub async fn store_joins(&self, store: &Store) -> Result<(), Error> {
        joins::apply(store, self.joins.iter().collect()).await
    }

    /// Returns how many lines the cap had no room for.
    pub async fn store(&self, store: &Store, cap: Option<i64>) -> Result<u64, Unstored> {
        (self.store_joins(store).await).map_err(|error| Unstored::new(error, true))?;
        let deltas = self.deltas.iter();
        match cap {
            _ if self.deltas.is_empty() => Ok(0),
            // Escrow serves a batch only if it holds units of every key in it.
            Some(cap) if store.max_hold.is_some() => {
                sum(join_all(deltas.map(|delta| capped::add(store, vec![delta], cap))).await)
            }
            Some(cap) => {
                let parts = store.counters.partitions().split(deltas, |it| it.0);
                sum(join_all(parts.into_values().map(|it| capped::add(store, it, cap))).await)
            }
            // A batch would load each key's value, and a flush settles its own doubts.
            None if store.is_buffered() => {
                sum(join_all(deltas.map(|(key, delta)| record(store, key, *delta))).await)
            }
            None => plain::add(store, deltas.collect()).await.map(|()| 0),
        }
    }
}

async fn record(store: &Store, key: &Key, delta: i64) -> Result<u64, Unstored> {
    let record = || store.counters.record(key, delta);
    let recorded = retry::persist(store.patience, Repeating::CountsTwice, record).await;
    recorded.map(|()| 0).map_err(|it| Unstored::new(it, false))
}

/// The skipped lines of all the parts of a run, or the first failure.
fn sum(parts: Vec<Result<u64, Unstored>>) -> Result<u64, Unstored> {
    let partly_stored = (parts.iter()).any(|part| part.as_ref().err().is_none_or(|it| it.in_doubt));
    let skipped: Result<u64, _> = parts.into_iter().sum();
    skipped.map_err(|failed| Unstored::new(failed.error, partly_stored))
}
