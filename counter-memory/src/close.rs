//! The last flush, and what becomes of counts that it cannot store.

use counter_core::{Error, ErrorKind, Result, Retirement, protocol::Clock, settle::Chunk};

use crate::{
    backing::TakenBack, journal::Journal, parts::Parts, records::Record, shared::Shared,
    waiting::unless,
};

/// Why a store is closing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// Its user has called `close`, which closes the backing store too.
    Asked,
    /// It was opened only to store what a dead process had left.
    Drained,
    /// Its last handle is gone, and nobody waits for it.
    Abandoned,
}

pub(crate) struct Closing<'a> {
    shared: &'a Shared,
    parts: &'a Parts,
}

impl<'a> Closing<'a> {
    pub(crate) fn new(parts: &'a Parts) -> Self {
        Self {
            shared: &parts.shared,
            parts,
        }
    }

    /// `finished` is what later calls answer, once there is nothing left to try. The call may be
    /// cancelled at any await and made again.
    #[tracing::instrument(skip_all)]
    pub(crate) async fn close(
        &self,
        ending: Ending,
        finished: &mut Option<Result<()>>,
    ) -> Result<()> {
        if let Some(result) = finished {
            return result.clone();
        }
        self.begin();
        self.shared.ledger.bar_sending(false);
        let flushed = self.flush_last(ending).await;
        let is_stopped = || self.shared.stopped.get().is_some();
        if flushed.is_err() {
            self.shared.ledger.bar_sending(true);
        }
        // What is in flight gets the chance to end with a known outcome.
        let is_quiet = || self.parts.direct.is_idle() && !self.shared.ledger.is_sending();
        let quiet = self.shared.until(|| is_quiet() || is_stopped());
        self.briefly(quiet).await;

        let Some(cause) = flushed.err().filter(|_| !self.shared.ledger.is_empty()) else {
            let closed = self.finish(ending).await;
            *finished = Some(closed.clone());
            return self.shared.tell_dropped().and(closed);
        };
        if let Some(journal) = &self.parts.journal {
            self.seal(journal).await;
            if !journal.file.is_gone() {
                let _ = self.shut_down(ending).await;
                let error = self.left_in(journal, cause);
                *finished = Some(Err(error.clone()));
                return Err(error);
            }
        }
        // A chunk in doubt is neither ours to hand back nor to forget, so it is sent on.
        let goes_on = self.shared.ledger.is_in_doubt() && !is_stopped();
        if !goes_on {
            let _ = self.shut_down(ending).await;
        }
        // No await may follow: a cancellation would drop the counts.
        let error = self.hand_back(cause);
        if goes_on {
            self.shared.ledger.bar_sending(false);
        } else {
            *finished = Some(Err(error.clone().with_unsent(Vec::new())));
        }
        Err(error)
    }

    /// Refuses every later call. It does not block.
    pub(crate) fn begin(&self) {
        self.shared.ledger.shut(Error::closed());
        if let Some(journal) = &self.parts.journal {
            journal.file.announce_leaving();
        }
    }

    /// An abandoned journal is given up at the first failure, and waits for no locked row, as a store
    /// that is being opened may be waiting to take it.
    async fn flush_last(&self, ending: Ending) -> Result<()> {
        let has_journal = || {
            self.parts
                .journal
                .as_ref()
                .is_some_and(|it| !it.file.is_gone())
        };
        if ending != Ending::Abandoned || !has_journal() {
            return self.parts.flusher.flush_all().await;
        }
        let failure = self
            .shared
            .until(|| self.shared.health.lock().failing_since.is_some());
        let flushed = unless(failure, self.parts.flusher.flush_unlocked()).await;
        flushed.unwrap_or_else(|| {
            Err(self
                .shared
                .health
                .lock()
                .last_error
                .clone()
                .unwrap_or_else(Error::closed))
        })
    }

    async fn briefly<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        self.shared.in_time(self.shared.clock.now(), future).await
    }

    /// Everything is stored, so a failure to tidy up loses nothing: recovery finds an empty ledger.
    async fn finish(&self, ending: Ending) -> Result<()> {
        self.parts.direct.forget_spent_tokens().await;
        self.look_for_a_restore().await;
        let writer = self.shared.ledger.writer();
        // The last flush gave the holds back, unless a failed close has left them to be charged.
        let retired = self
            .shared
            .backing
            .retire_writer(writer, Retirement::Close)
            .await;
        if let Err(error) = &retired {
            tracing::warn!(%error, %writer, "the writer stays registered");
        }
        self.shared.stop(Error::closed());
        // Whoever recovers the empty journal retires its writer, which barriers would take for dead.
        if let Some(journal) = self.parts.journal.as_ref().filter(|_| retired.is_ok())
            && let Some(Err(error)) = self.briefly(journal.file.remove()).await
        {
            tracing::warn!(%error, "the empty journal stays on disk");
        }
        self.shut_down(ending).await
    }

    /// One last heartbeat, as a restore since the one before would otherwise go untold.
    async fn look_for_a_restore(&self) {
        let ((writer, confirmed), backing) = (self.shared.ledger.position(), &self.shared.backing);
        if let Some(origin) = self.parts.origin.clone().filter(|_| confirmed > 0)
            && let Ok(beat) = Chunk::new(writer, 0, Vec::new(), Vec::new())
            && let Some(Ok(answer)) = self
                .briefly(backing.settle(&beat.with_origin(origin)))
                .await
            && let Some(taken_back) = TakenBack::between(writer, answer.mark(), confirmed)
        {
            self.shared.report_taken_back(taken_back);
        }
    }

    async fn shut_down(&self, ending: Ending) -> Result<()> {
        self.shared.stop(Error::closed());
        if let Some(journal) = &self.parts.journal {
            self.briefly(journal.file.release()).await;
        }
        match ending {
            Ending::Asked => self.shared.backing.store.close().await,
            Ending::Drained | Ending::Abandoned => Ok(()),
        }
    }

    /// Each acknowledged add is in the file already. This guards against a power loss, and proves to
    /// recovery that no spend is missing.
    async fn seal(&self, journal: &Journal) {
        self.shared.ledger.note_confirmed();
        self.shared
            .ledger
            .with_journal(|tail| tail.push(&Record::Sealed));
        self.briefly(journal.sync(&self.shared.ledger)).await;
    }

    fn left_in(&self, journal: &Journal, cause: Error) -> Error {
        let (keys, place) = (self.shared.ledger.pending_keys(), journal.file.place());
        let why = cause.message();
        let mut message = format!("{why}; the counts of {keys} keys stay in the journal {place}");
        if cause.kind() != ErrorKind::Fenced {
            message += ", and are stored when it is next opened";
        }
        Error::new(cause.kind(), message).with_source(cause)
    }

    fn hand_back(&self, cause: Error) -> Error {
        let leftovers = self.shared.ledger.take_leftovers();
        let mut kind = ErrorKind::NotApplied;
        let mut message = format!(
            "{}; {} deltas are not stored, and this error hands them back",
            cause.message(),
            leftovers.unsent.len()
        );
        if let Some(journal) = &self.parts.journal {
            message += &format!(", as the journal {} has been removed", journal.file.place());
        }
        if leftovers.holds > 0 {
            message += &format!(
                "; writer {} keeps its holds on {} counters, which cover its capped adds: retire it, and do not release them",
                self.shared.ledger.writer(),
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
