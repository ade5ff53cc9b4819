//! How much the ledger holds, against its bounds, and since when.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use counter_core::{
    Key,
    protocol::{AnyClock, Clock},
};

use super::sync::{AtomicU64, AtomicUsize};
use crate::WriteBehindConfig;

/// A slot of 49 bytes in a table that has just doubled, and a place in a chunk or a round's list.
const KEY_BYTES: usize = 112 + 32;
/// A place in a further chunk, which may be a small one of its own.
const REPEAT_BYTES: usize = 128;
/// An account, its watch and its requests.
const ACCOUNT_BYTES: usize = 512;
/// A longer key is on the heap, behind two counts and the allocator's own word.
const INLINE_KEY: usize = 23;
const HEAP_HEAD: usize = 24;
/// What a record adds to its key.
const RECORD_BYTES: usize = 11;

/// What something counts for in each of the bounds.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    keys: usize,
    bytes: usize,
}

/// Has cache lines to itself, so that writing it does not slow those who read its neighbours.
#[repr(align(64))]
pub(crate) struct Load {
    keys: AtomicUsize,
    bytes: AtomicUsize,
    /// When the ledger last stopped being empty, in nanoseconds.
    since: AtomicU64,
    most: Weight,
    /// What starts a flush before its time.
    early: Weight,
    /// A rewrite of the journal copies every key.
    has_journal: bool,
    clock: AnyClock,
}

impl Load {
    pub(crate) fn new(config: &WriteBehindConfig, has_journal: bool, clock: AnyClock) -> Self {
        let (keys, bytes) = (config.max_pending_keys, config.byte_bound());
        Self {
            keys: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            since: AtomicU64::new(0),
            most: Weight { keys, bytes },
            early: Weight {
                keys: config.flush_keys.min(keys.div_ceil(2)),
                bytes: bytes.div_ceil(2),
            },
            has_journal,
            clock,
        }
    }

    fn weight(&self, key: &Key, keys: usize, bytes: usize) -> Weight {
        let length = key.encoded().len();
        let on_heap = (HEAP_HEAD + length).next_multiple_of(16) * usize::from(length > INLINE_KEY);
        let in_journal = (RECORD_BYTES + length) * usize::from(self.has_journal);
        let bytes = bytes + on_heap + in_journal;
        Weight { keys, bytes }
    }

    pub(super) fn of_key(&self, key: &Key) -> Weight {
        self.weight(key, 1 + key.encoded().len() / 128, KEY_BYTES)
    }

    /// Of each chunk that holds the key, past the first.
    pub(super) fn of_repeat(&self, key: &Key) -> Weight {
        self.weight(key, 1, REPEAT_BYTES)
    }

    pub(super) fn of_account(&self, key: &Key) -> Weight {
        self.weight(key, 4, ACCOUNT_BYTES)
    }

    /// Tells whether the flusher has to know.
    pub(super) fn add(&self, weight: Weight) -> bool {
        let keys = self.keys.fetch_add(weight.keys, SeqCst);
        let bytes = self.bytes.fetch_add(weight.bytes, SeqCst);
        if keys == 0 {
            self.since.store(self.clock.now().as_nanos() as u64, SeqCst);
        }
        let crosses = |before, added, line| before < line && before + added >= line;
        keys == 0
            || crosses(keys, weight.keys, self.early.keys)
            || crosses(bytes, weight.bytes, self.early.bytes)
    }

    pub(super) fn remove(&self, weight: Weight) {
        self.bytes.fetch_sub(weight.bytes, SeqCst);
        self.keys.fetch_sub(weight.keys, SeqCst);
    }

    fn reaches(&self, keys: usize, bytes: usize) -> bool {
        self.keys.load(SeqCst) >= keys || self.bytes() >= bytes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    /// Nothing in the ledger is older.
    pub(crate) fn since(&self) -> Duration {
        Duration::from_nanos(self.since.load(SeqCst))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.load(SeqCst) == 0
    }

    pub(crate) fn is_big_enough_to_flush(&self) -> bool {
        self.reaches(self.early.keys, self.early.bytes)
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.reaches(self.most.keys / 2, self.most.bytes / 2)
    }

    pub(super) fn is_full(&self) -> bool {
        self.reaches(self.most.keys, self.most.bytes)
    }

    /// The bound that is reached, in words.
    pub(crate) fn fullness(&self) -> String {
        let Weight { keys, bytes } = self.most;
        match self.bytes() >= bytes {
            true => format!("pending keys take the {bytes} bytes of max_pending_bytes"),
            false => format!("{keys} keys are pending"),
        }
    }
}
