//! Loads what the rules ask for.

use super::{Failure, Session, Step};
use crate::{
    Batch, Error, Key,
    rules::{Loaded, Wanted, workspace::Workspace},
};

/// How many reservations a write expires at first, to make room under a cap.
const FIRST_EXPIRIES: usize = 256;

/// Asks the database only if anything is wanted.
pub(super) async fn load(session: &mut dyn Session, wanted: &Wanted) -> Step<Loaded> {
    if wanted.is_nothing() {
        return Ok(Loaded::default());
    }
    let loaded = session.load(wanted).await?;
    match wanted {
        Wanted::Counters(keys) if keys.len() != loaded.counters.len() => Err(Failure::Rejected(
            Error::invalid("the backend did not load one row for each counter"),
        )),
        _ => Ok(loaded),
    }
}

/// Locks and loads all that the batches touch.
pub(super) async fn workspace(session: &mut dyn Session, batches: &[&Batch]) -> Step<Workspace> {
    let mut workspace = Workspace::default();
    for next in Workspace::LOADS {
        let wanted = next(&workspace, batches);
        let loaded = load(session, &wanted).await?;
        workspace.take(wanted, loaded);
    }
    expire_due(session, &mut workspace, |it| it.crowded(batches)).await?;
    for (writer, keys) in workspace.draws(batches) {
        let holds = load(session, &Wanted::Holds(writer, Vec::from_iter(keys)))
            .await?
            .holds;
        if !holds.is_empty() {
            let readings = session.read(&Vec::from_iter(holds.keys().cloned())).await?;
            for ((key, hold), reading) in holds.into_iter().zip(readings) {
                workspace.take_hold(writer, key, hold, reading);
            }
        }
    }
    Ok(workspace)
}

/// Expires ever more of the reservations that are past their deadline on the `crowded` keys, until
/// there are no such keys or no such reservations. So no cap stays blocked for want of maintenance.
pub(super) async fn expire_due(
    session: &mut dyn Session,
    workspace: &mut Workspace,
    crowded: impl Fn(&Workspace) -> Vec<Key>,
) -> Step<()> {
    let mut limit = FIRST_EXPIRIES;
    loop {
        // Nothing is stored in between, so each load gives the earlier rows again.
        let due = load(session, &Wanted::Due(crowded(workspace), limit))
            .await?
            .reservations;
        let is_all = due.len() < limit;
        workspace.expire(due).map_err(Failure::Rejected)?;
        if is_all {
            return Ok(());
        }
        limit = limit.saturating_mul(4);
    }
}
