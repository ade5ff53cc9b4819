use std::time::Duration;

use super::{OnExpiry, ReservationStep};
use crate::Key;

/// A request for units under one or several caps, all or none, for
/// [`Counters::reserve_all`](crate::Counters::reserve_all).
#[derive(Clone, Debug)]
#[must_use = "a claim does nothing until it is reserved"]
pub struct Claim {
    /// Each counter with its amount and its cap.
    pub(super) parts: Vec<(Key, i64, i64)>,
    pub(super) id: Option<String>,
    pub(super) ttl: Duration,
    on_expiry: OnExpiry,
}

impl Claim {
    /// A claim that expires if it has not ended within `ttl`.
    pub fn new(ttl: Duration) -> Self {
        Self {
            parts: Vec::new(),
            id: None,
            ttl,
            on_expiry: OnExpiry::Release,
        }
    }

    /// Also asks for `amount` units of this counter, under `cap`.
    pub fn of(mut self, key: &Key, amount: i64, cap: i64) -> Self {
        self.parts.push((key.clone(), amount, cap));
        self
    }

    /// Gives the reservation the application's own id, such as a request's. Reserving again under
    /// that id then gives the same reservation, and so dropping it does not end it.
    pub fn named(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Counts the units as spent if the reservation expires or is dropped.
    pub fn charge_on_expiry(mut self) -> Self {
        self.on_expiry = OnExpiry::Charge;
        self
    }

    pub(super) fn step(&self, index: usize) -> ReservationStep {
        let (&(_, amount, cap), ttl, on_expiry) = (&self.parts[index], self.ttl, self.on_expiry);
        ReservationStep::Reserve {
            amount,
            cap,
            ttl,
            on_expiry,
        }
    }
}
