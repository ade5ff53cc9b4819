//! Sums one counter's operations, and works out in which states all of them apply.

use super::{Bounds, EarlierReading, Increment, Raise};
use crate::Key;

const LEAST: i128 = i64::MIN as i128;
const MOST: i128 = i64::MAX as i128;

/// What the operations so far do. They turn a value `v` into `max(v, raised) + total`.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    total: i128,
    raised: Option<i128>,
    held: i128,
    versions: u32,
}

impl Progress {
    /// The value that the raises ensure.
    fn least(&self) -> Option<i128> {
        self.raised.map(|raised| raised + self.total)
    }

    fn least_in_range(&self) -> Option<i64> {
        self.least().unwrap_or(LEAST).max(LEAST).try_into().ok()
    }
}

/// One counter's operations so far, and the limits that they put on its state before the first.
pub(super) struct Sums {
    pub(super) progress: Progress,
    least: i128,
    most: i128,
    most_with_held: Option<i128>,
    least_held: i128,
    most_held: i128,
    /// Whether it has had only adds and requirements.
    only_adds: bool,
    /// Whether the first operation is a raise that no later one has passed.
    is_raised_first: bool,
    is_fresh: bool,
    is_made: bool,
    must_exist: bool,
}

impl Sums {
    pub(super) fn new() -> Self {
        Self {
            progress: Progress::default(),
            least: LEAST,
            most: MOST,
            most_with_held: None,
            least_held: 0,
            most_held: MOST,
            only_adds: true,
            is_raised_first: false,
            is_fresh: true,
            is_made: false,
            must_exist: false,
        }
    }

    /// `None` if a raise has already passed `max`.
    pub(super) fn require(&mut self, min: i64, max: i64) -> Option<()> {
        let ([min, max], Progress { total, .. }) = ([min, max].map(i128::from), self.progress);
        let ensured = self.progress.least();
        if ensured.is_none_or(|it| it < min) {
            self.least = self.least.max(min - total);
        }
        (self.most, self.is_fresh) = (self.most.min(max - total), false);
        ensured.is_none_or(|it| it <= max).then_some(())
    }

    pub(super) fn add(&mut self, delta: i64, floor: Option<i64>, cap: Option<i64>) -> Option<()> {
        self.progress.total += i128::from(delta);
        // A server adds first and raises last, so the sum must fit without the raises too.
        (self.least, self.is_made) = (self.least.max(LEAST - self.progress.total), true);
        let (floor, cap) = (floor.filter(|_| delta < 0), cap.filter(|_| delta > 0));
        if let Some(cap) = cap {
            self.keep_under(cap);
        }
        self.require(floor.unwrap_or(i64::MIN), cap.unwrap_or(i64::MAX))
    }

    pub(super) fn raise(&mut self, at_least: i64) {
        let raised = Some(i128::from(at_least) - self.progress.total);
        if raised > self.progress.raised {
            (self.progress.raised, self.is_raised_first) = (raised, self.is_fresh);
        }
        (self.is_fresh, self.is_made, self.only_adds) = (false, true, false);
    }

    pub(super) fn hold(&mut self, amount: i64, cap: i64) {
        self.progress.held += i128::from(amount);
        self.most_held = self.most_held.min(MOST - self.progress.held);
        (self.is_fresh, self.is_made, self.only_adds) = (false, true, false);
        self.keep_under(cap);
    }

    pub(super) fn free(&mut self, amount: i64) {
        self.progress.held -= i128::from(amount);
        self.least_held = self.least_held.max(-self.progress.held);
        (self.is_fresh, self.only_adds) = (false, false);
    }

    /// The value and the held units must come to no more than `cap` now.
    fn keep_under(&mut self, cap: i64) {
        let room = i128::from(cap) - self.progress.total - self.progress.held;
        self.most_with_held = Some(self.most_with_held.map_or(room, |it| it.min(room)));
        if let Some(raised) = self.progress.raised {
            self.most_held = self.most_held.min(room - raised);
        }
    }

    pub(super) fn end_batch(&mut self, versions: u32) {
        self.progress.versions += versions;
        self.must_exist |= !self.is_made;
    }

    /// The counter's reading at an earlier point.
    pub(super) fn earlier(&self, counter: usize, then: Progress) -> Option<EarlierReading> {
        let now = self.progress;
        Some(EarlierReading {
            counter,
            units: (now.total - then.total).try_into().ok()?,
            least: then.least_in_range()?,
            held: (now.held - then.held).try_into().ok()?,
            versions: now.versions - then.versions,
        })
    }

    /// `None` if there is no state in which all the operations apply.
    pub(super) fn increment(&self, key: &Key) -> Option<Increment> {
        let Progress { total, held, .. } = self.progress;
        let without_overflow = (LEAST.max(LEAST - total), MOST.min(MOST - total));
        let is_plain = self.only_adds
            && (self.least, self.most) == without_overflow
            && self.most_with_held.is_none();
        (self.least <= self.most && self.least_held <= self.most_held).then_some(())?;
        let in_range = |bound: i128| i64::try_from(bound.min(MOST)).ok();
        let bounds = Bounds {
            least: in_range(self.least + total)?,
            most: in_range(self.most + total)?,
            most_with_held: in_range(self.most_with_held.map_or(MOST, |it| it + total + held))?,
            least_held: in_range(self.least_held + held)?,
            most_held: in_range(self.most_held + held)?,
        };
        let raise = Raise {
            least: self.progress.least_in_range()?,
            is_first: self.is_raised_first,
        };
        Some(Increment {
            key: key.clone(),
            delta: total.try_into().ok()?,
            held: held.try_into().ok()?,
            versions: self.progress.versions,
            bounds: (!is_plain).then_some(bounds),
            raise: self.progress.raised.and(Some(raise)),
            must_exist: self.must_exist,
        })
    }
}
