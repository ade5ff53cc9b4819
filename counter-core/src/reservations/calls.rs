//! The calls on reservations that go by id, and so work from any process.

use std::time::Duration;

use tokio::task::coop::consume_budget;

use super::{OpenReservation, ReservationStep};
use crate::{Batch, Counters, Error, ErrorKind, Key, Outcome, Reason, Result};

/// Each step is safe to repeat, so one whose reply is lost is sent this often.
const MOST_SENDINGS: usize = 3;

impl Counters {
    /// Ends the reservation `id` on each of these counters, and adds `actual` to each, or else the
    /// amount reserved there. A repeat counts nothing, and its outcome is applied and a replay.
    ///
    /// It is refused if the reservation was cancelled, or if the store does not know it.
    pub async fn commit(
        &self,
        keys: &[Key],
        id: &str,
        actual: impl Into<Option<i64>>,
    ) -> Result<Outcome> {
        let actual = actual.into();
        let commit = |batch: Batch, key| batch.commit(key, id, actual);
        self.take_steps(&keys.iter().fold(Batch::new(), commit))
            .await
    }

    /// Ends the reservation `id` on each of these counters, and adds nothing. Safe to repeat.
    pub async fn cancel(&self, keys: &[Key], id: &str) -> Result<()> {
        let cancel = |batch: Batch, key| batch.cancel(key, id);
        self.take_steps(&keys.iter().fold(Batch::new(), cancel))
            .await
            .map(drop)
    }

    /// The next `limit` open reservations that come after `after`, by counter and then by id. With a
    /// `name`, only those on its counters.
    pub async fn reservations_page(
        &self,
        name: Option<&str>,
        after: Option<&OpenReservation>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        consume_budget().await;
        let after = after.map(|it| (it.key(), it.id()));
        self.store()
            .records()?
            .list_reservations(name, after, limit)
            .await
    }

    /// Applies steps that are all of one kind, and takes a repeat for a success.
    pub(super) async fn take_steps(&self, steps: &Batch) -> Result<Outcome> {
        let (mut outcome, _) = self.apply_persistently(steps).await?;
        // One counter's part may have been committed by itself.
        let mut rest = None;
        while let Some(done) = outcome
            .refusal()
            .filter(|it| it.reason() == Reason::AlreadyCommitted)
        {
            let rest = rest.get_or_insert_with(|| steps.clone());
            rest.drop_operation(done.operation());
            if rest.operations().is_empty() {
                return Ok(outcome.into_repeat());
            }
            outcome = self
                .apply_persistently(rest)
                .await?
                .0
                .with_readings_from(&outcome);
        }
        Ok(outcome)
    }

    /// Also returns the error of an earlier sending that may yet arrive.
    pub(super) async fn apply_persistently(
        &self,
        steps: &Batch,
    ) -> Result<(Outcome, Option<Error>)> {
        let mut doubt: Option<Error> = None;
        for _ in 0..MOST_SENDINGS {
            match self.apply(steps.clone()).await {
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => doubt = Some(error),
                Err(error) => return Err(doubt.unwrap_or(error)),
                Ok(outcome) => return Ok((outcome, doubt)),
            }
        }
        Err(doubt.unwrap_or_else(Error::closed))
    }
}

impl Batch {
    /// Sets `amount` units aside under the name `id`, unless the value and the held units would
    /// pass `cap`. They are freed if the reservation has not ended within `ttl`.
    pub fn reserve(
        self,
        key: &Key,
        id: impl Into<String>,
        amount: i64,
        cap: i64,
        ttl: Duration,
    ) -> Self {
        let on_expiry = super::OnExpiry::Release;
        self.step(
            key,
            id,
            ReservationStep::Reserve {
                amount,
                cap,
                ttl,
                on_expiry,
            },
        )
    }

    /// As [`reserve`](Self::reserve), for units that count as spent if the reservation expires.
    pub fn reserve_charging(
        self,
        key: &Key,
        id: impl Into<String>,
        amount: i64,
        cap: i64,
        ttl: Duration,
    ) -> Self {
        let on_expiry = super::OnExpiry::Charge;
        self.step(
            key,
            id,
            ReservationStep::Reserve {
                amount,
                cap,
                ttl,
                on_expiry,
            },
        )
    }

    /// Ends a reservation and adds `actual`, or for `None` the amount reserved. A repeat refuses the batch.
    pub fn commit(self, key: &Key, id: impl Into<String>, actual: impl Into<Option<i64>>) -> Self {
        let (actual, reserved) = (actual.into(), None);
        self.step(key, id, ReservationStep::Commit { actual, reserved })
    }

    /// Ends a reservation and adds nothing.
    pub fn cancel(self, key: &Key, id: impl Into<String>) -> Self {
        self.step(key, id, ReservationStep::Cancel { reserved: None })
    }

    /// Ends an open reservation as its expiry would.
    pub fn abandon(self, key: &Key, id: impl Into<String>) -> Self {
        self.step(key, id, ReservationStep::Abandon)
    }

    /// Lets a reservation last for `ttl` from now. One that has ended refuses the batch.
    pub fn extend(self, key: &Key, id: impl Into<String>, ttl: Duration) -> Self {
        self.step(key, id, ReservationStep::Extend { ttl })
    }

    pub(super) fn step(self, key: &Key, id: impl Into<String>, step: ReservationStep) -> Self {
        let id = id.into();
        self.then(key, crate::Action::Reservation { id, step })
    }
}
