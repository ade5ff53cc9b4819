//! Adds a run's counts straight to the database.

use counter_store::{Batch, Error, ErrorKind, Key, limits::BATCH_OPERATIONS};
use futures_util::future::join_all;

use super::run::Unstored;
use crate::{retry, store::Store};

/// For each partition. Batches in flight together share a transaction.
const BATCHES_IN_FLIGHT: usize = 4;

/// If it stores only a part, its error lists the rest.
pub async fn add(store: &Store, mut deltas: Vec<(&Key, &i64)>) -> Result<(), Unstored> {
    // A batch of neighbours touches few pages of the database.
    deltas.sort_unstable();
    let parts = store.counters.partitions().split(deltas, |it| it.0);
    let batches = Vec::from_iter(parts.values().flat_map(|it| it.chunks(BATCH_OPERATIONS)));
    let apply = async |deltas: &&[(&Key, &i64)]| {
        let add = |batch: Batch, (key, delta): &(&Key, &i64)| batch.add(key, **delta);
        let batch = deltas.iter().fold(Batch::new(), add);
        retry::apply_once(&store.counters, batch, store.patience)
            .await
            .err()
    };
    let mut failures = Vec::new();
    for wave in batches.chunks(BATCHES_IN_FLIGHT * parts.len().max(1)) {
        failures.extend(join_all(wave.iter().map(apply)).await);
        if let Some(error) = failures.iter().flatten().next() {
            return Err(account_for(error.clone(), &batches, &failures));
        }
    }
    Ok(())
}

/// `failures` has an entry for each batch that was tried.
fn account_for(error: Error, batches: &[&[(&Key, &i64)]], failures: &[Option<Error>]) -> Unstored {
    let (mut unsent, mut in_doubt, mut partly_stored) = (Vec::new(), Vec::new(), false);
    for (at, batch) in batches.iter().enumerate() {
        let deltas = batch.iter().map(|&(key, &delta)| (key.clone(), delta));
        match failures
            .get(at)
            .map(|failure| failure.as_ref().map(Error::kind))
        {
            Some(None) => partly_stored = true,
            Some(Some(ErrorKind::OutcomeUnknown)) => in_doubt.extend(deltas),
            _ => unsent.extend(deltas),
        }
    }
    match partly_stored || !in_doubt.is_empty() {
        true => Unstored::new(error.with_unsent(unsent).with_in_doubt(in_doubt), true),
        false => Unstored::new(error, false),
    }
}
