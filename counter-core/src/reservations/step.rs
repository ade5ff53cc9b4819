//! What a batch can do to a reservation.

use std::time::Duration;

use crate::{Error, Result, limits::LONGEST_RESERVATION};

/// What becomes of the units of a reservation that nobody ends in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum OnExpiry {
    /// They are freed. A late commit still counts, and may then pass the cap.
    #[default]
    Release,
    /// They count as spent, for good. A late commit adds only what exceeds them.
    Charge,
}

/// One step in the life of a reservation, which is a named amount that is set aside on a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReservationStep {
    /// Adds `amount` to the held units, unless their sum with the value would pass `cap`.
    Reserve {
        /// At least 1.
        amount: i64,
        /// The most that the value and the held units may come to.
        cap: i64,
        /// It may expire once this time has passed.
        ttl: Duration,
        /// What expiry does.
        on_expiry: OnExpiry,
    },
    /// Ends it and adds its cost, even above the estimate or the cap, and after expiry.
    Commit {
        /// The cost, which is not negative. `None` is the amount reserved.
        actual: Option<i64>,
        /// The amount reserved, if the caller knows it. It saves round trips, and changes no outcome.
        reserved: Option<i64>,
    },
    /// Ends it and adds nothing. It is never refused, and keeps a delayed `Reserve` from applying.
    Cancel {
        /// As for `Commit`.
        reserved: Option<i64>,
    },
    /// Ends it as expiry would, if it is open. It is never refused.
    Abandon,
    /// Gives an open one a new deadline.
    Extend {
        /// Counted from now.
        ttl: Duration,
    },
}

impl ReservationStep {
    pub(crate) fn validate(&self) -> Result<()> {
        let is_life = |ttl| (Duration::from_millis(1)..=LONGEST_RESERVATION).contains(&ttl);
        Err(Error::invalid(match *self {
            Self::Reserve { amount, .. } if amount < 1 => {
                format!("the amount to reserve is {amount}; it must be at least 1")
            }
            Self::Reserve { ttl, .. } | Self::Extend { ttl } if !is_life(ttl) => {
                format!("the reservation's ttl is {ttl:?}; it must be from 1 ms to 366 days")
            }
            Self::Commit {
                actual: Some(actual @ ..0),
                ..
            } => format!("the amount to commit is {actual}; it must not be negative"),
            _ => return Ok(()),
        }))
    }
}
