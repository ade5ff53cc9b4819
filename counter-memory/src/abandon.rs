//! A store that ends without `close`.

use counter_core::{Error, ErrorKind};

use crate::{
    close::{Closing, Ending},
    parts::Parts,
};

/// A report of lost counts names at most this many.
const NAMED: usize = 20;

/// What dropping the last handle starts.
pub(crate) async fn close_abandoned(parts: &Parts) {
    let shared = &parts.shared;
    let closed = Closing::new(parts)
        .close(Ending::Abandoned, &mut None)
        .await;
    shared.stop(Error::closed());
    let Err(error) = closed else { return };
    let (unsent, in_doubt) = (error.unsent(), error.in_doubt());
    if unsent.is_empty() && in_doubt.is_empty() {
        return tracing::warn!(%error, "the store was dropped without close");
    }
    let named = unsent.iter().chain(in_doubt).take(NAMED);
    let named = Vec::from_iter(named.map(|(key, delta)| format!("{key} {delta:+}"))).join(", ");
    shared.report_loss(Error::new(error.kind(), format!(
        "a write-behind store without a journal was dropped, and could not flush: {} deltas are \
         lost, and {} more may be, among them {named}",
        unsent.len(),
        in_doubt.len()
    )));
}

/// Tells, once, of the counts that a store which can no longer flush still has.
pub(crate) fn report_leftovers(parts: &Parts) {
    let shared = &parts.shared;
    let keys = shared.ledger.pending_keys();
    if shared.ledger.is_empty()
        || std::mem::replace(&mut shared.health.lock().has_told_of_leftovers, true)
    {
        return;
    }
    match parts.journal.as_ref().filter(|it| !it.file.is_gone()) {
        Some(journal) => {
            let journal = journal.file.place();
            tracing::warn!(
                keys,
                journal,
                "stopped without close; the counts stay in the journal"
            );
        }
        None => shared.report_loss(Error::new(
            ErrorKind::Closed,
            format!(
                "a write-behind store has stopped without close, and has no journal: the unflushed \
                 counts of {keys} keys are lost, and {} units stay held by writer {}",
                shared.ledger.held_units(),
                shared.ledger.writer()
            ),
        )),
    }
}
