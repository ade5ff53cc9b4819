//! Plain adds need no lock-then-write: one upsert applies a whole group of them.

use super::{Increment, decide};
use crate::{Batch, Key, Outcome, Reading, Result};

/// The sum of the batches for each key, in key order, if one upsert can stand for them.
///
/// A key's deltas must all have one sign: only then does a total that fits show that no value on
/// the way overflowed.
pub(crate) fn increments(batches: &[&Batch]) -> Option<Vec<Increment>> {
    if !batches.iter().all(|batch| batch.is_plain()) {
        return None;
    }
    let mut adds: Vec<(&Key, usize, i64)> = Vec::with_capacity(batches.len());
    for (index, batch) in batches.iter().enumerate() {
        for operation in batch.operations() {
            adds.push((operation.key(), index, operation.action().plain_delta()?));
        }
    }
    adds.sort_unstable();
    let sum = |adds: &[(&Key, usize, i64)]| {
        let add = |sum: i64, &(_, _, delta): &(&Key, usize, i64)| {
            (sum.checked_add(delta)).filter(|_| sum.signum() * delta.signum() >= 0)
        };
        Some(Increment {
            key: adds[0].0.clone(),
            delta: adds.iter().try_fold(0, add)?,
            versions: adds.chunk_by(|a, b| a.1 == b.1).count().try_into().ok()?,
        })
    };
    adds.chunk_by(|a, b| a.0 == b.0).map(sum).collect()
}

/// Each batch's own outcome, worked out from the readings that the upsert left.
pub(crate) fn outcomes(
    batches: &[&Batch],
    increments: &[Increment],
    mut readings: Vec<Reading>,
) -> Vec<Result<Outcome>> {
    for (reading, increment) in readings.iter_mut().zip(increments) {
        let version = reading.version() - u64::from(increment.versions);
        let before = Reading::new(reading.value() - increment.delta, version);
        *reading = before.with_held(reading.held());
    }
    let position = |key: &Key| increments.partition_point(|other| other.key < *key);
    let outcome = |batch: &&Batch| {
        let decision = decide(batch, |key| readings[position(key)], |_, _| false)?;
        for change in decision.changes {
            readings[position(change.key)] = change.reading;
        }
        Ok(decision.outcome)
    };
    batches.iter().map(outcome).collect()
}
