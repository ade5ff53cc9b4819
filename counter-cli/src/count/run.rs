//! Consecutive lines, which are stored together.

use std::{collections::HashMap, iter};

use counter_store::{Error, ErrorKind, Key, limits::BATCH_OPERATIONS};
use futures_util::future::join_all;

use super::{
    capped,
    lines::{Line, Lines},
    plain,
};
use crate::{
    retry::{self, Repeating},
    store::Store,
};

/// A steady stream of few ids is stored at least this often.
const RUN_LINES: u64 = 100_000;
/// The more lines a run sums up, the fewer rows are written for each.
const RUN_KEYS: usize = 16 * BATCH_OPERATIONS;

#[derive(Default)]
pub struct Run {
    pub lines: u64,
    deltas: HashMap<Key, i64>,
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
    /// Takes what has arrived, and never waits for more.
    pub fn gather(first: Line, rest: &mut Lines, cap: Option<i64>) -> Self {
        // A capped run is one batch. A long plain one shares its commits, or the journal's syncs.
        let most_keys = if cap.is_none() {
            RUN_KEYS
        } else {
            BATCH_OPERATIONS
        };
        let mut run = Self::default();
        for line in iter::once(first).chain(iter::from_fn(|| rest.arrived())) {
            match line {
                Ok(Some(key)) => *run.deltas.entry(key).or_default() += 1,
                Ok(None) => {}
                Err(error) => {
                    run.bad_line = Some(error);
                    break;
                }
            }
            run.lines += 1;
            if run.deltas.len() == most_keys || run.lines == RUN_LINES {
                break;
            }
        }
        run
    }

    /// How many of its lines are not empty.
    pub fn ids(&self) -> u64 {
        self.deltas.values().sum::<i64>().unsigned_abs()
    }

    /// Returns how many lines the cap had no room for.
    pub async fn store(&self, store: &Store, cap: Option<i64>) -> Result<u64, Unstored> {
        let deltas = self.deltas.iter();
        match cap {
            _ if self.deltas.is_empty() => Ok(0),
            // Escrow serves a batch only if it holds units of every key in it.
            Some(cap) if store.max_hold.is_some() => {
                sum(join_all(deltas.map(|delta| capped::add(store, vec![delta], cap))).await)
            }
            Some(cap) => capped::add(store, deltas.collect(), cap).await,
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
