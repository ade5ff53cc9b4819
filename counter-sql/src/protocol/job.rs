//! One caller's batch on its way through the committer.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::SeqCst},
};

use counter_core::{Batch, Error, ErrorKind, Outcome, Result};
use tokio::sync::oneshot;

const WAITING: u8 = 0;
const CLAIMED: u8 = 1;
const WITHDRAWN: u8 = 2;

pub(super) struct Job {
    pub(super) batch: Batch,
    state: Arc<AtomicU8>,
    reply: oneshot::Sender<Result<Outcome>>,
    /// Attempts that have failed, for any reason.
    pub(super) setbacks: u32,
    /// Attempts that lost their connection, or got none.
    pub(super) disconnections: u32,
    /// Attempts that were blocked by a lock that had gone when we looked for it.
    pub(super) near_misses: u32,
    /// An attempt may have committed, so only the token can now tell the outcome.
    pub(super) in_doubt: bool,
}

/// The caller's side of a job. It lets a caller whose deadline has passed know for certain that
/// the batch will not be applied.
pub(super) struct Ticket(Arc<AtomicU8>);

impl Ticket {
    /// Whether the batch was withdrawn in time.
    pub(super) fn withdraw(&self) -> bool {
        let swap = self.0.compare_exchange(WAITING, WITHDRAWN, SeqCst, SeqCst);
        swap.is_ok()
    }
}

impl Job {
    pub(super) fn new(batch: Batch, reply: oneshot::Sender<Result<Outcome>>) -> (Self, Ticket) {
        let state = Arc::new(AtomicU8::new(WAITING));
        let ticket = Ticket(state.clone());
        let job = Self {
            batch,
            state,
            reply,
            setbacks: 0,
            disconnections: 0,
            near_misses: 0,
            in_doubt: false,
        };
        (job, ticket)
    }

    /// Whether somebody still waits for the outcome.
    pub(super) fn is_wanted(&self) -> bool {
        !self.reply.is_closed()
    }

    /// Takes away the caller's right to withdraw. The batch may be written only if this is true.
    pub(super) fn claim(&self) -> bool {
        let swap = self
            .state
            .compare_exchange(WAITING, CLAIMED, SeqCst, SeqCst);
        swap != Err(WITHDRAWN)
    }

    /// Gives that right back, unless the batch may have been written.
    pub(super) fn unclaim(&self) {
        if !self.in_doubt {
            let _ = self
                .state
                .compare_exchange(CLAIMED, WAITING, SeqCst, SeqCst);
        }
    }

    pub(super) fn answer(self, result: Result<Outcome>) {
        // A caller that has gone needs no answer.
        let _ = self.reply.send(result);
    }

    /// Gives up on the batch.
    pub(super) fn fail(self, error: &Error) {
        let error = match self.in_doubt {
            true => error.clone().with_kind(ErrorKind::OutcomeUnknown),
            false => error.clone(),
        };
        self.answer(Err(error));
    }
}

pub(super) fn batches(jobs: &[Job]) -> Vec<&Batch> {
    jobs.iter().map(|job| &job.batch).collect()
}
