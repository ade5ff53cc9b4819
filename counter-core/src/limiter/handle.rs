//! Takes checks to the store.

use std::{
    fmt::{self, Display},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use tokio::{runtime::Handle, task::AbortHandle};

use super::{
    answer::Answer,
    check::Check,
    limit::Limit,
    meter::Meter,
    moment::{self, Clock, Moment, between},
    refusals::Refusals,
    sweep::{Cleaned, Sweeper},
};
use crate::{Batch, Counters, Reading, Result, TokenUse};

/// Checks [limits](Limit) against a store. Make one for the process, and clone it: clones share a
/// memory of refusals, and a task that removes idle buckets and past windows.
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

struct Shared {
    counters: Counters,
    clock: Arc<Clock>,
    refusals: Refusals,
    sweeper: Arc<Sweeper>,
    sweeping: OnceLock<AbortHandle>,
}

impl Limiter {
    /// A limiter on the system's clock. It goes past write-behind, to the store behind that.
    pub fn new(counters: &Counters) -> Self {
        Self::with_clock(counters, SystemTime::now)
    }

    /// A limiter that asks `clock` for the time. Give every limiter of a store the same time, as each
    /// also removes what is idle by its clock.
    pub fn with_clock(
        counters: &Counters,
        clock: impl Fn() -> SystemTime + Send + Sync + 'static,
    ) -> Self {
        let (counters, clock): (_, Arc<Clock>) = (counters.past_write_behind(), Arc::new(clock));
        Self(Arc::new(Shared {
            sweeper: Arc::new(Sweeper::new(counters.clone(), clock.clone())),
            counters,
            clock,
            refusals: Refusals::default(),
            sweeping: OnceLock::new(),
        }))
    }

    /// Takes `cost` units from this id's share of the limit, if they fit. A cost of 0 only asks.
    ///
    /// # Errors
    /// As [`check_all`](Self::check_all).
    pub async fn check(&self, limit: &Limit, id: impl Display, cost: u64) -> Result<Answer> {
        self.0.check(&Check::new().of(limit, id, cost)).await
    }

    /// Charges every limit of the check, or none.
    ///
    /// # Errors
    /// If the check is not [valid](Check::validate), or the store fails. After
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) the limits may have been charged.
    pub async fn check_all(&self, check: &Check) -> Result<Answer> {
        self.0.check(check).await
    }

    /// Makes the limit whole again for this id. Other processes may go on refusing for a second.
    pub async fn reset(&self, limit: &Limit, id: impl Display) -> Result<()> {
        let check = Check::new().of(limit, id, 0);
        check.validate()?;
        let key = Meter::new(&check.parts[0], self.0.now()?)?.key;
        let removal = self.0.counters.apply(Batch::new().remove(&key)).await;
        self.0.refusals.forget(&key);
        removal.map(drop)
    }

    /// Looks at up to 250 buckets and 250 windows, of any limit, and removes those that have been full or
    /// over for a minute. A limiter does this by itself every ten seconds from its first check, so only a
    /// process that ends sooner needs to call it.
    pub async fn clean_up(&self) -> Result<Cleaned> {
        let cleaned = self.0.sweeper.round().await?;
        if cleaned.removed > 0 {
            // A removed counter keeps its row until maintenance, which such a process never reaches.
            self.0.counters.maintain().await?;
        }
        Ok(cleaned)
    }

    /// As [`clean_up`](Self::clean_up), for all buckets and windows, a page at a time. It tells how many
    /// it removed, and leaves their rows to [maintenance](Counters::maintain).
    pub async fn clean_up_all(&self) -> Result<u64> {
        self.0.sweeper.pass().await
    }
}

impl Shared {
    fn now(&self) -> Result<Moment> {
        moment::read(&*self.clock)
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn check<'a>(&'a self, check: &'a Check) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            check.validate()?;
            self.start_sweeping();
            let now = check.moment(self.now()?);
            let answer = self.check_at(check, now).await?;
            if answer.is_admitted || check.has_token() {
                return Ok(answer);
            }
            // Checks do not reach the store in the order of their moments. One that was overtaken sees
            // a bucket a little emptier than it is, and would be refused the last unit of a burst.
            let later = self.now()?;
            match answer.retry_after() {
                Some(wait) if wait <= between(now, later) => self.check_at(check, later).await,
                _ => Ok(answer),
            }
        })
    }

    async fn check_at(&self, check: &Check, now: Moment) -> Result<Answer> {
        let meters = check.parts.iter().map(|part| Meter::new(part, now));
        let meters = meters.collect::<Result<Vec<_>>>()?;
        if meters.is_empty() {
            return Ok(answer(&meters, &[], true));
        }
        let keys = || meters.iter().map(|it| &it.key);
        // A token's first attempt may have been admitted, which only the store knows.
        if !check.has_token()
            && let Some(values) = self.refusals.recall(keys(), now)
            && let refusal = answer(&meters, &values, false)
            && refusal.retry_after() != Some(Duration::ZERO)
        {
            // It has not waited, and a loop of such calls must not keep the thread.
            tokio::task::coop::consume_budget().await;
            return Ok(refusal);
        }

        let can_fit = meters.iter().all(Meter::can_fit);
        let batch = meters.iter().fold(Batch::new(), |batch, it| match can_fit {
            true => it.spend(batch),
            false => it.refuse(batch),
        });
        let (first, is_replay) = match self.counters.apply(check.sign(batch)).await {
            Ok(outcome) => (TokenUse::from(&outcome), outcome.is_replay()),
            Err(error) => (error.first_use().cloned().ok_or(error)?, true),
        };
        let values = Vec::from_iter(first.readings().iter().map(Reading::value));
        let is_admitted = first.is_applied();
        if !is_replay {
            let seen = keys().zip(values.iter().copied());
            self.refusals.learn(seen, now, !is_admitted);
        }
        Ok(Answer {
            is_replay,
            ..answer(&meters, &values, is_admitted)
        })
    }

    fn start_sweeping(&self) {
        if self.sweeping.get().is_none()
            && let Ok(runtime) = Handle::try_current()
        {
            let start = || runtime.spawn(self.sweeper.clone().run()).abort_handle();
            self.sweeping.get_or_init(start);
        }
    }
}

fn answer(meters: &[Meter], values: &[i64], is_admitted: bool) -> Answer {
    let standings = meters.iter().zip(values);
    Answer {
        is_admitted,
        is_replay: false,
        standings: standings.map(|(it, value)| it.standing(*value)).collect(),
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(task) = self.sweeping.get() {
            task.abort();
        }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limiter").field(&self.0.counters).finish()
    }
}
