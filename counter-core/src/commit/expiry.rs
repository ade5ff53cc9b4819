//! Maintenance's part in ending the reservations that are past their deadline.

use std::collections::BTreeSet;

use super::{Failure, Session, Step, doubt::commit_on, loading::load, locked::lock_free_keys};
use crate::{
    Key,
    rules::{Wanted, workspace::Workspace},
};

/// The most reservations that one round expires.
pub(super) const ROUND_RESERVATIONS: usize = 2_000;

/// Expires some of those on these sorted keys, and tells how many. It skips keys that stay locked.
pub(super) async fn expire(session: &mut dyn Session, keys: &[Key]) -> Step<usize> {
    let mut keys = keys.to_vec();
    let rows = lock_free_keys(session, &mut keys, &mut BTreeSet::new()).await?;
    let due = load(session, &Wanted::Due(keys.clone(), ROUND_RESERVATIONS)).await?;
    let mut workspace = Workspace::of_rows(keys, rows);
    let expired = workspace
        .expire(due.reservations)
        .map_err(Failure::Rejected)?;
    session.store(&workspace.into_effects()).await?;
    commit_on(session).await.map(|()| expired)
}
