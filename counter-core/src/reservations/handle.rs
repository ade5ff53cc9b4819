//! A reservation as a value, which ends when its owner does.

use std::time::Duration;

use tokio::runtime::Handle;

use super::{Claim, ReservationStep};
use crate::{
    Batch, Counters, Error, ErrorKind, Key, Outcome, Reason, Result, protocol::Backoff,
    sorted::sorted,
};

/// How often the last step of a dropped reservation is tried. Expiry stands behind it.
const TRIES_AFTER_DROP: u32 = 8;

/// Units that are set aside until [`commit`](Self::commit) tells their real cost.
///
/// Dropping it ends it as its expiry would, only sooner, unless it was [named](Claim::named) or
/// [detached](Self::detach). A task does that in the background.
#[derive(Debug)]
#[must_use = "dropping a reservation gives its units up"]
pub struct Reservation {
    counters: Counters,
    id: String,
    /// Whether we made the id, so that nobody else would use it again.
    is_ours: bool,
    /// Each counter with the amount reserved there.
    parts: Vec<(Key, i64)>,
    /// What is applied if it is dropped now.
    on_drop: Option<Batch>,
    runtime: Option<Handle>,
}

/// A reservation's cost, once it has been counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed(Outcome);

impl Committed {
    /// The value of the reservation's first counter.
    pub fn value(&self) -> i64 {
        self.0.value()
    }

    /// Whether the reservation had expired, so that others may have been given its units.
    pub fn is_late(&self) -> bool {
        self.0.is_late()
    }

    /// The readings of all its counters.
    pub fn outcome(&self) -> &Outcome {
        &self.0
    }
}

impl Counters {
    /// Sets `amount` units aside for `ttl`, unless the value and the held units would pass `cap`.
    /// The inner error is that refusal.
    pub async fn reserve(
        &self,
        key: &Key,
        amount: i64,
        cap: i64,
        ttl: Duration,
    ) -> Result<Result<Reservation, Outcome>> {
        self.reserve_all(Claim::new(ttl).of(key, amount, cap)).await
    }

    /// As [`reserve`](Self::reserve), under all of a claim's caps or none. If this call fails or is
    /// dropped, it cancels what it may have reserved, unless the claim is named.
    pub async fn reserve_all(&self, claim: Claim) -> Result<Result<Reservation, Outcome>> {
        let keys = sorted(claim.parts.iter().map(|(key, ..)| key));
        if keys.is_empty() || keys.len() < claim.parts.len() {
            return Err(Error::invalid(
                "a claim must name at least one counter, and each only once",
            ));
        }
        let is_ours = claim.id.is_none();
        let mut reservation = Reservation {
            counters: self.clone(),
            id: (claim.id.clone()).unwrap_or_else(|| uuid::Uuid::now_v7().simple().to_string()),
            parts: Vec::from_iter(
                claim
                    .parts
                    .iter()
                    .map(|(key, amount, _)| (key.clone(), *amount)),
            ),
            is_ours,
            on_drop: None,
            runtime: Handle::try_current().ok(),
        };
        let reserve = reservation.steps(|index, _| claim.step(index));
        reserve.validate()?;
        reservation.on_drop = is_ours.then(|| reservation.cancelling());
        let (mut outcome, doubt) =
            self.apply_persistently(&reserve)
                .await
                .inspect_err(|error| {
                    reservation
                        .on_drop
                        .take_if(|_| error.kind() != ErrorKind::OutcomeUnknown);
                })?;
        if outcome.reason() == Some(Reason::AlreadyReserved) {
            outcome = reservation.confirm(&claim).await?;
        }
        if !outcome.is_applied() {
            // An earlier sending may arrive once there is room. Only a cancel keeps it out, and that
            // would also keep the application from trying its own id again.
            let doubt = doubt.filter(|_| outcome.reason() != Some(Reason::ReservationEnded));
            reservation.on_drop.take_if(|_| doubt.is_none());
            return doubt.filter(|_| !is_ours).map_or(Ok(Err(outcome)), Err);
        }
        reservation.on_drop = is_ours.then(|| reservation.abandoning());
        Ok(Ok(reservation))
    }
}

impl Reservation {
    /// Its id, which is the same on each of its counters.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds `actual` to each of its counters and frees what was set aside. That counts even above the
    /// estimate or the cap, and after expiry. It goes on if the future is dropped.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if the reservation was cancelled or has been forgotten, and
    /// nothing was counted. After [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) it is tried again in
    /// the background for some seconds, and [`Counters::commit`] can safely repeat it.
    pub fn commit(self, actual: i64) -> impl Future<Output = Result<Committed>> + Send {
        let costs = vec![actual; self.parts.len()];
        self.commit_each(&costs)
    }

    /// As [`commit`](Self::commit), with a cost for each counter, in the claim's order.
    pub fn commit_each(
        mut self,
        costs: &[i64],
    ) -> impl Future<Output = Result<Committed>> + Send + use<> {
        let commit = self.committing(costs);
        if let Ok(commit) = &commit {
            self.on_drop = Some(commit.clone());
        }
        async move {
            let outcome = self.end(&commit?).await?;
            match outcome.reason() {
                None => Ok(Committed(outcome)),
                Some(reason) => Err(not_counted(&self.id, reason)),
            }
        }
    }

    /// Frees its units and adds nothing. It goes on if the future is dropped.
    pub fn cancel(mut self) -> impl Future<Output = Result<()>> + Send {
        let cancel = self.cancelling();
        self.on_drop = Some(cancel.clone());
        async move { self.end(&cancel).await.map(drop) }
    }

    /// Lets it last for `ttl` from now. `false` means that it has already ended.
    pub async fn extend(&self, ttl: Duration) -> Result<bool> {
        let extend = self.steps(|_, _| ReservationStep::Extend { ttl });
        Ok(self.counters.take_steps(&extend).await?.is_applied())
    }

    /// Leaves it open and returns its id, for [`Counters::commit`] in any process.
    #[must_use = "only this id can commit the reservation"]
    pub fn detach(mut self) -> String {
        self.on_drop = None;
        std::mem::take(&mut self.id)
    }

    /// A refusal as a repeat speaks of one counter only, and of a reservation that may be about to expire.
    async fn confirm(&self, claim: &Claim) -> Result<Outcome> {
        let extend = self.steps(|_, _| ReservationStep::Extend { ttl: claim.ttl });
        let outcome = self.counters.take_steps(&extend).await?;
        // Nobody else has used an id of ours for other amounts.
        if outcome.is_applied() && !self.is_ours {
            for (index, (key, _)) in self.parts.iter().enumerate().skip(1) {
                let again = Batch::new().step(key, &self.id, claim.step(index));
                drop(self.counters.take_steps(&again).await?);
            }
        }
        Ok(outcome)
    }

    /// One step on each counter, given its index and the amount reserved.
    fn steps(&self, step: impl Fn(usize, Option<i64>) -> ReservationStep) -> Batch {
        let parts = self.parts.iter().enumerate();
        parts.fold(Batch::new(), |batch, (index, (key, amount))| {
            batch.step(key, &self.id, step(index, Some(*amount)))
        })
    }

    fn abandoning(&self) -> Batch {
        self.steps(|_, _| ReservationStep::Abandon)
    }

    fn cancelling(&self) -> Batch {
        self.steps(|_, reserved| ReservationStep::Cancel { reserved })
    }

    fn committing(&self, costs: &[i64]) -> Result<Batch> {
        let (given, needed) = (costs.len(), self.parts.len());
        if given != needed {
            return Err(Error::invalid(format!(
                "{given} costs were given for a reservation on {needed} counters"
            )));
        }
        let commit = self.steps(|index, reserved| ReservationStep::Commit {
            actual: Some(costs[index]),
            reserved,
        });
        commit.validate().map(|()| commit)
    }

    async fn end(&mut self, steps: &Batch) -> Result<Outcome> {
        match self.counters.take_steps(steps).await {
            // Dropping it tries again, so the caller cannot be told that nothing was applied.
            Err(error) if may_pass(&error) => Err(error.with_kind(ErrorKind::OutcomeUnknown)),
            answer => {
                // After an overflow, say, it is still open.
                let is_open = answer.is_err() && self.is_ours;
                self.on_drop = is_open.then(|| self.abandoning());
                answer
            }
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use ErrorKind::{NotApplied, OutcomeUnknown, Overloaded};
    matches!(error.kind(), NotApplied | OutcomeUnknown | Overloaded)
}

fn not_counted(id: &str, reason: Reason) -> Error {
    Error::invalid(format!(
        "the cost of the reservation {id:?} was not counted, as {reason}"
    ))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let runtime = self.runtime.take().or_else(|| Handle::try_current().ok());
        if let Some((steps, runtime)) = self.on_drop.take().zip(runtime) {
            let (counters, id) = (self.counters.clone(), std::mem::take(&mut self.id));
            runtime.spawn(async move {
                if let Err(error) = end_in_background(&counters, &id, &steps).await {
                    tracing::warn!(id, %error, ?steps, "a dropped reservation could not be ended");
                }
            });
        }
    }
}

async fn end_in_background(counters: &Counters, id: &str, steps: &Batch) -> Result<()> {
    let (pauses, mut tries) = (
        Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
        1,
    );
    loop {
        match counters.take_steps(steps).await {
            Err(error) if may_pass(&error) && tries < TRIES_AFTER_DROP => {
                tokio::time::sleep(pauses.after(tries - 1)).await;
                tries += 1;
            }
            answer => {
                return answer?
                    .reason()
                    .map_or(Ok(()), |reason| Err(not_counted(id, reason)));
            }
        }
    }
}
