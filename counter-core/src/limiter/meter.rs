//! The arithmetic of one limit, for one id, at one moment.
//!
//! A window's value is the units used. A bucket's is the tick at which it is full again, as in the
//! generic cell rate algorithm. Either is spent by one capped add.

use std::time::Duration;

use super::{
    answer::Standing,
    check::Part,
    limit::Refill,
    moment::{Moment, between},
    rate::Rate,
    rows,
};
use crate::{Batch, Key, Result};

pub(super) struct Meter<'a> {
    pub(super) key: Key,
    part: &'a Part,
    now: Moment,
    scale: Scale,
}

enum Scale {
    Bucket(Rate),
    Window { end: Moment },
}

impl<'a> Meter<'a> {
    pub(super) fn new(part: &'a Part, now: Moment) -> Result<Self> {
        let (name, id) = (part.limit.name(), &part.id);
        let (key, scale) = match &part.limit.refill {
            Refill::Steadily(rate) => (rows::bucket(name, *rate, id)?, Scale::Bucket(*rate)),
            Refill::AtEndOf(window, calendar) => {
                let end = window.end(&calendar.0, now)?;
                (rows::window(name, *window, end, id)?, Scale::Window { end })
            }
        };
        Ok(Self {
            key,
            part,
            now,
            scale,
        })
    }

    pub(super) fn can_fit(&self) -> bool {
        self.part.cost <= self.part.limit.allowance()
    }

    /// The value of a limit that is whole, and what one unit adds to it.
    fn origin_and_unit(&self) -> (i64, i64) {
        match self.scale {
            Scale::Bucket(rate) => (rate.tick_at(self.now), rate.ticks_a_unit()),
            Scale::Window { .. } => (0, 1),
        }
    }

    /// Only for a cost that [can fit](Self::can_fit), which also cannot overflow.
    pub(super) fn spend(&self, batch: Batch) -> Batch {
        let (origin, unit) = self.origin_and_unit();
        let batch = match self.scale {
            // It brings the value into the outcome, and unlike a read it passes any cache.
            _ if self.part.cost == 0 => return batch.require(&self.key, ..),
            Scale::Bucket(_) => batch.raise(&self.key, origin),
            Scale::Window { .. } => batch,
        };
        let cap = origin + self.part.limit.allowance() as i64 * unit;
        batch.add_capped(&self.key, self.part.cost as i64 * unit, cap)
    }

    /// No value is in this range, so the outcome has the value, and a token keeps a refusal.
    pub(super) fn refuse(&self, batch: Batch) -> Batch {
        batch.require(&self.key, ..i64::MIN)
    }

    pub(super) fn standing(&self, value: i64) -> Standing {
        let (Part { limit, cost, .. }, (origin, unit)) = (self.part, self.origin_and_unit());
        let (origin, unit) = (i128::from(origin), i128::from(unit));
        let used = (i128::from(value) - origin).max(0);
        let room = i128::from(limit.allowance()) * unit - used;
        let time_to_regain = |amount: i128| match self.scale {
            _ if amount <= 0 => Duration::ZERO,
            Scale::Bucket(rate) => between(self.now, rate.start_of(origin + amount)),
            Scale::Window { end } => between(self.now, end),
        };
        Standing {
            limit: limit.clone(),
            remaining: (room.max(0) / unit) as u64,
            retry_after: self.can_fit().then(|| match *cost {
                0 => Duration::ZERO,
                cost => time_to_regain(i128::from(cost) * unit - room),
            }),
            whole_after: time_to_regain(used),
        }
    }
}
