//! Counts as many of each id's lines as its cap has room for.

use std::time::{Duration, Instant};

use counter_store::{Batch, Error, ErrorKind, Key, Outcome, Reason, Result};

use super::run::Unstored;
use crate::{
    retry::{self, Repeating},
    store::Store,
};

const PAUSE: Duration = Duration::from_millis(50);

/// An id whose lines are neither all counted nor skipped yet.
struct Waiting<'a> {
    key: &'a Key,
    lines: i64,
    /// How much of the cap was last seen free.
    free: i64,
    /// The same, with the units that are held.
    unspent: i64,
}

impl Waiting<'_> {
    fn step(&self, store: &Store) -> i64 {
        let most = store.max_hold.unwrap_or(i64::MAX);
        self.lines.min(self.free).min(most).max(0)
    }
}

/// Adds to all the keys in one batch, whose refusal tells how much room each has. Returns how many
/// lines were skipped.
pub async fn add(store: &Store, deltas: Vec<(&Key, &i64)>, cap: i64) -> Result<u64, Unstored> {
    let mut waiting = Vec::from_iter(deltas.into_iter().map(|(key, &lines)| Waiting {
        key,
        lines,
        free: i64::MAX,
        unspent: i64::MAX,
    }));
    let (mut skipped, mut changed, mut since) = (0, false, Instant::now());
    while let Some(first) = waiting.first() {
        if waiting.iter().all(|id| id.free <= 0) {
            if since.elapsed() >= store.patience {
                return Err(Unstored::new(held_elsewhere(first.key, store), changed));
            }
            tokio::time::sleep(PAUSE).await;
            waiting
                .iter_mut()
                .for_each(|id| id.free = id.unspent.max(1));
        }
        let ready = waiting.iter().filter(|id| id.free > 0);
        let add = |batch: Batch, id: &Waiting| batch.add_capped(id.key, id.step(store), cap);
        let outcome = apply(store, ready.fold(Batch::new(), add)).await;
        let outcome = outcome.map_err(|error| Unstored::new(error, changed))?;
        if outcome.is_applied() {
            (changed, since) = (true, Instant::now());
        }
        let ready = waiting.iter_mut().filter(|id| id.free > 0);
        for (id, (_, reading)) in ready.zip(outcome.readings()) {
            if outcome.is_applied() {
                id.lines -= id.step(store);
                continue;
            }
            id.unspent = cap.saturating_sub(reading.value());
            id.free = id.unspent.saturating_sub(reading.held());
            if id.unspent <= 0 && outcome.reason() == Some(Reason::Cap) {
                skipped += std::mem::take(&mut id.lines).unsigned_abs();
            }
        }
        waiting.retain(|id| id.lines > 0);
    }
    Ok(skipped)
}

async fn apply(store: &Store, batch: Batch) -> Result<Outcome> {
    if store.max_hold.is_none() {
        return retry::apply_once(&store.counters, batch, store.patience).await;
    }
    // A token would take the batch past the escrow, which settles its own doubts.
    let apply = || store.counters.apply(batch.clone());
    retry::persist(store.patience, Repeating::CountsTwice, apply).await
}

fn held_elsewhere(key: &Key, store: &Store) -> Error {
    let message = format!(
        "the rest of the cap of {key} stayed held elsewhere for {:?} (see `counter writers`)",
        store.patience
    );
    Error::new(ErrorKind::NotApplied, message)
}
