//! Takes each queued chunk to the backing store, and acts on the answer.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Error, ErrorKind, Result,
    protocol::{Backoff, Clock, timeout},
    settle::{Disposition, Settlement, WriterId},
};

use crate::{
    backing::{TakenBack, dropped},
    journal::Journal,
    ledger::Attempt,
    locks::Locks,
    shared::{Shared, listed},
};

pub(crate) struct Sender {
    pub(crate) shared: Arc<Shared>,
    pub(crate) journal: Option<Arc<Journal>>,
    pub(crate) locks: Locks,
    /// When the store was opened, by its backing store's clock.
    pub(crate) opened: Duration,
    /// The last chunk that a journal has brought back for a partitioned store, or 0. A failover can take
    /// the claims of such chunks back, while other partitions keep their parts.
    pub(crate) recovered: u64,
}

impl Sender {
    /// Sends the chunks that are queued now, each until it is confirmed or set aside.
    pub(crate) async fn send_queued(&self) -> Result<()> {
        let mut left = self.shared.ledger.queued_chunks();
        let (mut backoff, mut is_journaled) = (Backoff::default(), false);
        while left > 0 && self.shared.ledger.queued_chunks() > 0 {
            match self.send_first(&mut is_journaled).await {
                Ok(Sent::Confirmed) => (left, backoff) = (left - 1, Backoff::default()),
                Ok(Sent::Requeued) => {
                    (left, is_journaled) = (self.shared.ledger.queued_chunks(), false)
                }
                Ok(Sent::Barred) => self.shared.until(|| !self.shared.ledger.is_barred()).await,
                Ok(Sent::Usurped(error)) => return Err(error),
                Err(error) => {
                    self.shared.report(&error);
                    self.pause(&mut backoff, is_journaled).await;
                }
            }
        }
        Ok(())
    }

    /// A journal in trouble pauses between its own tries. If we wait for it, our pause must not come on top.
    async fn pause(&self, backoff: &mut Backoff, is_journaled: bool) {
        let (clock, ledger) = (&self.shared.clock, &self.shared.ledger);
        let is_sound = || ledger.with_journal(|tail| tail.is_in_trouble()) != Some(true);
        if is_journaled || is_sound() {
            backoff.pause(clock).await;
        } else {
            timeout(clock, backoff.take(), self.shared.until(is_sound)).await;
        }
    }

    async fn send_first(&self, is_journaled: &mut bool) -> Result<Sent> {
        // If the store had a chunk that the journal lost, recovery would send its adds again.
        if let Some(journal) = self.journal.as_ref().filter(|_| !*is_journaled) {
            journal.sync(&self.shared.ledger).await?;
            *is_journaled = true;
        }
        let Some(attempt) = self
            .shared
            .ledger
            .begin_attempt(self.shared.clock.now(), self.locks.patience())?
        else {
            return Ok(Sent::Barred);
        };
        let settlement = self.shared.backing.settle(&attempt.chunk).await;
        let settlement = settlement.inspect_err(|error| {
            let may_apply = error.kind() == ErrorKind::OutcomeUnknown;
            self.shared
                .ledger
                .fail_attempt(attempt.is_resend || may_apply);
        })?;

        let (writer, number) = (attempt.chunk.writer(), attempt.chunk.number());
        if settlement.disposition() == Disposition::Declined {
            return self
                .locks
                .set_aside(&attempt, &settlement)
                .map(|()| Sent::Requeued);
        }
        if settlement.mark() < number {
            *is_journaled = false;
            return self.move_on(&attempt, &settlement).await;
        }
        if self.is_usurped(&attempt, &settlement) {
            self.shared.ledger.fail_attempt(attempt.is_resend);
            return Ok(usurped(writer));
        }
        let behind = settlement.mark_behind();
        if let Some(lost) = behind.and_then(|it| TakenBack::between(writer, it.0, it.1)) {
            self.shared.report_taken_back(lost);
        }
        self.shared
            .report_dropped(&dropped(&attempt.chunk, &settlement));
        self.shared.ledger.confirm(&attempt, &settlement);
        self.shared.health.lock().last_flush = Some(self.shared.clock.now());
        self.shared.note_answer();
        self.shared.ledger.progress.notify_waiters();
        Ok(Sent::Confirmed)
    }

    /// Gives the queued chunks to a new writer, as this one is retired, unknown, or ahead of a store
    /// that was restored.
    async fn move_on(&self, attempt: &Attempt, answer: &Settlement) -> Result<Sent> {
        let writer = attempt.chunk.writer();
        let taken_back = TakenBack::between(writer, answer.mark(), attempt.chunk.number() - 1);
        self.shared.ledger.fail_attempt(false);
        // A charge from before a restore covers nothing that has been spent since.
        (self.shared.ledger)
            .end_holds(answer.disposition() == Disposition::Charged && taken_back.is_none());
        let keys = self.shared.ledger.unconfirmed_keys();
        let overwritten = self
            .shared
            .backing
            .standing(writer, &keys, self.opened)
            .await?
            .overwritten;
        let Some(next) = self.shared.backing.succeed(writer, answer).await? else {
            return Ok(usurped(writer));
        };
        self.shared.ledger.change_writer(next);
        if let Some(taken_back) = taken_back {
            self.shared.report_taken_back(taken_back);
        }
        // Nothing tells the adds from before such a change from those after it, so all are stored.
        if !overwritten.is_empty() {
            self.shared.report_loss(Error::new(ErrorKind::Fenced, format!(
                "while writer {writer} was retired or unknown, {} may have been set, removed or recounted; \
                 this process's earlier adds now land on top, so check those counters or recount again",
                listed(&overwritten, overwritten.len())
            )));
        } else if taken_back.is_none() {
            let message = format!(
                "writer {writer} was retired, or is unknown to the store; this process goes on under a new id"
            );
            return Err(Error::new(ErrorKind::Fenced, message));
        }
        Ok(Sent::Requeued)
    }

    /// Whether the store holds a chunk under this number that cannot be ours.
    fn is_usurped(&self, attempt: &Attempt, settlement: &Settlement) -> bool {
        let was_there = settlement.disposition() != Disposition::Applied;
        let is_first_sending = !attempt.is_resend && attempt.chunk.number() > self.recovered;
        settlement.mark() > attempt.chunk.number().max(self.recovered)
            || (settlement.tag())
                .filter(|_| settlement.mark() == attempt.chunk.number())
                .is_some_and(|tag| Some(tag) != attempt.chunk.tag())
            || (was_there && is_first_sending && self.journal.is_some())
    }
}

fn usurped(writer: WriterId) -> Sent {
    let message = format!(
        "another process is flushing as writer {writer}, from a copy of the journal or \
         after a restore of the database; this one has stopped, so as not to count twice"
    );
    Sent::Usurped(Error::new(ErrorKind::Fenced, message))
}

enum Sent {
    Confirmed,
    /// The queue has changed, and goes to the journal before it is sent.
    Requeued,
    Barred,
    Usurped(Error),
}
