//! A plan as a server gets it.

use std::time::Duration;

use crate::{
    Key, OnExpiry,
    rules::{NextChunk, ReservationState},
    settle::WriterId,
};

/// What some batches change if all of them apply, together with the *guard*: the conditions under
/// which they do. A server needs only sums and comparisons to check and store it.
///
/// The fields are in the order of locks, and each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    /// Each must be unused.
    pub tokens: Vec<NewToken>,
    /// At least one. The other lists name a counter by its index here.
    pub increments: Vec<Increment>,
    /// Each must not be a member of its counter, and becomes one.
    pub joins: Vec<(usize, String)>,
    /// Each must be a member of its counter, and stops being one.
    pub leaves: Vec<(usize, String)>,
    /// The reservations that it opens or ends.
    pub reservations: Vec<PlannedReservation>,
    /// What it asks of a write-behind writer's rows.
    pub writer: Option<(WriterId, WritersPart)>,
}

/// The part of a plan that concerns a writer. It gives a meaning to increments of no versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WritersPart {
    /// Each such increment is a draw, which leaves its counter's row unlocked and as it is. The
    /// writer's [hold](crate::rules::Hold) must be lent and cover it, and is locked last. Its bounds and its
    /// reading count the drawn units as value, and leave that hold out of the held units.
    Draws,
    /// The plan is the writer's chunk. Each such increment only locks its counter.
    Chunk(NextChunk),
}

/// The operations on one counter, summed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Increment {
    /// The counter.
    pub key: Key,
    /// Added to the value.
    pub delta: i64,
    /// Added to the held units.
    pub held: i64,
    /// Added to the version.
    pub versions: u32,
    /// Where the sums must be. Without bounds, only the value changes, and must not overflow.
    pub bounds: Option<Bounds>,
    /// Follows the sums and the check of their bounds.
    pub raise: Option<Raise>,
    /// Whether the counter must exist already. Otherwise it exists afterwards.
    pub must_exist: bool,
}

impl Increment {
    /// One add without bounds.
    pub fn plain(key: Key, delta: i64) -> Self {
        Self {
            key,
            delta,
            held: 0,
            versions: 1,
            bounds: None,
            raise: None,
            must_exist: false,
        }
    }
}

/// A counter's raises, as one that comes after all its adds. The counter counts as
/// [overwritten](crate::rules::Effects::overwritten), whether or not its value rises.
///
/// The reading that a session returns has the value from before this raise. The outcomes depend on
/// the value that the plan found, and that cannot be worked back from a raised one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Raise {
    /// The value becomes at least this.
    pub least: i64,
    /// Whether the counter's first operation alone decides `least`. Then no outcome depends on a
    /// lower value, and a session may return the raised one instead.
    pub is_first: bool,
}

/// A reservation's row, which is read and written only once its counter is locked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedReservation {
    /// The counter's index.
    pub counter: usize,
    /// Its id.
    pub id: String,
    /// The units that it holds while it is open.
    pub amount: i64,
    /// What becomes of it.
    pub change: ReservationChange,
}

impl PlannedReservation {
    pub(super) fn name(&self) -> (usize, &str) {
        (self.counter, &self.id)
    }
}

/// What a plan does to a reservation. Times are counted on the store's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReservationChange {
    /// It must have no row, and gets an open one.
    Opens {
        /// The time until its deadline.
        ttl: Duration,
        /// What expiry does.
        on_expiry: OnExpiry,
    },
    /// It must be open with exactly that amount. It gets this state, and is kept for the store's
    /// retention time.
    Ends(ReservationState),
}

/// Limits on a counter's value and held units after its increment, all of them inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// The lowest value.
    pub least: i64,
    /// The highest value.
    pub most: i64,
    /// The highest sum of the value and the held units.
    pub most_with_held: i64,
    /// The fewest held units.
    pub least_held: i64,
    /// The most held units.
    pub most_held: i64,
}

impl Bounds {
    /// The widest bounds.
    pub const WIDEST: Self = Self {
        least: i64::MIN,
        most: i64::MAX,
        most_with_held: i64::MAX,
        least_held: 0,
        most_held: i64::MAX,
    };
}

/// A token whose batch applies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NewToken {
    /// The token.
    pub token: String,
    /// See [`TokenRecord`](crate::rules::TokenRecord).
    pub fingerprint: [u8; 16],
    /// How long to keep it at least, if not for the store's retention time.
    pub life: Option<Duration>,
    /// The readings of its outcome, in their order.
    pub readings: Vec<EarlierReading>,
}

/// A counter's reading after one of the batches: the one that a session returns, less what later
/// batches added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EarlierReading {
    /// The counter's index.
    pub counter: usize,
    /// To be taken off the value.
    pub units: i64,
    /// The value is then raised to this.
    pub least: i64,
    /// To be taken off the held units.
    pub held: i64,
    /// To be taken off the version.
    pub versions: u32,
}

impl Plan {
    /// Whether it has no token, no member, no reservation and no writer.
    pub fn only_adds(&self) -> bool {
        self.tokens.is_empty()
            && self.joins.is_empty()
            && self.leaves.is_empty()
            && self.reservations.is_empty()
            && self.writer.is_none()
    }

    /// Whether its only condition is that nothing overflows.
    pub fn is_plain(&self) -> bool {
        self.only_adds() && self.increments.iter().all(|it| it.bounds.is_none())
    }

    /// Whether it raises a counter.
    pub fn raises(&self) -> bool {
        self.increments.iter().any(|it| it.raise.is_some())
    }

    /// Whether it raises a counter or has a reservation. A server that stores any other plan can
    /// ignore all that an increment and a reading say about raises, held units and existence, but
    /// for [`Bounds::most_with_held`].
    pub fn is_for_quotas(&self) -> bool {
        self.raises() || !self.reservations.is_empty()
    }
}
