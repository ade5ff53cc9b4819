//! The reference model: what one store in one thread should answer.
//!
//! It is a plain map, and shares no logic with [`counter_core::rules`], so that the two can
//! disagree. It has no versions and no clock.

mod batches;
mod feeds;
mod lists;
mod periods;
mod reservations;
mod state;

use std::collections::BTreeSet;

use counter_core::{
    Batch, Key, Operation, Origin, Outcome, Reading, Retirement, TokenUse, settle::WriterId,
};

use self::batches::{Stop, is_within_limits, without_hints};
pub(super) use self::periods::CALENDAR;
pub use self::state::Model;

impl Model {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// A counter's value, or `None` if it is absent.
    pub fn value(&self, key: &Key) -> Option<i64> {
        self.values.get(key).copied()
    }

    /// A counter's reading, at version 0.
    pub fn read(&self, key: &Key) -> Reading {
        let written = |value| Reading::new(value, 0);
        let reading = self.value(key).map_or(Reading::absent(0), written);
        reading.with_held(self.held(key))
    }

    /// A counter's members, in the order of their bytes.
    pub fn members(&self, key: &Key) -> Vec<String> {
        let own = self.members.iter().filter(|(counter, _)| counter == key);
        let mut members = Vec::from_iter(own.map(|(_, member)| member.clone()));
        members.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
        members
    }

    /// The units of a counter that a writer holds.
    pub fn hold(&self, writer: WriterId, key: &Key) -> i64 {
        self.holds.get(&(key.clone(), writer)).copied().unwrap_or(0)
    }

    /// Replaces a writer's hold. How many units to grant is each store's own choice.
    pub fn set_hold(&mut self, writer: WriterId, key: &Key, units: i64) {
        self.holds.insert((key.clone(), writer), units);
        self.holds.retain(|_, units| *units != 0);
    }

    /// Lends a writer's hold to the store, if it has one.
    pub fn lend(&mut self, writer: WriterId, key: &Key) {
        if self.hold(writer, key) > 0 {
            self.loans.insert((key.clone(), writer), 0);
        }
    }

    /// Ends the loan of a hold, if there is one, and moves the drawn units into the counter.
    pub fn end_loan(&mut self, writer: WriterId, key: &Key) {
        if let Some(drawn @ 1..) = self.loans.remove(&(key.clone(), writer)) {
            self.set_hold(writer, key, self.hold(writer, key) - drawn);
            *self.values.entry(key.clone()).or_default() += drawn;
        }
    }

    /// Applies a batch whose add to `key` draws on the writer's hold. `None` if that does not cover it.
    pub fn draw(&mut self, batch: &Batch, writer: WriterId, key: &Key) -> Option<Outcome> {
        if batch
            .token_text()
            .is_some_and(|it| self.tokens.contains_key(it))
        {
            return self.apply(batch);
        }
        let drawn = *self.loans.get(&(key.clone(), writer))?;
        // The batch meets the counter as it would be if the writer had given its hold back.
        let mut after = self.clone();
        after.end_loan(writer, key);
        after.set_hold(writer, key, 0);
        let before = after.read(key).value();
        let outcome = after.apply(batch)?;
        let drawn = drawn + after.read(key).value() - before;
        if drawn > self.hold(writer, key) {
            return None;
        }
        after.values.remove(key);
        after
            .values
            .extend(self.value(key).map(|it| (key.clone(), it)));
        after.holds.clone_from(&self.holds);
        after.loans.insert((key.clone(), writer), drawn);
        *self = after;
        Some(outcome)
    }

    /// Registers a writer.
    pub fn open_writer(&mut self, writer: WriterId) {
        self.writers.insert(writer, None);
    }

    /// Hears a chunk's origin, whatever becomes of the chunk.
    pub fn hear(&mut self, writer: WriterId, origin: Option<&Origin>) {
        if let (Some(kept), Some(origin)) = (self.writers.get_mut(&writer), origin) {
            *kept = Some(origin.clone());
        }
    }

    /// Notes a request that a writer flush. Its number is each store's own choice.
    pub fn ask_to_flush(&mut self, writer: WriterId, request: u64) {
        self.flushes.entry(writer).or_default().0 = request;
    }

    /// Hears that a writer has met a request to flush. One that was never made counts as the latest.
    pub fn hear_flushed(&mut self, writer: WriterId, request: u64) {
        let (asked, done) = self.flushes.entry(writer).or_default();
        *done = request.clamp(*done, *asked);
    }

    /// The latest request to flush that a writer was sent, and the latest that it has met.
    pub fn flushes(&self, writer: WriterId) -> (u64, u64) {
        self.flushes.get(&writer).copied().unwrap_or_default()
    }

    /// What became of the batch that first used a token. The readings are at version 0.
    pub fn token_use(&self, token: &str) -> Option<TokenUse> {
        self.tokens.get(token).map(|(_, outcome)| outcome.into())
    }

    /// The writers that are not retired, by id, with their origins.
    pub fn writers(&self) -> Vec<(WriterId, Option<Origin>)> {
        self.writers.clone().into_iter().collect()
    }

    /// Ends a writer's holds, and returns the units charged or released of each. A lent one is not charged.
    pub fn retire(&mut self, writer: WriterId, how: Retirement) -> Vec<(Key, i64)> {
        self.writers.remove(&writer);
        let ended = self
            .holds
            .iter()
            .filter(|((_, holder), _)| *holder == writer);
        let mut ended = Vec::from_iter(ended.map(|((key, _), _)| (key.clone(), 0)));
        for (key, units) in &mut ended {
            let was_lent = self.loans.contains_key(&(key.clone(), writer));
            self.end_loan(writer, key);
            let left = self.holds.remove(&(key.clone(), writer)).unwrap_or(0);
            if how == Retirement::Release || !was_lent {
                *units = left;
            }
            if how == Retirement::Charge && !was_lent {
                self.charge(key, left);
            }
        }
        ended
    }

    fn held(&self, key: &Key) -> i64 {
        let holds = self.holds.iter().filter(|((held, _), _)| held == key);
        let held =
            holds.map(|(_, units)| i128::from(*units)).sum::<i128>() + self.reservations.held(key);
        held.try_into().unwrap_or(i64::MAX)
    }

    /// Applies a batch. The readings are at version 0. `None` stands for an
    /// [`Invalid`](counter_core::ErrorKind::Invalid) error.
    pub fn apply(&mut self, batch: &Batch) -> Option<Outcome> {
        if !is_within_limits(batch) {
            return None;
        }
        let (operations, token) = (batch.operations(), batch.token_text());
        if let Some((first, outcome)) = token.and_then(|token| self.tokens.get(token)) {
            return (*first == without_hints(batch)).then(|| outcome.clone().into_replay());
        }
        let outcome = match self.run(operations) {
            Ok(is_late) => Outcome::applied(self.readings(operations)).with_late(is_late),
            Err(Stop::Refused(refusal, is_late)) => {
                Outcome::refused(refusal, self.readings(operations)).with_late(is_late)
            }
            Err(Stop::Invalid) => return None,
        };
        if let Some(token) = token {
            let first = (without_hints(batch), outcome.clone());
            self.tokens.insert(token.to_owned(), first);
        }
        Some(outcome)
    }

    fn readings(&self, operations: &[Operation]) -> Vec<(Key, Reading)> {
        let mut seen = BTreeSet::new();
        let keys = operations.iter().map(Operation::key);
        keys.filter(|&key| seen.insert(key))
            .map(|key| (key.clone(), self.read(key)))
            .collect()
    }
}

/// The outcome as the model would give it: with every version 0.
pub fn without_versions(outcome: &Outcome) -> Outcome {
    let readings = outcome.readings().iter();
    let readings = readings.map(|(key, reading)| (key.clone(), without_version(*reading)));
    let plain = match outcome.refusal() {
        Some(refusal) => Outcome::refused(refusal, readings.collect()),
        None => Outcome::applied(readings.collect()),
    }
    .with_late(outcome.is_late());
    if outcome.is_replay() {
        return plain.into_replay();
    }
    plain
}

/// The refusal, the readings at version 0, and whether it was late.
pub(super) fn use_without_versions(first: &TokenUse) -> (TokenUse, bool) {
    let readings = first.readings().iter().copied().map(without_version);
    (
        TokenUse::new(first.refusal(), readings.collect()),
        first.is_late(),
    )
}

pub(super) fn without_version(reading: Reading) -> Reading {
    let plain = if reading.exists() {
        Reading::new(reading.value(), 0)
    } else {
        Reading::absent(0)
    };
    plain.with_held(reading.held())
}
