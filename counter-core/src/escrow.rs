//! Escrow: a write-behind writer sets units of a cap aside, and then spends them without asking.

use crate::{Key, Reading};

/// Beyond what its callers wait for, a writer gets at most one part in this many of the room.
const SHARES: i64 = 4;

/// What a process knows about a cap without asking the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peek {
    /// It holds the units, so the add would apply from memory.
    Held,
    /// The add would be refused, as the cap is spent.
    Spent,
    /// The add would be refused, as other processes hold the rest of the cap.
    HeldElsewhere,
    /// Only the database can tell.
    Unknown,
}

/// A writer's wish for its hold on one counter. Each amount is a whole hold, not a change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct HoldRequest {
    key: Key,
    keep: i64,
    need: i64,
    target: i64,
    cap: i64,
    lends: bool,
    expected_room: i64,
}

impl HoldRequest {
    /// Gives back all but `keep` units, which the writer may go on spending meanwhile.
    pub fn keeping(key: Key, keep: i64) -> Self {
        Self {
            key,
            keep,
            need: 0,
            target: 0,
            cap: 0,
            lends: false,
            expected_room: i64::MAX,
        }
    }

    /// Also asks for `need` units if they fit under `cap`, and for `target` if there is ample room.
    pub fn asking(self, need: i64, target: i64, cap: i64) -> Self {
        Self {
            need,
            target,
            cap,
            ..self
        }
    }

    /// Also lends the new hold to the store, so that batches can draw on it. The writer must not
    /// spend from it until the store has confirmed a request that does not lend.
    pub fn lending(self) -> Self {
        Self {
            lends: true,
            ..self
        }
    }

    /// Also tells how much room the writer expects under the cap, after the chunk's deltas and other
    /// writers' holds. A wrong guess costs round trips, and never changes the grant.
    pub fn expecting(self, expected_room: i64) -> Self {
        Self {
            expected_room,
            ..self
        }
    }

    /// Whether the new hold is [lent](Self::lending) to the store.
    pub fn lends(&self) -> bool {
        self.lends
    }

    /// The counter.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The units that stay held whatever the cap.
    pub fn keep(&self) -> i64 {
        self.keep
    }

    /// The need, the target and the cap, as given to [`asking`](Self::asking).
    pub fn ask(&self) -> (i64, i64, i64) {
        (self.need, self.target, self.cap)
    }

    /// The writer's new hold and the counter's new reading, given its present hold and the reading
    /// after the chunk's deltas. A backend stores both with the chunk.
    pub fn grant(&self, own: i64, reading: Reading) -> (i64, Reading) {
        let others = reading.held().saturating_sub(own).max(0);
        let room = i128::from(self.cap) - i128::from(reading.value()) - i128::from(others);
        // The upper end keeps the sum of all holds within an `i64`.
        let room = room.clamp(0, (i64::MAX - others).into()) as i64;
        let units = self.keep.min(own).max(self.granted(room)).max(0);
        if units == own {
            return (units, reading);
        }
        let value = reading.exists().then_some(reading.value());
        (units, next(reading, value, others.saturating_add(units)))
    }

    fn granted(&self, room: i64) -> i64 {
        match self.need <= room {
            true => self.need.max(self.target.min(room / SHARES)),
            false => 0,
        }
    }

    /// The new hold if the room is as expected, and the least and the most room that give the same.
    /// `None` if the present hold would matter too.
    pub(crate) fn expected_grant(&self) -> Option<(i64, [Option<i64>; 2])> {
        let room = self.expected_room.max(0);
        let units = self.granted(room);
        if self.need < 0 || !(self.keep.max(0)..=i64::MAX / (2 * SHARES)).contains(&units) {
            return None;
        }
        if room < self.need {
            return Some((0, [None, Some(self.need - 1)]));
        }
        let least = if units > self.need {
            SHARES * units
        } else {
            units
        };
        let most = SHARES * (units + 1) - 1;
        Some((
            units,
            [
                (least > 0).then_some(least),
                (units < self.target).then_some(most),
            ],
        ))
    }
}

/// What becomes of a retired writer's holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Retirement {
    /// They count as spent. No cap is passed, and units that were never spent are lost.
    Charge,
    /// They are freed. A cap can be passed by as many as the writer had spent and not flushed.
    Release,
    /// As `Charge`, for a writer that ends itself with nothing left to flush. A barrier that is waiting
    /// for it then need not expect it back under a new id.
    #[doc(hidden)]
    Close,
}

impl Retirement {
    /// A counter's reading once a hold of `units` on it has ended this way.
    pub fn end_hold(self, units: i64, reading: Reading) -> Reading {
        let value = match self {
            Self::Charge | Self::Close => Some(reading.value().saturating_add(units)),
            Self::Release => reading.exists().then_some(reading.value()),
        };
        next(reading, value, reading.held().saturating_sub(units).max(0))
    }
}

fn next(reading: Reading, value: Option<i64>, held: i64) -> Reading {
    Reading::of(value, reading.version() + 1).with_held(held)
}
