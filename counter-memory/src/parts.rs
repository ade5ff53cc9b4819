//! The parts of an open store. Each uses only those that come before it.

use std::sync::Arc;

use counter_core::{ErrorKind, Origin, Result};
use tokio::sync::SetOnce;

use crate::{
    direct::Direct, flusher::Flusher, journal::Journal, loads::Loads, records::Commit,
    shared::Shared,
};

pub(crate) struct Parts {
    pub(crate) shared: Arc<Shared>,
    pub(crate) loads: Loads,
    pub(crate) journal: Option<Arc<Journal>>,
    pub(crate) flusher: Arc<Flusher>,
    pub(crate) direct: Direct,
    /// What heartbeats say, if there are any.
    pub(crate) origin: Option<Origin>,
    /// Set when the last handle is dropped without a `close`.
    pub(crate) abandoned: SetOnce<()>,
}

impl Parts {
    /// Waits for an add's record to reach the journal. If it does not, the add is in memory all the
    /// same, and is stored if the journal recovers. The lane's timer ends the wait, or else the watchdog.
    pub(crate) async fn acknowledge(&self, commit: Option<Commit>) -> Result<()> {
        let Some(commit) = commit else {
            return Ok(());
        };
        let written = commit.wait().await.clone();
        written.map_err(|error| error.with_kind(ErrorKind::OutcomeUnknown))
    }
}
