//! What waits for a row that another transaction keeps locked, while the rest is flushed.
//!
//! Adds commute, so a frozen delta may leave its chunk and be stored later, with those that are
//! tied to it. A key's requests for units do not: once one is set aside, the later ones follow it.

use std::collections::BTreeSet;

use counter_core::Key;

use crate::frozen::Frozen;

#[derive(Default)]
pub(super) struct Aside {
    /// The keys that the store has named, and has not found free since.
    pub(super) locked: BTreeSet<Key>,
    /// Those, and the keys of the requests in `chunks`. Nothing of theirs enters the queue.
    pub(super) stuck: BTreeSet<Key>,
    /// They have no numbers, and are certainly not stored.
    pub(super) chunks: Vec<Frozen>,
}

impl Aside {
    pub(super) fn is_stuck(&self, key: &Key) -> bool {
        self.stuck.contains(key)
    }

    /// The part of a chunk that can be sent, and the part that has to wait.
    pub(super) fn split(&mut self, frozen: Frozen) -> [Option<Frozen>; 2] {
        let (free, waiting) = frozen.split(&self.stuck);
        let requested = waiting.holds.iter().map(|it| it.request.key().clone());
        self.stuck.extend(requested);
        [free, waiting].map(|part| (!part.is_empty()).then_some(part))
    }
}
