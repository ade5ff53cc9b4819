use counter_core::Key;

use super::{Deltas, Hold};

/// The contents of a numbered chunk. Both lists are in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frozen {
    pub(crate) deltas: Deltas,
    pub(crate) holds: Vec<Hold>,
}

/// One key's places in the lists of a chunk.
pub(super) struct Part<'a> {
    pub(super) key: &'a Key,
    pub(super) delta: Option<usize>,
    pub(super) hold: Option<usize>,
}

impl Frozen {
    fn delta_of(&self, key: &Key) -> Option<usize> {
        self.deltas.binary_search_by(|it| it.0.cmp(key)).ok()
    }

    fn hold_of(&self, key: &Key) -> Option<usize> {
        self.holds
            .binary_search_by(|it| it.request.key().cmp(key))
            .ok()
    }

    /// Each key once.
    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let changed = self
            .deltas
            .iter()
            .enumerate()
            .map(|(index, (key, _))| Part {
                key,
                delta: Some(index),
                hold: self.hold_of(key),
            });
        let held = self.holds.iter().enumerate().map(|(index, hold)| Part {
            key: hold.request.key(),
            delta: None,
            hold: Some(index),
        });
        changed.chain(held.filter(|part| self.delta_of(part.key).is_none()))
    }

    /// Lowers the key's delta by up to `units`, and tells by how much.
    pub(super) fn lower(&mut self, key: &Key, units: i64) -> i64 {
        let Some(delta) = self.delta_of(key) else {
            return 0;
        };
        let before = self.deltas[delta].1;
        self.deltas[delta].1 = before.saturating_sub(units);
        before - self.deltas[delta].1
    }
}
