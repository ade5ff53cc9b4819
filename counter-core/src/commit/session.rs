//! The steps of a transaction. A new action adds a table to load and store, and no step.

use async_trait::async_trait;

use super::{Failure, Step};
use crate::{
    Key, Reading,
    rules::{Effects, Loaded, Plan, Question, Seen, Wanted},
};

/// How long a step waits for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Not at all.
    Never,
    /// Long enough for another store's group commit: 50 ms.
    Brief,
    /// A second.
    Long,
    /// As the caller's own transaction is set up to.
    Callers,
}

/// One connection. Dropping it rolls back any transaction that it has open.
///
/// Lists of keys come sorted, each key once, and answers keep their order.
#[async_trait]
pub trait Session: Send {
    /// Committed readings, taking no lock.
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>>;

    /// As [`read`](Self::read), but what it shows is as safe from a crash or a failover as an
    /// acknowledged write. Only a store that shows writes before they are safe has more to do.
    async fn read_confirmed(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        self.read(keys).await
    }

    /// Starts a transaction in which each load sees all that has been committed. In a transaction
    /// that is open, it only changes how long later steps wait.
    async fn begin(&mut self, wait: Wait) -> Step<()>;

    /// Locks and reads rows, which stay locked until the transaction ends.
    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded>;

    /// Stores changes in the transaction.
    async fn store(&mut self, effects: &Effects) -> Step<()>;

    /// Commits.
    async fn commit(&mut self) -> Step<()>;

    /// Whether a failed commit has stored nothing, unless it fails as [`Lost`](Failure::Lost).
    fn knows_what_failed_commits_did(&self) -> bool {
        false
    }

    /// Rolls back the transaction, if one is open.
    async fn rollback(&mut self) -> Step<()>;

    /// Whether it has the shortcut [`apply`](Self::apply) for this plan.
    fn can_apply(&self, _plan: &Plan) -> bool {
        false
    }

    /// Locks, checks the plan's guard, and stores all of the plan or none, in one request. It returns
    /// the new reading of each counter, or fails as [`Missed`](Failure::Missed). Outside a transaction
    /// it commits, and waits for locks briefly at most. For a counter that it raises, see
    /// [`Raise`](crate::rules::Raise).
    async fn apply(&mut self, _plan: &Plan) -> Step<Vec<Reading>> {
        Err(Failure::Missed)
    }

    /// A shortcut for refusals: answers each question from what was committed at one moment, taking
    /// no lock. `None` means that it cannot. A session that can must also take a `store` outside a
    /// transaction, of effects that only [confirm](Effects::confirms).
    async fn look(&mut self, _questions: &[Question]) -> Step<Option<Vec<Seen>>> {
        Ok(None)
    }

    /// A shortcut for write-behind's chunks: locks any number of counters in the transaction, and adds
    /// its delta and one version to each. `false` means that the session lacks it, and did nothing.
    async fn add_in_bulk(&mut self, _deltas: &[(Key, i64)]) -> Step<bool> {
        Ok(false)
    }
}
