//! Most batches apply, so a group of them can be sent as one request that assumes so.

use std::time::Duration;

use super::{NextChunk, batches::decide_with_draws};
use crate::{Action, Batch, Key, Outcome, Reading, Result, settle::WriterId};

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
    /// What it asks of a write-behind writer's rows.
    pub writer: Option<(WriterId, WritersPart)>,
}

/// The part of a plan that concerns a writer. It gives a meaning to increments of no versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WritersPart {
    /// Each such increment is a draw, which leaves its counter's row unlocked and as it is. The
    /// writer's [hold](super::Hold) must be lent and cover it, and is locked last. Its bounds and its
    /// reading count the drawn units as value, and leave that hold out of the held units.
    Draws,
    /// The plan is the writer's chunk. Each such increment only locks its counter.
    Chunk(NextChunk),
}

/// The adds to one counter, summed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Increment {
    /// The counter.
    pub key: Key,
    /// Added to the value.
    pub delta: i64,
    /// Added to the version.
    pub versions: u32,
    /// Where the value must be afterwards. Without bounds it only must not overflow.
    pub bounds: Option<Bounds>,
}

impl Increment {
    /// One add without bounds.
    pub fn plain(key: Key, delta: i64) -> Self {
        Self {
            key,
            delta,
            versions: 1,
            bounds: None,
        }
    }
}

/// Limits on a counter's new value, all of them inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    /// The lowest value.
    pub least: i64,
    /// The highest value.
    pub most: i64,
    /// The highest sum of the value and the held units.
    pub most_with_held: i64,
}

impl Bounds {
    /// The widest bounds.
    pub const WIDEST: Self = Self {
        least: i64::MIN,
        most: i64::MAX,
        most_with_held: i64::MAX,
    };
}

/// A token whose batch applies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NewToken {
    /// The token.
    pub token: String,
    /// See [`TokenRecord`](super::TokenRecord).
    pub fingerprint: [u8; 16],
    /// How long to keep it at least, if not for the store's retention time.
    pub life: Option<Duration>,
    /// The readings of its outcome, in their order.
    pub readings: Vec<EarlierReading>,
}

/// A counter's reading after one of the batches: its last reading, less what later batches added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EarlierReading {
    /// The counter's index.
    pub counter: usize,
    /// To be taken off the value.
    pub units: i64,
    /// To be taken off the version.
    pub versions: u32,
}

/// An operation's key, its batch's index, and its own index in that batch.
type Place<'a> = (&'a Key, usize, usize);

impl Plan {
    /// `None` for batches that need the locked path: those that set or remove, name a counter that
    /// they do not add to, repeat a token or a member, draw in different ways, or cannot all apply.
    pub fn of(batches: &[&Batch]) -> Option<Self> {
        let mut places: Vec<Place<'_>> = Vec::with_capacity(batches.len());
        for (number, batch) in batches.iter().enumerate() {
            let operations = batch.operations().iter().enumerate();
            places.extend(operations.map(|(index, it)| (it.key(), number, index)));
        }
        places.sort_unstable();
        let (mut plan, mut readings) = (Self::default(), Vec::new());
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            plan.add_counter(batches, places, &mut readings)?;
        }
        readings.sort_unstable_by_key(|(order, _)| *order);
        let mut readings = readings.chunk_by(|a, b| a.0.0 == b.0.0);
        for batch in batches {
            let Some(token) = batch.token_text() else {
                continue;
            };
            batch.operations().first()?;
            plan.tokens.push(NewToken {
                token: token.to_owned(),
                fingerprint: batch.fingerprint(),
                life: batch.token_life(),
                readings: readings.next()?.iter().map(|(_, it)| *it).collect(),
            });
        }
        plan.tokens.sort_unstable_by(|a, b| a.token.cmp(&b.token));
        plan.joins.sort_unstable();
        plan.leaves.sort_unstable();
        (!plan.increments.is_empty() && !plan.has_repeats()).then_some(plan)
    }

    /// Adds to `readings` those of this counter that tokens keep, each with its batch and position.
    fn add_counter(
        &mut self,
        batches: &[&Batch],
        places: &[Place<'_>],
        readings: &mut Vec<((usize, usize), EarlierReading)>,
    ) -> Option<()> {
        let (counter, mut sums, mut kept) = (self.increments.len(), Sums::new(), Vec::new());
        let key = places[0].0;
        let lender = batches[places[0].1].draws_on(key);
        if let Some(lender) = lender {
            let (writer, _) = self.writer.get_or_insert((lender, WritersPart::Draws));
            (*writer == lender).then_some(())?;
        }
        for places in places.chunk_by(|a, b| a.1 == b.1) {
            let (batch, mut is_written) = (batches[places[0].1], false);
            (batch.draws_on(key) == lender).then_some(())?;
            for &(_, _, index) in places {
                let action = batch.operations()[index].action();
                is_written |= !matches!(action, Action::Require { .. });
                match action {
                    Action::Add { delta, floor, cap } => sums.add(*delta, *floor, *cap),
                    Action::Require { min, max } => sums.require(*min, *max),
                    Action::Join { member, cap } => {
                        self.joins.push((counter, member.clone()));
                        sums.add(1, None, *cap);
                    }
                    Action::Leave { member } => {
                        self.leaves.push((counter, member.clone()));
                        sums.add(-1, None, None);
                    }
                    Action::Set { .. }
                    | Action::Remove
                    | Action::Raise { .. }
                    | Action::Reservation { .. } => return None,
                }
            }
            sums.versions += is_written.then_some(u32::from(lender.is_none()))?;
            if batch.token_text().is_some() {
                kept.push(((places[0].1, places[0].2), sums.total, sums.versions));
            }
        }
        for (order, total, versions) in kept {
            let reading = EarlierReading {
                counter,
                units: (sums.total - total).try_into().ok()?,
                versions: sums.versions - versions,
            };
            readings.push((order, reading));
        }
        self.increments.push(sums.increment(key)?);
        Some(())
    }

    fn has_repeats(&self) -> bool {
        let tokens = self.tokens.iter().map(|it| &it.token);
        !tokens.is_sorted_by(|a, b| a < b)
            || !self.joins.is_sorted_by(|a, b| a < b)
            || !self.leaves.is_sorted_by(|a, b| a < b)
            || (self.leaves.iter()).any(|it| self.joins.binary_search(it).is_ok())
    }

    /// Whether it has no token, no member and no writer.
    pub fn only_adds(&self) -> bool {
        self.tokens.is_empty()
            && self.joins.is_empty()
            && self.leaves.is_empty()
            && self.writer.is_none()
    }

    /// Whether its only condition is that nothing overflows.
    pub fn is_plain(&self) -> bool {
        self.only_adds() && self.increments.iter().all(|it| it.bounds.is_none())
    }

    /// Each batch's own outcome, by the ordinary rules, given the readings that the plan left.
    pub fn outcomes(&self, batches: &[&Batch], mut readings: Vec<Reading>) -> Vec<Result<Outcome>> {
        for (reading, increment) in readings.iter_mut().zip(&self.increments) {
            let version = reading.version() - u64::from(increment.versions);
            let before = Reading::new(reading.value() - increment.delta, version);
            *reading = before.with_held(reading.held());
        }
        let position = |key: &Key| self.increments.partition_point(|other| other.key < *key);
        let was_member = |key: &Key, member: &str| {
            let sought = (position(key), member);
            let order = |(counter, member): &(usize, String)| (*counter, &**member).cmp(&sought);
            self.leaves.binary_search_by(order).is_ok()
        };
        let outcome = |batch: &&Batch| {
            let decision = decide_with_draws(
                batch,
                |key| readings[position(key)],
                was_member,
                |_, _| None,
            )?;
            for change in decision.changes {
                readings[position(change.key)] = change.reading;
            }
            Ok(decision.outcome)
        };
        batches.iter().map(outcome).collect()
    }
}

const LEAST: i128 = i64::MIN as i128;
const MOST: i128 = i64::MAX as i128;

/// One counter's operations so far, and the limits that they put on its value before the first.
struct Sums {
    total: i128,
    versions: u32,
    least: i128,
    most: i128,
    most_with_held: Option<i128>,
}

impl Sums {
    fn new() -> Self {
        Self {
            total: 0,
            versions: 0,
            least: LEAST,
            most: MOST,
            most_with_held: None,
        }
    }

    fn require(&mut self, min: i64, max: i64) {
        self.least = self.least.max(i128::from(min) - self.total);
        self.most = self.most.min(i128::from(max) - self.total);
    }

    fn add(&mut self, delta: i64, floor: Option<i64>, cap: Option<i64>) {
        self.total += i128::from(delta);
        let (floor, cap) = (floor.filter(|_| delta < 0), cap.filter(|_| delta > 0));
        self.require(floor.unwrap_or(i64::MIN), cap.unwrap_or(i64::MAX));
        let most = cap.map(|cap| i128::from(cap) - self.total);
        self.most_with_held = self.most_with_held.into_iter().chain(most).min();
    }

    fn increment(&self, key: &Key) -> Option<Increment> {
        let without_overflow = (LEAST.max(LEAST - self.total), MOST.min(MOST - self.total));
        let is_plain = (self.least, self.most) == without_overflow && self.most_with_held.is_none();
        let after = |before: i128| i64::try_from((before + self.total).min(MOST)).ok();
        let bounds = Bounds {
            least: after(self.least).filter(|_| self.least <= self.most)?,
            most: after(self.most)?,
            most_with_held: self.most_with_held.map_or(Some(i64::MAX), after)?,
        };
        Some(Increment {
            key: key.clone(),
            delta: self.total.try_into().ok()?,
            versions: self.versions,
            bounds: (!is_plain).then_some(bounds),
        })
    }
}
