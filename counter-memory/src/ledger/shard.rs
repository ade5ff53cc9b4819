//! The state of each key, under its shard's lock.

use std::collections::BTreeMap;

use counter_core::Key;
use hashbrown::HashTable;

use super::account::Account;
use crate::clean::Loaded;

#[derive(Default)]
pub(super) struct Shard {
    /// Checked under the lock, so that no add slips in behind the last flush.
    pub(super) shut: bool,
    pub(super) pending: HashTable<(Key, Pending)>,
    pub(super) watched: BTreeMap<Key, Watch>,
    /// Spares a process that only records from asking the clean cache about each flushed key.
    pub(super) ever_loaded: bool,
    /// Goes up when all of its loaded values are outdated.
    pub(super) era: u32,
    last_epoch: u64,
}

/// A key's unconfirmed deltas. There may be ten million of these, so each byte counts.
#[derive(Clone, Copy, Default)]
pub(super) struct Pending {
    /// The sum of the adds that are in no chunk yet.
    pub(super) live: i64,
    /// The wrapping sum of its deltas in chunks.
    pub(super) frozen: i64,
    /// How many chunks hold it.
    pub(super) chunks: u32,
    /// Whether there are live adds. Their sum may be 0, and still creates the counter.
    pub(super) dirty: bool,
    /// Whether a live add came in a batch with another key.
    pub(super) tied: bool,
    /// Whether one of its chunks has been sent, so that the store may or may not hold it.
    pub(super) sent: bool,
    /// Whether `frozen` has wrapped, and so says nothing.
    pub(super) wrapped: bool,
}

const _: () = assert!(size_of::<(Key, Pending)>() <= 48);

/// A key that calls in progress need, or that this process holds units of.
pub(super) struct Watch {
    pub(super) calls: usize,
    /// Those of the calls that write straight to the backing store.
    pub(super) writers: usize,
    /// Those of the writers that could never have been buffered.
    pub(super) leaders: usize,
    /// Those of the writers that draw on the hold, and so need not have it given back.
    pub(super) drawers: usize,
    /// Those of the leaders that draw.
    pub(super) leading_drawers: usize,
    /// Changes whenever a write starts; see [`Ticket`](super::Ticket).
    pub(super) epoch: u64,
    /// What the clean cache was told, safe from eviction.
    pub(super) loaded: Option<Loaded>,
    pub(super) account: Option<Box<Account>>,
}

impl Watch {
    pub(super) fn may_be_lent(&self) -> bool {
        self.account.as_ref().is_some_and(|it| it.may_be_lent())
    }
}

impl Shard {
    #[inline]
    pub(super) fn find(&mut self, hash: u64, key: &Key) -> Option<&mut Pending> {
        let found = self.pending.find_mut(hash, |(other, _)| other == key);
        found.map(|(_, pending)| pending)
    }

    #[inline]
    pub(super) fn account(&mut self, key: &Key) -> Option<&mut Account> {
        self.watched.get_mut(key)?.account.as_deref_mut()
    }

    pub(super) fn accounts(&mut self) -> impl Iterator<Item = (&Key, &mut Account)> {
        let watches = self.watched.iter_mut();
        watches.filter_map(|(key, watch)| Some((key, watch.account.as_deref_mut()?)))
    }

    pub(super) fn unwatch_if_unused(&mut self, key: &Key) {
        let is_unused = |watch: &Watch| watch.calls == 0 && watch.account.is_none();
        if self.watched.get(key).is_some_and(is_unused) {
            self.watched.remove(key);
        }
    }

    /// Whether the store may or may not hold this key's deltas, as after a chunk has been sent.
    pub(super) fn is_sent(&mut self, hash: u64, key: &Key) -> bool {
        self.find(hash, key).is_some_and(|pending| pending.sent)
            || self.account(key).is_some_and(|account| account.in_doubt)
    }

    pub(super) fn next_epoch(&mut self) -> u64 {
        self.last_epoch += 1;
        self.last_epoch
    }

    /// Voids the tickets for this key.
    pub(super) fn disturb(&mut self, key: &Key) {
        let epoch = self.next_epoch();
        if let Some(watch) = self.watched.get_mut(key) {
            watch.epoch = epoch;
        }
    }
}

impl Pending {
    pub(super) fn freeze(&mut self, delta: i64) {
        let (frozen, wrapped) = self.frozen.overflowing_add(delta);
        self.frozen = frozen;
        self.wrapped |= wrapped;
        self.chunks += 1;
    }

    pub(super) fn thaw(&mut self, delta: i64) {
        let (frozen, wrapped) = self.frozen.overflowing_sub(delta);
        self.frozen = frozen;
        self.chunks -= 1;
        self.wrapped = (self.wrapped || wrapped) && self.chunks > 0;
        self.sent = false;
    }

    pub(super) fn take_live(&mut self) -> Option<i64> {
        self.tied = false;
        std::mem::take(&mut self.dirty).then(|| std::mem::take(&mut self.live))
    }

    /// The stored value with these deltas on top, if that is known to fit.
    #[inline]
    pub(super) fn on_top_of(&self, stored: i64) -> Option<i64> {
        let frozen = Some(self.frozen).filter(|_| !self.wrapped)?;
        stored.checked_add(frozen)?.checked_add(self.live)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_chunks_is_right_or_unknown_whatever_has_overflowed() {
        const DELTAS: [i64; 4] = [i64::MIN, -1, 1, i64::MAX];
        for choice in 0..DELTAS.len().pow(4) {
            let deltas = [0, 2, 4, 6].map(|shift| DELTAS[choice >> shift & 3]);
            let mut pending = Pending::default();
            deltas.into_iter().for_each(|it| pending.freeze(it));
            for (at, delta) in deltas.into_iter().enumerate() {
                let sum: i128 = deltas[at..].iter().copied().map(i128::from).sum();
                let told = pending.on_top_of(0);
                assert!(
                    told.is_none_or(|it| i128::from(it) == sum),
                    "{deltas:?} from {at}"
                );
                pending.thaw(delta);
            }
            assert_eq!(pending.on_top_of(7), Some(7));
        }
    }
}
