//! Predicts which batches will be refused, so that they cost a read and not a commit.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::{Action, Batch, Key, Operation, Outcome};

const MOST_KEYS: usize = 4096;

/// The keys on which the latest batch that could be refused was refused, or was a replay. A wrong
/// guess costs a round trip, and never changes an outcome.
#[derive(Default)]
pub(super) struct Refusing(Mutex<BTreeSet<Key>>);

impl Refusing {
    /// Whether the batch is likely to write nothing.
    pub(super) fn suspects(&self, batch: &Batch) -> bool {
        if batch.is_plain() {
            return false;
        }
        let only_reads = |it: &Operation| matches!(it.action(), Action::Require { .. });
        if batch.token_text().is_none() && batch.operations().iter().all(only_reads) {
            return true;
        }
        let keys = self.0.lock();
        batch.operations().iter().any(|it| keys.contains(it.key()))
    }

    pub(super) fn learn(&self, batch: &Batch, outcome: &Outcome) {
        if batch.is_plain() {
            return;
        }
        let (mut keys, operations) = (self.0.lock(), batch.operations());
        let refused = outcome.refusal().map(|it| it.operation());
        match refused.or(outcome.is_replay().then_some(0)) {
            Some(index) => {
                if keys.len() == MOST_KEYS {
                    keys.clear();
                }
                keys.extend(operations.get(index).map(|it| it.key().clone()));
            }
            None => {
                for operation in operations {
                    keys.remove(operation.key());
                }
            }
        }
    }
}
