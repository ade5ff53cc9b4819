//! Deadlines and retries around steps on the database.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{Database, Failure, Session, Step, refusing::Refusing};
use crate::{
    Error, ErrorKind, Result,
    protocol::{AnyClock, Backoff, Clock, timeout},
};

/// A call gives up after this many connections failed it, so that an outage is told at once.
pub(super) const MOST_DISCONNECTIONS: u32 = 3;

/// What every part of the committer works with.
#[derive(Clone)]
pub(super) struct Context {
    pub(super) database: Arc<dyn Database>,
    pub(super) clock: AnyClock,
    pub(super) deadline: Duration,
    pub(super) refusing: Arc<Refusing>,
}

impl Context {
    /// Steps that outlast the deadline count as lost.
    pub(super) async fn in_time<T>(&self, steps: impl Future<Output = Step<T>>) -> Step<T> {
        let finished = timeout(&self.clock, self.deadline, steps).await;
        finished.unwrap_or_else(|| Err(Failure::Lost(no_answer(self.deadline))))
    }

    /// Rolls back after a failure, and returns the session if it can still be used.
    pub(super) async fn roll_back(
        &self,
        session: Option<Box<dyn Session>>,
        failure: &Failure,
    ) -> Option<Box<dyn Session>> {
        let mut session = session.filter(|_| !matches!(failure, Failure::Lost(_)))?;
        self.in_time(session.rollback()).await.ok()?;
        Some(session)
    }

    /// Runs a query, again if need be.
    pub(super) async fn query<T, F: Future<Output = Step<T>>>(
        &self,
        query: impl FnMut() -> F,
    ) -> Result<T> {
        retrying(&self.clock, self.deadline, query).await
    }

    /// Runs steps that are safe to repeat on a session, again if need be.
    pub(super) async fn repeat<T: Send, A: Sync + ?Sized>(
        &self,
        argument: &A,
        steps: for<'a> fn(&'a mut dyn Session, &'a A) -> BoxFuture<'a, Step<T>>,
    ) -> Result<T> {
        retrying(&self.clock, self.deadline, || async {
            let mut session = self.database.session().await?;
            let result = steps(session.as_mut(), argument).await;
            if let Err(failure) = &result {
                self.roll_back(Some(session), failure).await;
            }
            result
        })
        .await
    }
}

/// Repeats `attempt` through conflicts and a few lost connections, until the deadline.
pub async fn retrying<T, F: Future<Output = Step<T>>>(
    clock: &impl Clock,
    deadline: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut last_cause = None;
    let tries = async {
        let (mut setbacks, mut disconnections) = (0, 0);
        loop {
            let failure = match attempt().await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let lost = matches!(failure, Failure::Lost(_));
            setbacks += 1;
            disconnections += u32::from(lost);
            let hopeless = matches!(failure, Failure::Rejected(_) | Failure::Overflow);
            if hopeless || disconnections >= MOST_DISCONNECTIONS {
                return Err(failure.into_error());
            }
            last_cause = Some(failure.into_error());
            back_off(clock, setbacks, lost).await;
        }
    };
    let finished = timeout(clock, deadline, tries).await;
    finished.unwrap_or_else(|| Err(last_cause.unwrap_or_else(|| no_answer(deadline))))
}

/// The first retry is immediate. A conflict clears sooner than a server comes back.
pub(super) async fn back_off(clock: &impl Clock, setbacks: u32, lost: bool) {
    let first = Duration::from_millis(if lost { 20 } else { 1 });
    if let Some(earlier_pauses) = setbacks.checked_sub(2) {
        let pause = Backoff::new(first, 8 * first).after(earlier_pauses);
        clock.sleep(pause).await;
    }
}

fn no_answer(deadline: Duration) -> Error {
    let message = format!("the database gave no answer within {deadline:?}");
    Error::new(ErrorKind::NotApplied, message)
}
