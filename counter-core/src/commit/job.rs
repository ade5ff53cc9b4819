//! One caller's batch on its way through the committer.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{doubt::Doubt, refusing::Refusing};
use crate::{Batch, Error, Outcome, Result};

pub(super) struct Job {
    pub(super) batch: Batch,
    pub(super) doubt: Arc<Doubt>,
    reply: oneshot::Sender<Result<Outcome>>,
    /// Attempts that have failed, for any reason.
    pub(super) setbacks: u32,
    /// Attempts that lost their connection, or got none.
    pub(super) disconnections: u32,
    /// Attempts that were blocked by a lock that had gone when we looked for it.
    pub(super) near_misses: u32,
}

impl Job {
    pub(super) fn new(batch: Batch, reply: oneshot::Sender<Result<Outcome>>) -> Self {
        Self {
            batch,
            doubt: Arc::default(),
            reply,
            setbacks: 0,
            disconnections: 0,
            near_misses: 0,
        }
    }

    /// Whether somebody still waits for the outcome.
    pub(super) fn is_wanted(&self) -> bool {
        !self.reply.is_closed()
    }

    /// Gives the answer that the rules have decided.
    pub(super) fn conclude(self, answer: Result<Outcome>, refusing: &Refusing) {
        if let Ok(outcome) = &answer {
            refusing.learn(&self.batch, outcome);
        }
        // Unlike a refusal under a token, this does not keep a lost attempt from applying later.
        let is_open = |error: &Error| self.disconnections > 0 && error.first_use().is_none();
        let answer = answer.map_err(|error| match is_open(&error) {
            true => self.doubt.explain(error),
            false => error,
        });
        self.answer(answer);
    }

    fn answer(self, result: Result<Outcome>) {
        // A caller that has gone needs no answer.
        let _ = self.reply.send(result);
    }

    /// Gives up on the batch.
    pub(super) fn fail(self, error: &Error) {
        let error = self.doubt.explain(error.clone());
        self.answer(Err(error));
    }
}

pub(super) fn batches(jobs: &[Job]) -> Vec<&Batch> {
    jobs.iter().map(|job| &job.batch).collect()
}

pub(super) fn doubts(jobs: &[Job]) -> impl Iterator<Item = &Doubt> + Clone + Send {
    jobs.iter().map(|job| &*job.doubt)
}
