//! A writer's holds change together with the sums of held units in their counters' rows.

use std::collections::BTreeMap;

use super::{Effects, Hold, Row};
use crate::{
    Key, Reading, Retirement,
    settle::{Chunk, WriterId},
    sorted::sorted,
};

/// The keys of a chunk's requests for holds, in order.
pub(crate) fn requested(chunk: &Chunk) -> Vec<Key> {
    chunk.holds().iter().map(|it| it.key().clone()).collect()
}

/// The keys of a chunk's deltas and requests, in order.
pub(crate) fn all_keys(chunk: &Chunk) -> Vec<Key> {
    let changed = chunk.deltas().iter().map(|(key, _)| key.clone());
    sorted(changed.chain(requested(chunk)))
}

/// Whether a chunk's requests need rows that its deltas do not.
pub(crate) fn reach_further(chunk: &Chunk) -> bool {
    let has_delta = |key: &Key| chunk.deltas().binary_search_by(|it| it.0.cmp(key)).is_ok();
    !chunk.holds().iter().all(|it| has_delta(it.key()))
}

/// The writer's hold on the key of each of the chunk's requests.
pub(crate) fn stated(chunk: &Chunk, held: &BTreeMap<Key, Hold>) -> Vec<Hold> {
    let hold = |key| held.get(key).copied().unwrap_or_default();
    chunk.holds().iter().map(|it| hold(it.key())).collect()
}

/// The keys of the requests that held units may keep from being granted, given their rows.
pub(crate) fn crowded(chunk: &Chunk, rows: &[Row]) -> Vec<Key> {
    let requests = chunk.holds().iter().zip(rows).filter(|(request, row)| {
        let (need, _, cap) = request.ask();
        need > 0 && row.is_crowded(need.into(), cap)
    });
    requests.map(|(request, _)| request.key().clone()).collect()
}

impl Row {
    /// Whether some units are held, and so many more would then pass the cap.
    pub(super) fn is_crowded(&self, units: i128, cap: i64) -> bool {
        let (value, held) = (i128::from(self.reading.value()), self.reading.held());
        held > 0 && value + i128::from(held) + units > cap.into()
    }
}

/// Decides the chunk's requests, given each one's present hold and its row after the chunk's deltas.
/// It leaves the new holds in `holds`.
pub(crate) fn grant(chunk: &Chunk, holds: &mut [Hold], rows: Vec<Row>) -> Effects {
    let mut effects = Effects::default();
    for ((request, hold), row) in chunk.holds().iter().zip(holds).zip(rows) {
        let (own, reading) = hold.collect(row.reading);
        let (units, reading) = request.grant(own, reading);
        let drawn = (request.lends() && units > 0).then_some(0);
        let new = Hold { units, drawn };
        if std::mem::replace(hold, new) != new {
            (effects.holds).push((chunk.writer(), request.key().clone(), new));
        }
        effects.change_counter(request.key(), row, reading, 0);
    }
    effects
}

/// Ends all the holds of a writer that is being retired, given their counters' rows.
pub(crate) fn end(
    writer: WriterId,
    how: Retirement,
    held: &BTreeMap<Key, Hold>,
    rows: Vec<Row>,
) -> Effects {
    let mut effects = Effects::default();
    for ((key, hold), row) in held.iter().zip(rows) {
        let (own, reading) = hold.collect(row.reading);
        effects.holds.push((writer, key.clone(), Hold::default()));
        let ended = hold.ending(how).end_hold(own, reading);
        effects.change_counter(key, row, ended, ended.value() - reading.value());
    }
    effects
}

impl Hold {
    /// Memory spends nothing of a lent hold, so what is left of one is known to be unspent.
    fn ending(self, how: Retirement) -> Retirement {
        self.drawn.map_or(how, |_| Retirement::Release)
    }

    /// The units that its writer's retirement charges, or releases if that is how it is retired.
    pub(crate) fn ended(self, how: Retirement) -> i64 {
        match self.ending(how) == how {
            true => self.units - self.drawn.unwrap_or(0),
            false => 0,
        }
    }

    /// Moves the drawn units into the counter's value. Returns the units left, and the new reading.
    fn collect(self, reading: Reading) -> (i64, Reading) {
        let Some(drawn @ 1..) = self.drawn else {
            return (self.units, reading);
        };
        let value = reading.value().saturating_add(drawn);
        let held = reading.held().saturating_sub(drawn).max(0);
        (
            self.units - drawn,
            Reading::new(value, reading.version()).with_held(held),
        )
    }

    /// The counter as a draw on this hold is judged by it: with the drawn units, and only the holds of
    /// other writers. `None` if the hold is not lent, or that value would overflow.
    pub(super) fn for_a_draw(self, reading: Reading) -> Option<Reading> {
        let drawn = self.drawn?;
        let value = reading.value().checked_add(drawn)?;
        let value = (reading.exists() || drawn > 0).then_some(value);
        let others = reading.held().saturating_sub(self.units);
        Some(Reading::of(value, reading.version()).with_held(others))
    }

    /// `None` if it does not cover the draw.
    pub(super) fn after_drawing(self, units: i64) -> Option<Self> {
        let drawn = self
            .drawn?
            .checked_add(units)
            .filter(|it| *it <= self.units);
        drawn.map(|_| Self { drawn, ..self })
    }
}

impl Effects {
    fn change_counter(&mut self, key: &Key, row: Row, new: Reading, charged: i64) {
        if !new.exists() && new.held() == 0 {
            self.sweep.push(key.clone());
        }
        if new != row.reading {
            let reading = new.at_version(row.reading.version() + 1);
            let charged = row.charged.saturating_add(charged);
            self.counters.push((
                key.clone(),
                Row {
                    reading,
                    charged,
                    ..row
                },
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Result, settle::HoldRequest};

    /// Each crowded key costs a search for reservations that are due.
    #[test]
    fn a_request_is_crowded_only_if_held_units_keep_it_from_what_it_needs() -> Result<()> {
        for (value, held, need, is_crowded) in [
            (5, 4, 2, true),
            (5, 4, 1, false),
            (9, 0, 2, false),
            (9, 4, 0, false),
        ] {
            let request = HoldRequest::keeping(Key::new("n", 0)?, 0).asking(need, 8, 10);
            let chunk = Chunk::new(WriterId::new(1), 1, Vec::new(), Vec::new())?;
            let row = Row {
                reading: Reading::new(value, 1).with_held(held),
                ..Row::absent(0)
            };
            let keys = crowded(&chunk.with_holds(vec![request])?, &[row]);
            assert_eq!(!keys.is_empty(), is_crowded, "{value}, {held}, {need}");
        }
        Ok(())
    }

    #[test]
    fn a_lent_hold_is_never_charged_and_frees_what_was_not_drawn() {
        let ended = |drawn| {
            [Retirement::Charge, Retirement::Release].map(|how| Hold { units: 8, drawn }.ended(how))
        };
        assert_eq!([None, Some(3)].map(ended), [[8, 8], [0, 5]]);
    }

    #[test]
    fn a_row_is_swept_once_it_has_neither_a_value_nor_held_units() -> Result<()> {
        let held = BTreeMap::from([(
            Key::new("n", 0)?,
            Hold {
                units: 8,
                drawn: None,
            },
        )]);
        for (value, units, is_swept) in [(None, 8, true), (None, 9, false), (Some(0), 8, false)] {
            let row = Row {
                reading: Reading::of(value, 1).with_held(units),
                ..Row::absent(0)
            };
            let effects = end(WriterId::new(1), Retirement::Release, &held, vec![row]);
            assert_eq!(!effects.sweep.is_empty(), is_swept, "{value:?}, {units}");
        }
        Ok(())
    }
}
