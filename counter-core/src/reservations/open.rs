use std::time::Duration;

use super::OnExpiry;
use crate::Key;

/// A reservation that has not ended, as a store lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenReservation {
    key: Key,
    id: String,
    amount: i64,
    on_expiry: OnExpiry,
    time_left: Duration,
}

impl OpenReservation {
    /// For a backend's list.
    pub fn new(
        key: Key,
        id: String,
        amount: i64,
        on_expiry: OnExpiry,
        time_left: Duration,
    ) -> Self {
        Self {
            key,
            id,
            amount,
            on_expiry,
            time_left,
        }
    }

    /// The counter.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The reservation's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The units that it holds.
    pub fn amount(&self) -> i64 {
        self.amount
    }

    /// What expiry does with them.
    pub fn on_expiry(&self) -> OnExpiry {
        self.on_expiry
    }

    /// The time until its deadline, by the store's clock. It is zero once that has passed.
    pub fn time_left(&self) -> Duration {
        self.time_left
    }
}
