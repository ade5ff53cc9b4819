//! Which keys' live deltas must be stored together, so that no batch is split.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use counter_core::Key;
use foldhash::fast::RandomState;

/// The keys of the live batches, in groups. Batches that share a key are in one group, as their
/// adds to it are summed.
#[derive(Default)]
pub(super) struct Ties {
    group_of: HashMap<Key, u64, RandomState>,
    groups: BTreeMap<u64, Vec<Key>>,
    last_group: u64,
}

impl Ties {
    /// How many keys are tied.
    pub(super) fn len(&self) -> usize {
        self.group_of.len()
    }

    /// Makes one group of a batch's keys and all that are tied to them.
    pub(super) fn tie(&mut self, batch: &[(Key, i64)]) {
        let known = batch.iter().filter_map(|(key, _)| self.group_of.get(key));
        // The largest group takes in the others, so that few keys move.
        let largest = known.max_by_key(|group| self.groups.get(group).map(Vec::len));
        let target = largest.copied().unwrap_or_else(|| {
            self.last_group += 1;
            self.last_group
        });
        for (key, _) in batch {
            let moved = match self.group_of.get(key) {
                Some(&group) if group == target => continue,
                Some(group) => self.groups.remove(group).unwrap_or_default(),
                None => vec![key.clone()],
            };
            (self.group_of).extend(moved.iter().map(|key| (key.clone(), target)));
            self.groups.entry(target).or_default().extend(moved);
        }
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Vec<Key>> {
        self.groups.values()
    }

    pub(super) fn take_all(&mut self) -> Vec<Vec<Key>> {
        self.group_of.clear();
        mem::take(&mut self.groups).into_values().collect()
    }

    /// Takes out the group that has this key.
    pub(super) fn take_group(&mut self, key: &Key) -> Option<Vec<Key>> {
        let group = self.groups.remove(self.group_of.get(key)?)?;
        for key in &group {
            self.group_of.remove(key);
        }
        Some(group)
    }
}
