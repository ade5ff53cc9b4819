//! Predicts which batches will be refused, so that they cost a read and not a commit.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::{Action, Batch, Key, Operation, Outcome, ReservationStep as Step};

const MOST_KEYS: usize = 4096;

/// The keys on which the latest batch that could be refused was refused, or was a replay. A wrong
/// guess costs a round trip, and never changes an outcome.
#[derive(Default)]
pub(super) struct Refusing(Mutex<BTreeSet<Key>>);

impl Refusing {
    /// Whether the batch is likely to write nothing.
    pub(super) fn suspects(&self, batch: &Batch) -> bool {
        if is_rarely_refused(batch) {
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
        if let Some(key) = culprit(batch, outcome) {
            self.suspect(key);
        } else if !is_rarely_refused(batch) {
            let mut keys = self.0.lock();
            for operation in batch.operations() {
                keys.remove(operation.key());
            }
        }
    }

    pub(super) fn suspect(&self, key: &Key) {
        let mut keys = self.0.lock();
        if keys.len() == MOST_KEYS {
            keys.clear();
        }
        keys.insert(key.clone());
    }
}

/// The key that is to be suspected after this outcome.
pub(super) fn culprit<'a>(batch: &'a Batch, outcome: &Outcome) -> Option<&'a Key> {
    let refused = outcome.refusal().map(|it| it.operation());
    let index = refused.or(outcome.is_replay().then_some(0))?;
    let operation = batch.operations().get(index)?;
    (!is_rarely_refused(batch)).then_some(operation.key())
}

/// No cap refuses the end of a reservation, and one who knows its amount seldom repeats it.
fn is_rarely_refused(batch: &Batch) -> bool {
    let ends_its_own = |it: &Operation| match it.action() {
        Action::Reservation {
            step: Step::Commit { reserved, .. } | Step::Cancel { reserved },
            ..
        } => reserved.is_some(),
        _ => false,
    };
    batch.is_plain() || batch.operations().iter().all(ends_its_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_cap_slows_only_the_batches_that_it_can_refuse() {
        let (key, refusing) = (Key::new("n", 0).unwrap(), Refusing::default());
        let cancel = |reserved| {
            let (id, step) = ("r".into(), Step::Cancel { reserved });
            Batch::new().then(&key, Action::Reservation { id, step })
        };
        let (capped, plain) = (
            Batch::new().add_capped(&key, 1, 1),
            Batch::new().add(&key, 1),
        );
        let batches = [&capped, &cancel(None), &cancel(Some(1)), &plain];
        assert_eq!(batches.map(|it| refusing.suspects(it)), [false; 4]);
        refusing.suspect(&key);
        assert_eq!(
            batches.map(|it| refusing.suspects(it)),
            [true, true, false, false]
        );
    }
}
