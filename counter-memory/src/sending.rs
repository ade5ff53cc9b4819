//! Takes each queued chunk to the backing store, and acts on the answer.

use counter_core::{
    Error, ErrorKind, Result,
    protocol::Clock,
    settle::{Disposition, Settlement},
};

use crate::{backing::dropped, ledger::Attempt, shared::Shared, waiting::Backoff};

impl Shared {
    /// Sends the chunks that are queued now, each until it is confirmed or set aside.
    pub(crate) async fn send_queued(&self) -> Result<()> {
        let mut left = self.ledger.queued_chunks();
        let (mut backoff, mut is_journaled) = (Backoff::default(), false);
        while left > 0 && self.ledger.queued_chunks() > 0 {
            match self.send_first(&mut is_journaled).await {
                Ok(Sent::Confirmed) => (left, backoff) = (left - 1, Backoff::default()),
                Ok(Sent::Declined) => (left, is_journaled) = (self.ledger.queued_chunks(), false),
                Ok(Sent::Barred) => self.until(|| !self.ledger.is_barred()).await,
                Ok(Sent::Usurped(error)) => return Err(error),
                Err(error) => {
                    self.report(&error);
                    backoff.pause(&self.clock).await;
                }
            }
        }
        Ok(())
    }

    async fn send_first(&self, is_journaled: &mut bool) -> Result<Sent> {
        // If the store had a chunk that the journal lost, recovery would send its adds again.
        if let Some(journal) = self.journal.as_ref().filter(|_| !*is_journaled) {
            journal.sync(&self.ledger).await?;
            *is_journaled = true;
        }
        let Some(attempt) = self
            .ledger
            .begin_attempt(self.clock.now(), self.patience())?
        else {
            return Ok(Sent::Barred);
        };
        let settlement = self.backing.settle(&attempt.chunk).await;
        let settlement = settlement.inspect_err(|error| {
            let may_apply = error.kind() == ErrorKind::OutcomeUnknown;
            self.ledger.fail_attempt(attempt.is_resend || may_apply);
        })?;

        let (writer, number) = (attempt.chunk.writer(), attempt.chunk.number());
        if settlement.disposition() == Disposition::Declined {
            return self
                .set_aside(&attempt, &settlement)
                .map(|()| Sent::Declined);
        }
        if settlement.mark() < number {
            self.ledger.fail_attempt(false);
            (self.ledger).end_holds(settlement.disposition() == Disposition::Charged);
            self.ledger.change_writer(self.backing.open_writer().await?);
            *is_journaled = false;
            let mark = settlement.mark();
            let why = if mark + 1 == number {
                "was retired"
            } else {
                "is ahead of the store, which has lost flushes that it had confirmed"
            };
            let message = format!("writer {writer} {why}; this process goes on under a new id");
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        if self.is_usurped(&attempt, &settlement) {
            self.ledger.fail_attempt(attempt.is_resend);
            let message = format!(
                "another process is flushing as writer {writer}, from a copy of the journal or \
                 after a restore of the database; this one has stopped, so as not to count twice"
            );
            return Ok(Sent::Usurped(Error::new(ErrorKind::Fenced, message)));
        }
        self.report_dropped(&dropped(&attempt.chunk, &settlement));
        self.ledger.confirm(&attempt, &settlement);
        self.health.lock().last_flush = Some(self.clock.now());
        self.note_answer();
        self.ledger.progress.notify_waiters();
        Ok(Sent::Confirmed)
    }

    /// Whether the store holds a chunk under this number that cannot be ours.
    fn is_usurped(&self, attempt: &Attempt, settlement: &Settlement) -> bool {
        let was_there = settlement.disposition() != Disposition::Applied;
        settlement.mark() > attempt.chunk.number()
            || (was_there && !attempt.is_resend && self.journal.is_some())
    }
}

enum Sent {
    Confirmed,
    Declined,
    Barred,
    Usurped(Error),
}
