//! A token has one outcome: that of the batch which first used it.

use std::collections::BTreeSet;

use super::TokenRecord;
use crate::{Batch, Error, Outcome, Reason, Result};

/// The error for a token that comes back with other operations than it first had.
pub fn token_reused(token: &str) -> Error {
    Error::invalid(format!(
        "the token {token:?} was already used for different operations"
    ))
}

pub(super) fn first_use(batch: &Batch, outcome: &Outcome) -> TokenRecord {
    TokenRecord {
        fingerprint: batch.fingerprint(),
        outcome: outcome.into(),
    }
}

/// The answer to a batch whose token has been used.
pub(super) fn replay(batch: &Batch, token: &str, record: &TokenRecord) -> Result<Outcome> {
    let first = &record.outcome;
    if record.fingerprint != batch.fingerprint() {
        return Err(token_reused(token).with_first_use(first.clone()));
    }
    let mut seen = BTreeSet::new();
    let keys = batch.operations().iter().map(|operation| operation.key());
    let keys = keys.filter(|key| seen.insert(*key)).cloned();
    let readings = keys.zip(first.readings().iter().copied()).collect();
    let outcome = match first.refusal() {
        Some(refusal) => Outcome::refused(refusal, readings),
        None => Outcome::applied(readings),
    };
    Ok(outcome.with_late(first.is_late()).into_replay())
}

/// Whoever repeats a write of unknown outcome takes these answers to mean that it is stored.
pub(crate) fn confirms_a_write(answer: &Result<Outcome>) -> bool {
    match answer {
        Ok(outcome) => {
            use Reason::{AlreadyCommitted, AlreadyMember, AlreadyReserved, NotMember};
            let reason = outcome.reason();
            outcome.is_replay()
                || matches!(
                    reason,
                    Some(AlreadyMember | NotMember | AlreadyReserved | AlreadyCommitted)
                )
        }
        Err(error) => error.first_use().is_some(),
    }
}
