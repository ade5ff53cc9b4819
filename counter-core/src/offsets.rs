//! Applies a stretch of a log exactly once.
//!
//! A log is a sequence of numbered records, such as a Kafka partition. Its [`Position`] is a counter
//! that holds the number of the next record. It moves in the same batch as the counts of a stretch, so
//! neither a crash nor a second consumer can count a record twice.

use std::ops::Range;

use crate::{Batch, Counters, Error, Key, Outcome, Result, limits::BATCH_OPERATIONS};

/// The most operations of one stretch. The position takes the rest of its batch.
pub const STRETCH_OPERATIONS: usize = BATCH_OPERATIONS - 2;

/// How far a log is counted.
#[derive(Clone)]
pub struct Position {
    counters: Counters,
    key: Key,
}

/// What became of a stretch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the stretch may not have been applied"]
pub enum Advance {
    /// It is counted, and the position is at its end.
    Applied(Outcome),
    /// Nothing has changed, as the position was not at its start. Another consumer, or an earlier
    /// attempt, has moved it.
    Elsewhere {
        /// The position, from which to go on.
        next: i64,
        /// The readings of that moment.
        outcome: Outcome,
    },
    /// Nothing has changed, as one of its own operations refused. The position is still at its start.
    Refused(Outcome),
}

impl Position {
    /// The position that is kept in this counter. Its calls go past write-behind, whose buffer a crash
    /// could lose.
    pub fn new(counters: &Counters, key: Key) -> Self {
        let counters = counters.past_write_behind();
        Self { counters, key }
    }

    /// Where to go on; 0 for a new log. It is never a cache's copy.
    pub async fn read(&self) -> Result<i64> {
        let look = Batch::new().require(&self.key, ..);
        Ok(self.counters.apply(look).await?.value())
    }

    /// Applies the batch and moves the position to the end of `stretch`, if it is at the start. The
    /// batch must count exactly the records from the start up to, but not including, the end.
    ///
    /// # Errors
    /// After any error it is safe to call again, or to [`read`](Self::read) the position.
    /// [`Invalid`](crate::ErrorKind::Invalid) if the stretch is empty, or if the batch names the
    /// position's counter or has more than [`STRETCH_OPERATIONS`] operations.
    pub async fn advance(&self, stretch: Range<i64>, batch: Batch) -> Result<Advance> {
        self.check(&stretch, &batch)?;
        // These come last, so that the outcome's indices are those of the caller's batch.
        let batch =
            (batch.require(&self.key, stretch.start..=stretch.start)).set(&self.key, stretch.end);
        let outcome = self.counters.apply(batch).await?;
        if outcome.is_applied() {
            return Ok(Advance::Applied(outcome));
        }
        // The reading decides, since a stretch that is repeated may first be refused for a member.
        match outcome.reading(&self.key).map(|it| it.value()) {
            Some(next) if next != stretch.start => Ok(Advance::Elsewhere { next, outcome }),
            _ => Ok(Advance::Refused(outcome)),
        }
    }

    fn check(&self, stretch: &Range<i64>, batch: &Batch) -> Result<()> {
        let operations = batch.operations();
        let fault = if stretch.is_empty() {
            format!("the stretch {stretch:?} does not end after its start")
        } else if operations.len() > STRETCH_OPERATIONS {
            let count = operations.len();
            format!("the stretch has {count} operations; the limit is {STRETCH_OPERATIONS}")
        } else if operations.iter().any(|it| *it.key() == self.key) {
            format!("the stretch names its own position, {}", self.key)
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}
