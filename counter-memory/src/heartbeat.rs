//! Tells the backing store where this writer runs and that it is alive, and meets its barriers.

use std::sync::Arc;

use counter_core::{
    Origin, Result,
    protocol::Clock,
    settle::{Chunk, Disposition, WriterId},
};
use futures_util::future::join4;
use tokio::sync::mpsc;

use crate::{WriteBehindConfig, journal::Folder, parts::Parts, shared::Shared};

/// The origin of this process.
pub(crate) fn origin(config: &WriteBehindConfig, folder: Option<&Folder>) -> Origin {
    let host = whoami::hostname().unwrap_or_else(|_| "unknown".into());
    let journal = folder.map(|folder| folder.path.display().to_string());
    Origin::new(host, std::process::id(), journal, config.heartbeat_interval)
}

pub(crate) struct Heartbeat {
    shared: Arc<Shared>,
    parts: Arc<Parts>,
    origin: Origin,
}

impl Heartbeat {
    pub(crate) fn new(parts: Arc<Parts>, origin: Origin) -> Self {
        Self {
            shared: Arc::clone(&parts.shared),
            parts,
            origin,
        }
    }

    /// Returns a barrier's request to flush, if one is waiting. A failure loses no count, and the next
    /// flush reports its cause.
    pub(crate) async fn beat(&self) -> Option<(WriterId, u64)> {
        let (writer, confirmed) = self.shared.ledger.position();
        let chunk = Chunk::new(writer, 0, Vec::new(), Vec::new())
            .ok()?
            .with_origin(self.origin.clone());
        let settled = self
            .shared
            .in_time(self.shared.clock.now(), self.shared.backing.settle(&chunk))
            .await?;
        let settled = settled.inspect_err(|error| tracing::debug!(%error, "a heartbeat failed"));
        let settled = settled.ok()?;
        let is_known = settled.disposition() == Disposition::Skipped && settled.mark() >= confirmed;
        if !is_known && self.shared.ledger.check_open().is_ok() {
            self.parts.flusher.rejoin(writer);
        }
        Some((writer, settled.flush_request()?))
    }

    /// Neither a long flush nor the clearing of tokens may hold a heartbeat up.
    pub(crate) async fn run(&self) {
        let (requests, mut waiting) = mpsc::channel(1);
        let beat = async {
            loop {
                self.shared.clock.sleep(self.origin.heartbeat()).await;
                self.shared.ledger.note_confirmed();
                // A request that finds no room comes again with the next beat.
                if let Some(request) = self.beat().await {
                    let _ = requests.try_send(request);
                }
            }
        };
        let meet_requests = async {
            while let Some((writer, request)) = waiting.recv().await {
                if let Err(error) = self.meet(writer, request).await {
                    tracing::debug!(%error, "a barrier is still waiting for this writer");
                }
            }
        };
        let forget_tokens = async {
            loop {
                self.shared.clock.sleep(self.origin.heartbeat()).await;
                self.parts.direct.forget_spent_tokens().await;
            }
        };
        // A flush syncs only once for each chunk, however long that chunk waits for the store.
        let sync_journal = async {
            while let Some(journal) = &self.parts.journal {
                self.shared
                    .clock
                    .sleep(self.shared.config.flush_interval)
                    .await;
                if let Err(error) = journal.sync(&self.shared.ledger).await {
                    tracing::debug!(%error, "the journal is not synced");
                }
            }
        };
        join4(beat, meet_requests, forget_tokens, sync_journal).await;
    }

    /// The flush begins after the request was made, so it covers all that was acknowledged before.
    async fn meet(&self, writer: WriterId, request: u64) -> Result<()> {
        self.parts.flusher.flush_all().await?;
        let done = Chunk::new(writer, 0, Vec::new(), Vec::new())?.with_flush_done(request);
        self.shared.backing.settle(&done).await.map(drop)
    }
}
