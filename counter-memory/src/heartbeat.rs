//! Tells the backing store where this writer runs, and that it is alive.

use counter_core::{Origin, Result, protocol::Clock, settle::Chunk};

use crate::{WriteBehindConfig, shared::Shared};

/// The origin of this process.
pub(crate) fn origin(config: &WriteBehindConfig) -> Origin {
    let host = whoami::hostname().unwrap_or_else(|_| "unknown".into());
    let journal = config.journal.as_ref().map(|folder| {
        let whole = std::path::absolute(folder);
        whole.as_ref().unwrap_or(folder).display().to_string()
    });
    Origin::new(host, std::process::id(), journal, config.heartbeat_interval)
}

impl Shared {
    /// A chunk that never applies.
    pub(crate) fn enquiry(&self) -> Result<Chunk> {
        Chunk::new(self.ledger.writer(), 0, Vec::new(), Vec::new())
    }

    /// A failure loses no count, and the next flush reports its cause.
    pub(crate) async fn beat(&self, origin: &Origin) {
        let beat = async {
            let chunk = self.enquiry()?.with_origin(origin.clone());
            self.backing.settle(&chunk).await
        };
        if let Some(Err(error)) = self.in_time(self.clock.now(), beat).await {
            tracing::debug!(%error, "a heartbeat failed");
        }
    }

    pub(crate) async fn run_heartbeats(&self, origin: Origin) {
        loop {
            self.clock.sleep(origin.heartbeat()).await;
            self.ledger.note_confirmed();
            self.beat(&origin).await;
        }
    }
}
