//! Loads what the rules ask for.

use super::{Failure, Session, Step};
use crate::{
    Batch, Error,
    rules::{Loaded, Wanted, workspace::Workspace},
};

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
