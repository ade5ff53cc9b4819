//! What a chunk holds.

use std::collections::BTreeSet;

use counter_core::{Key, settle::HoldRequest};

/// Deltas with each key once.
pub(crate) type Deltas = Vec<(Key, i64)>;

/// A request as it stands in a chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub(crate) request: HoldRequest,
    /// The part of the chunk's delta that was spent from the hold.
    pub(crate) spent: i64,
}

/// The contents of a chunk. Deltas and holds are in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frozen {
    pub(crate) deltas: Deltas,
    pub(crate) holds: Vec<Hold>,
    /// The groups of keys whose deltas must be stored together.
    pub(crate) ties: Vec<Vec<Key>>,
}

/// One key's places in the lists of a chunk.
pub(crate) struct Part<'a> {
    pub(crate) key: &'a Key,
    pub(crate) delta: Option<usize>,
    pub(crate) hold: Option<usize>,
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

    pub(crate) fn is_empty(&self) -> bool {
        self.deltas.is_empty() && self.holds.is_empty()
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        self.delta_of(key).is_some() || self.hold_of(key).is_some()
    }

    /// The deltas of each group of tied keys.
    pub(crate) fn batches(&self) -> impl Iterator<Item = Deltas> {
        let delta = |key| Some(self.deltas[self.delta_of(key)?].clone());
        (self.ties.iter()).map(move |group| group.iter().filter_map(delta).collect())
    }

    /// What has nothing to do with these keys, and the rest.
    pub(crate) fn split(self, keys: &BTreeSet<Key>) -> (Self, Self) {
        if keys.is_empty() {
            return (self, Self::default());
        }
        let (mut free, mut rest) = (Self::default(), Self::default());
        let is_free = |group: &Vec<Key>| !group.iter().any(|key| keys.contains(key));
        (free.ties, rest.ties) = self.ties.into_iter().partition(is_free);
        let tied = BTreeSet::from_iter(rest.ties.iter().flatten());
        let is_free = |key: &Key| !keys.contains(key) && !tied.contains(key);
        (free.deltas, rest.deltas) = self.deltas.into_iter().partition(|it| is_free(&it.0));
        (free.holds, rest.holds) =
            (self.holds.into_iter()).partition(|it| is_free(it.request.key()));
        (free, rest)
    }

    /// Each key once.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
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
    pub(crate) fn lower(&mut self, key: &Key, units: i64) -> i64 {
        let Some(delta) = self.delta_of(key) else {
            return 0;
        };
        let before = self.deltas[delta].1;
        self.deltas[delta].1 = before.saturating_sub(units);
        before - self.deltas[delta].1
    }
}
