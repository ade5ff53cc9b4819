//! The last flush, and what becomes of counts that it cannot store.

use counter_core::{Error, ErrorKind, Result, Retirement, protocol::Clock};

use crate::{journal::Journal, shared::Shared};

impl Shared {
    /// `finished` is what later calls answer, once there is nothing left to try. The call may be
    /// cancelled at any await and made again.
    #[tracing::instrument(skip_all)]
    pub(crate) async fn close(&self, finished: &mut Option<Result<()>>) -> Result<()> {
        if let Some(result) = finished {
            return result.clone();
        }
        self.ledger.shut(Error::closed());
        self.ledger.bar_sending(false);
        let flushed = self.flush_all().await;
        let is_stopped = || self.stopped.get().is_some();
        if flushed.is_err() {
            self.ledger.bar_sending(true);
        }
        // What is in flight gets the chance to end with a known outcome.
        let is_quiet = || self.direct.is_idle() && !self.ledger.is_sending();
        let quiet = self.until(|| is_quiet() || is_stopped());
        self.briefly(quiet).await;

        let Some(cause) = flushed.err().filter(|_| !self.ledger.is_empty()) else {
            let closed = self.finish().await;
            *finished = Some(closed.clone());
            return self.tell_dropped().and(closed);
        };
        if let Some(journal) = &self.journal {
            let error = self.leave_in(journal, cause).await;
            *finished = Some(Err(error.clone()));
            return Err(error);
        }
        // A chunk in doubt is neither ours to hand back nor to forget, so it is sent on.
        let goes_on = self.ledger.is_in_doubt() && !is_stopped();
        if !goes_on {
            let _ = self.shut_down().await;
        }
        // No await may follow: a cancellation would drop the counts.
        let error = self.hand_back(cause);
        if goes_on {
            self.ledger.bar_sending(false);
        } else {
            *finished = Some(Err(error.clone().with_unsent(Vec::new())));
        }
        Err(error)
    }

    async fn briefly<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.in_time(self.clock.now(), future).await
    }

    /// Everything is stored, so a failure to tidy up loses nothing: recovery finds an empty ledger.
    async fn finish(&self) -> Result<()> {
        self.forget_spent_tokens().await;
        let writer = self.ledger.writer();
        // The last flush gave the holds back, unless a failed close has left them to be charged.
        if let Err(error) = self.backing.retire_writer(writer, Retirement::Charge).await {
            tracing::warn!(%error, %writer, "the writer stays registered");
        }
        self.stop(Error::closed());
        if let Some(journal) = &self.journal
            && let Some(Err(error)) = self.briefly(journal.file.remove()).await
        {
            tracing::warn!(%error, "the empty journal stays on disk");
        }
        self.shut_down().await
    }

    async fn shut_down(&self) -> Result<()> {
        self.stop(Error::closed());
        if let Some(journal) = &self.journal {
            self.briefly(journal.file.release()).await;
        }
        self.backing.store.close().await
    }

    async fn leave_in(&self, journal: &Journal, cause: Error) -> Error {
        self.ledger.note_confirmed();
        // Each acknowledged add is in the file already; this only guards against a power loss.
        self.briefly(journal.sync(&self.ledger)).await;
        let _ = self.shut_down().await;
        let (keys, place) = (self.ledger.pending_keys(), journal.file.place());
        let why = cause.message();
        let mut message = format!("{why}; the counts of {keys} keys stay in the journal {place}");
        if cause.kind() != ErrorKind::Fenced {
            message += ", and are stored when it is next opened";
        }
        Error::new(cause.kind(), message).with_source(cause)
    }

    fn hand_back(&self, cause: Error) -> Error {
        let leftovers = self.ledger.take_leftovers();
        let mut kind = ErrorKind::NotApplied;
        let mut message = format!(
            "{}; {} deltas are not stored, and this error hands them back",
            cause.message(),
            leftovers.unsent.len()
        );
        if leftovers.holds > 0 {
            message += &format!(
                "; writer {} keeps its holds on {} counters, which cover its capped adds: retire it, and do not release them",
                self.ledger.writer(),
                leftovers.holds
            );
        }
        if !leftovers.in_doubt.is_empty() {
            kind = ErrorKind::OutcomeUnknown;
            message += &format!(
                "; {} more were sent and may be stored: close again to settle them",
                leftovers.in_doubt.len()
            );
        }
        let error = Error::new(kind, message).with_source(cause);
        error
            .with_unsent(leftovers.unsent)
            .with_in_doubt(leftovers.in_doubt)
    }
}
