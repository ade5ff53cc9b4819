//! Finds out which locks another transaction holds; a database's error does not say.

use super::{Failure, Session, Step, Wait, job::Job, loading::load};
use crate::{Batch, Key, rules::Wanted, sorted::sorted};

/// Something that a batch locks, in locking order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lock {
    Token(String),
    Row(Key),
}

pub(super) fn locks_of(batch: &Batch) -> impl Iterator<Item = Lock> {
    let token = batch
        .token_text()
        .map(|token| Lock::Token(token.to_owned()));
    let keys = batch.operations().iter().map(|operation| operation.key());
    let rows = keys.filter(|key| batch.draws_on(key).is_none());
    token.into_iter().chain(rows.cloned().map(Lock::Row))
}

/// Starts a transaction that holds these locks.
pub(super) async fn acquire(session: &mut dyn Session, locks: &[Lock], wait: Wait) -> Step<()> {
    let (mut tokens, mut keys) = (Vec::new(), Vec::new());
    for lock in locks {
        match lock {
            Lock::Token(token) => tokens.push(token.clone()),
            Lock::Row(key) => keys.push(key.clone()),
        }
    }
    session.begin(wait).await?;
    load(session, &Wanted::Tokens(tokens)).await?;
    load(session, &Wanted::Counters(keys)).await.map(drop)
}

/// The locks, among those of jobs that were just blocked, that others hold. It halves the list
/// and tries each part without waiting, so few blockers among many keys cost few tries.
pub(super) async fn find(session: &mut dyn Session, jobs: &[Job]) -> Step<Vec<Lock>> {
    let locks = sorted(jobs.iter().flat_map(|job| locks_of(&job.batch)));
    let mut blockers = Vec::new();
    let mut blocked = vec![&locks[..]];
    while let Some(part) = blocked.pop() {
        if part.len() <= 1 {
            blockers.extend_from_slice(part);
            continue;
        }
        for half in <[_; 2]>::from(part.split_at(part.len() / 2)) {
            match acquire(session, half, Wait::Never).await {
                Ok(()) => {}
                Err(Failure::Blocked(_) | Failure::Conflict(_)) => blocked.push(half),
                Err(failure) => return Err(failure),
            }
            session.rollback().await?;
        }
    }
    Ok(blockers)
}
