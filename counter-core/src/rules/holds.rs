//! A writer's holds change together with the sums of held units in their counters' rows.

use std::collections::BTreeMap;

use super::{Effects, Row};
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
pub(crate) fn stated(chunk: &Chunk, held: &BTreeMap<Key, i64>) -> Vec<i64> {
    let units = |key| held.get(key).copied().unwrap_or(0);
    chunk.holds().iter().map(|it| units(it.key())).collect()
}

/// Decides the chunk's requests, given each one's present hold and its row after the chunk's deltas.
/// It leaves the new holds in `holds`.
pub(crate) fn grant(chunk: &Chunk, holds: &mut [i64], rows: Vec<Row>) -> Effects {
    let mut effects = Effects::default();
    for ((request, units), row) in chunk.holds().iter().zip(holds).zip(rows) {
        let granted = request.grant(*units, row.reading);
        *units = granted.0;
        effects.change_hold(chunk.writer(), request.key(), row, granted);
    }
    effects
}

/// Ends all the holds of a writer that is being retired, given their counters' rows.
pub(crate) fn end(
    writer: WriterId,
    how: Retirement,
    held: &BTreeMap<Key, i64>,
    rows: Vec<Row>,
) -> Effects {
    let mut effects = Effects::default();
    for ((key, units), row) in held.iter().zip(rows) {
        effects.change_hold(writer, key, row, (0, how.end_hold(*units, row.reading)));
    }
    effects
}

impl Effects {
    fn change_hold(&mut self, writer: WriterId, key: &Key, row: Row, new: (i64, Reading)) {
        let (units, reading) = new;
        if !reading.exists() && reading.held() == 0 {
            self.sweep.push(key.clone());
        }
        if reading != row.reading {
            self.holds.push((writer, key.clone(), units));
            self.counters.push((key.clone(), Row { reading, ..row }));
        }
    }
}
