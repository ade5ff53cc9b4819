//! Finds the keys that another transaction keeps locked, holding no row while it waits.

use std::{collections::BTreeSet, slice};

use super::{
    Failure, Session, Step, Wait,
    blockers::{Lock, acquire},
    loading::load,
};
use crate::{
    Key,
    rules::{Row, Wanted},
};

/// A list of this many keys is searched to its end. For a longer one the search may stop early.
const EXACT_KEYS: usize = 64;
/// Once this many keys have outlasted a wait, the others that are locked get none.
const AWAITED_KEYS: usize = 8;

/// Some of the keys that stay locked, of which the first has outlasted `wait`. It halves the list
/// and tries each part without waiting.
///
/// A long run that is locked at both ends and in the middle is taken whole. That is what a lock on
/// the table looks like, or InnoDB's on the gap in front of a row.
pub(super) async fn find_locked(
    session: &mut dyn Session,
    keys: &[Key],
    wait: Wait,
) -> Step<Vec<Key>> {
    let (mut locked, mut parts) = (Vec::new(), vec![keys]);
    for _ in 0..2 * EXACT_KEYS {
        let Some(part @ [first, ..]) = parts.pop() else {
            break;
        };
        if keys.len() > 1 && !is_locked(session, part, Wait::Never).await? {
            continue;
        }
        let wait = match locked.len() {
            0 => wait,
            1..AWAITED_KEYS => Wait::Brief,
            _ => Wait::Never,
        };
        let (front, back) = part.split_at(part.len() / 2);
        let may_be_whole = part.len() == 1
            || (part.len() > EXACT_KEYS
                && is_locked(session, &back[back.len() - 1..], Wait::Never).await?
                && is_locked(session, &back[..1], Wait::Never).await?);
        if may_be_whole && is_locked(session, slice::from_ref(first), wait).await? {
            locked.extend_from_slice(part);
        } else if part.len() > 1 {
            parts.extend([back, front]);
        }
    }
    Ok(locked)
}

/// Starts a transaction that holds those of the sorted `keys` which nobody keeps locked, and returns
/// their rows. It takes the others out of `keys`, and puts them into `left_out`.
pub(super) async fn lock_free_keys(
    session: &mut dyn Session,
    keys: &mut Vec<Key>,
    left_out: &mut BTreeSet<Key>,
) -> Step<Vec<Row>> {
    let mut wait = Wait::Brief;
    loop {
        keys.retain(|key| !left_out.contains(key));
        session.begin(wait).await?;
        match load(session, &Wanted::Counters(keys.clone())).await {
            Err(Failure::Blocked(_)) if wait == Wait::Brief => session.rollback().await?,
            locked => return Ok(locked?.counters),
        }
        let found = find_locked(session, keys, Wait::Long).await?;
        // The locks come and go, and only a place in their queues gets past a busy row.
        wait = if found.is_empty() {
            Wait::Long
        } else {
            Wait::Brief
        };
        left_out.extend(found);
    }
}

async fn is_locked(session: &mut dyn Session, keys: &[Key], wait: Wait) -> Step<bool> {
    let locks = Vec::from_iter(keys.iter().cloned().map(Lock::Row));
    let is_locked = match acquire(session, &locks, wait).await {
        Ok(()) => false,
        Err(Failure::Blocked(_) | Failure::Conflict(_)) => true,
        Err(failure) => return Err(failure),
    };
    session.rollback().await.map(|()| is_locked)
}
