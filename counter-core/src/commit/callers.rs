//! Batches inside the caller's own transaction. Nothing here retries: after a deadlock MySQL has
//! rolled back the caller's rows, and a second try would commit the count without them.

use super::{Failure, Session, Step, loading::workspace};
use crate::{
    Batch, Error, ErrorKind, Key, Outcome, Reading, Result,
    rules::{Effects, Plan},
};

/// Applies a batch in the session's open transaction.
pub async fn apply_in(session: &mut dyn Session, batch: &Batch) -> Result<Outcome> {
    batch.validate()?;
    if let Some(plan) = Plan::of(&[batch]).filter(|it| session.can_apply(it)) {
        match session.apply(&plan).await {
            Ok(readings) => return plan.outcomes(&[batch], readings).remove(0),
            // The locked path tells why, and keeps that true until the transaction ends.
            Err(Failure::Missed | Failure::Overflow) => {}
            Err(failure) => return Err(aborted(failure)),
        }
    }
    lock_and_write(session, batch).await.map_err(aborted)?
}

/// Reads a key in the session's open transaction, and keeps it locked.
pub async fn read_in(session: &mut dyn Session, key: &Key) -> Result<Reading> {
    let outcome = apply_in(session, &Batch::new().require(key, ..)).await?;
    Ok(outcome.readings()[0].1)
}

async fn lock_and_write(session: &mut dyn Session, batch: &Batch) -> Step<Result<Outcome>> {
    let mut workspace = workspace(session, &[batch]).await?;
    let outcome = workspace.apply(batch);
    // The answer holds only once the caller has committed, so it confirms nothing yet.
    let effects = Effects {
        confirms: false,
        ..workspace.into_effects()
    };
    session.store(&effects).await?;
    Ok(outcome)
}

/// The error of a step that has failed in the caller's transaction.
pub fn aborted(failure: Failure) -> Error {
    failure
        .into_error()
        .with_kind(ErrorKind::TransactionAborted)
}
