//! Writes the journal in groups: the adds that arrive during one write share the next.

use std::{pin::pin, sync::Arc, time::Duration};

use counter_core::{
    Error, ErrorKind, Result,
    protocol::{AnyClock, Backoff, Clock, timeout},
};
use tokio::sync::Notify;

use super::refusal::failure;
use crate::{
    JournalMode,
    ledger::Ledger,
    ports::JournalFile,
    records::{Commit, Job, Tail},
    rounds::freeze_all,
    shared::Shared,
    waiting::unless,
};

pub(crate) struct Journal {
    pub(crate) file: Arc<dyn JournalFile>,
    pub(crate) mode: JournalMode,
    pub(crate) cut_bytes: u64,
    pub(super) wake: Arc<Notify>,
    pub(super) clock: AnyClock,
    pub(super) deadline: Duration,
}

impl Journal {
    pub(crate) async fn run(&self, shared: &Shared) {
        let mut backoff = Backoff::default();
        loop {
            if shared.ledger.with_journal(|tail| tail.has_failed()) == Some(true) {
                // A full disk may take only one rewrite, so that one prepares the whole flush.
                freeze_all(shared).await;
            }
            let Some(job) = shared.ledger.next_journal_job() else {
                self.rest(&shared.ledger, &mut backoff).await;
                continue;
            };
            let mut write = pin!(self.write(&shared.ledger, job));
            // The write is not abandoned, as it could land after a later one.
            let written = match timeout(&self.clock, self.deadline, &mut write).await {
                Some(written) => written,
                None => {
                    let late = self.late();
                    shared.ledger.with_journal(|tail| tail.stall(&late));
                    shared.report(&late);
                    write.await
                }
            };
            match written {
                Ok(()) => {
                    backoff = Backoff::default();
                    // Those just answered often add again at once; let them into the next group.
                    self.clock.yield_now().await;
                }
                Err(error) => {
                    shared.report(&error);
                    backoff.pause(&self.clock).await;
                }
            }
        }
    }

    /// Waits for work, and after a failure asks for room until there is some.
    async fn rest(&self, ledger: &Ledger, backoff: &mut Backoff) {
        if ledger.with_journal(|tail| tail.is_cramped()) != Some(true) {
            return self.wake.notified().await;
        }
        if self.file.make_room().await.is_ok() {
            ledger.with_journal(|tail| tail.note_room());
            tracing::info!(journal = self.file.place(), "the journal takes adds again");
            return;
        }
        // Dropping what has been flushed meanwhile may make the room.
        ledger.note_confirmed();
        unless(self.wake.notified(), backoff.pause(&self.clock)).await;
    }

    pub(super) async fn write(&self, ledger: &Ledger, job: Job) -> Result<()> {
        let appends_adds = job.has_adds && job.offset.is_some();
        let mut commits = Vec::from_iter(self.put(ledger, job).await?);
        let mut written = Ok(());
        // A file without a name dies with the process, so these adds wait for a new one.
        if appends_adds && self.file.is_gone() {
            tracing::warn!(journal = self.file.place(), "the journal has been removed");
            ledger.with_journal(|tail| {
                tail.strand(commits.first().cloned());
                tail.demand_rewrite();
            });
            if let Some(job) = ledger.next_journal_job() {
                written = self
                    .put(ledger, job)
                    .await
                    .map(|commit| commits.extend(commit));
            }
            ledger.with_journal(|tail| tail.strand(None));
        }
        for commit in commits {
            // One that has stalled keeps its first answer.
            let _ = commit.set(written.clone());
        }
        written
    }

    /// Returns the commit that the job completes.
    async fn put(&self, ledger: &Ledger, job: Job) -> Result<Option<Commit>> {
        let offset = job.offset;
        let bytes = job.into_bytes();
        let length = bytes.len() as u64;
        let written = match offset {
            Some(_) => self.file.append(bytes, self.mode == JournalMode::Synced),
            None => self.file.replace(bytes),
        };
        written
            .await
            .map_err(|cause| self.fail(ledger, "write", cause))?;
        let noted =
            ledger.with_journal(|tail| (tail.is_in_trouble(), tail.written(offset, length)));
        let (was_in_trouble, commit) = noted.unwrap_or_default();
        if was_in_trouble {
            ledger.progress.notify_waiters();
        }
        Ok(commit)
    }

    /// Returns once every record so far would survive a power loss. Adds go on meanwhile.
    pub(crate) async fn sync(&self, ledger: &Ledger) -> Result<()> {
        let outstanding = ledger.with_journal(|tail| tail.outstanding());
        if let Some(commit) = outstanding.transpose()?.flatten() {
            commit.wait().await.clone()?;
        }
        if let Some(extent) = ledger.with_journal(|tail| tail.unsynced()).flatten() {
            let synced = self.file.sync().await;
            synced.map_err(|cause| self.fail(ledger, "sync", cause))?;
            ledger.with_journal(|tail: &mut Tail| tail.mark_synced(extent));
        }
        Ok(())
    }

    fn fail(&self, ledger: &Ledger, doing: &str, cause: std::io::Error) -> Error {
        let error = failure(&self.file.place(), doing, cause);
        ledger.with_journal(|tail| tail.fail(&error));
        error
    }

    pub(super) fn late(&self) -> Error {
        let (place, deadline) = (self.file.place(), self.deadline);
        let message = format!(
            "the journal {place} took over {deadline:?} to write; check its disk, and that the \
             runtime which opened the store is running"
        );
        Error::new(ErrorKind::NotApplied, message)
    }
}
