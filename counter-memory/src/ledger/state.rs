//! What the ledger holds, and how its locks are taken.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::Hasher,
    sync::{Arc, OnceLock},
};

use counter_core::{Error, Key, Selection, settle::WriterId};
use foldhash::{SharedSeed, fast::FoldHasher};
use tokio::sync::Notify;

use super::{
    aside::Aside,
    load::{Load, Weight},
    lock::{Guard, Lock},
    shard::{Pending, Shard},
    sync::{Mutex, MutexGuard},
    ties::Ties,
};
use crate::{WriteBehindConfig, clean::CleanCache, frozen::Frozen, records::Tail};

pub(crate) const SHARDS: usize = 64;

/// Why the ledger cannot answer a call now. Nothing changed.
pub(crate) enum Obstacle {
    /// A value has to be loaded.
    Unloaded,
    /// A write of the key is in flight. Try again after [`Ledger::progress`].
    Busy,
    /// The memory bound is reached. Try again after [`Ledger::progress`].
    Full,
    /// The flusher has been asked for units of escrow. Try again after [`Ledger::progress`].
    NoUnits,
    /// The key's hold is lent to the store. Have it [back](Ledger::reclaim), and then as for `Busy`.
    Lent,
    /// Only the backing store knows the answer.
    Direct,
    Refused(Error),
}

pub(crate) struct Ledger {
    pub(super) shards: [Lock<Shard>; SHARDS],
    pub(super) book: Padded<Mutex<Book>>,
    pub(crate) load: Load,
    /// Locked last.
    pub(super) renewals: Mutex<BTreeSet<Key>>,
    seed: SharedSeed,
    pub(super) clean: Arc<dyn CleanCache>,
    refusal: OnceLock<Error>,
    pub(super) journaled: bool,
    pub(super) chunk_keys: usize,
    /// Wakes the flusher.
    pub(crate) flusher: Notify,
    /// Tells every waiting call that something has changed.
    pub(crate) progress: Notify,
}

/// Has a cache line to itself, so that writing it does not slow those who read its neighbours.
#[repr(align(64))]
pub(super) struct Padded<T>(pub(super) T);

/// The state that spans keys.
pub(super) struct Book {
    pub(super) writer: WriterId,
    /// The number of the last confirmed chunk. The queue's chunks follow it.
    pub(super) confirmed: u64,
    pub(super) queue: VecDeque<Frozen>,
    pub(super) aside: Aside,
    /// How often keys that were locked have come free.
    pub(super) releases: u64,
    pub(super) ties: Ties,
    /// Whether the first chunk is on its way now.
    pub(super) sending: bool,
    /// Whether an earlier attempt may have applied the first chunk, or still may.
    pub(super) in_doubt: bool,
    /// Whether a failing `close` has forbidden further attempts.
    pub(super) barred: bool,
    /// Whether another process has flushed as this writer.
    pub(super) usurped: bool,
    pub(super) journal: Option<Tail>,
}

impl Ledger {
    pub(crate) fn new(
        config: &WriteBehindConfig,
        load: Load,
        clean: Arc<dyn CleanCache>,
        seed: u64,
        writer: WriterId,
        confirmed: u64,
    ) -> Self {
        let book = Book {
            writer,
            confirmed,
            queue: VecDeque::new(),
            aside: Aside::default(),
            releases: 0,
            ties: Ties::default(),
            sending: false,
            in_doubt: false,
            barred: false,
            usurped: false,
            journal: None,
        };
        Self {
            shards: std::array::from_fn(|_| Lock::default()),
            book: Padded(Mutex::new(book)),
            load,
            renewals: Mutex::default(),
            seed: SharedSeed::from_u64(seed),
            clean,
            refusal: OnceLock::new(),
            journaled: false,
            chunk_keys: config.chunk_keys,
            flusher: Notify::new(),
            progress: Notify::new(),
        }
    }

    #[inline]
    pub(super) fn hash(&self, key: &Key) -> u64 {
        let mut hasher = FoldHasher::with_seed(0, &self.seed);
        hasher.write(key.encoded().as_bytes());
        hasher.finish()
    }

    /// From bits that the shard's own table does not use.
    #[inline]
    pub(super) fn shard_index(hash: u64) -> usize {
        (hash >> 40) as usize % SHARDS
    }

    #[inline]
    pub(super) fn lock(&self, key: &Key) -> (u64, Guard<'_, Shard>) {
        let hash = self.hash(key);
        (hash, self.shards[Self::shard_index(hash)].lock())
    }

    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        self.book.0.lock()
    }

    pub(super) fn entry<'a>(&self, shard: &'a mut Shard, hash: u64, key: &Key) -> &'a mut Pending {
        let rehash = |(other, _): &(Key, Pending)| self.hash(other);
        let entry = shard.pending.entry(hash, |(other, _)| other == key, rehash);
        let entry = entry.or_insert_with(|| {
            self.grow(self.load.of_key(key));
            (key.clone(), Pending::default())
        });
        &mut entry.into_mut().1
    }

    pub(super) fn forget(&self, shard: &mut Shard, hash: u64, key: &Key) {
        if let Ok(entry) = shard.pending.find_entry(hash, |(other, _)| other == key) {
            entry.remove();
            self.load.remove(self.load.of_key(key));
        }
    }

    pub(super) fn grow(&self, weight: Weight) {
        if self.load.add(weight) {
            self.flusher.notify_one();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.load.is_empty()
    }

    pub(crate) fn is_pending(&self, key: &Key) -> bool {
        let (hash, mut shard) = self.lock(key);
        shard.find(hash, key).is_some() || shard.account(key).is_some()
    }

    /// At most `most` of the selected keys that have a delta, or may have draws.
    pub(crate) fn pending_in(&self, selection: &Selection, most: usize) -> Vec<Key> {
        let mut keys = Vec::new();
        for shard in self.shards.iter() {
            let (shard, room) = (shard.lock(), most - keys.len());
            let lent = shard
                .watched
                .iter()
                .filter(|(_, watch)| watch.may_be_lent());
            let all = (shard.pending.iter().map(|(key, _)| key)).chain(lent.map(|(key, _)| key));
            keys.extend(
                all.filter(|key| selection.contains(key))
                    .take(room)
                    .cloned(),
            );
        }
        keys
    }

    pub(crate) fn pending_keys(&self) -> usize {
        let shards = self.shards.iter();
        shards.map(|shard| shard.lock().pending.len()).sum()
    }

    pub(crate) fn writer(&self) -> WriterId {
        self.book().writer
    }

    /// Refuses every later call. The first reason stays.
    pub(crate) fn shut(&self, reason: Error) {
        self.refusal.get_or_init(|| reason);
        for shard in &self.shards {
            shard.lock().shut = true;
        }
        self.progress.notify_waiters();
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn check_shard(&self, shard: &Shard) -> Result<(), Obstacle> {
        if shard.shut {
            self.check_open().map_err(Obstacle::Refused)?;
        }
        Ok(())
    }

    /// Gives back the memory of tables that a flush has emptied.
    pub(crate) fn shrink(&self) {
        for shard in &self.shards {
            let pending = &mut shard.lock().pending;
            // `capacity` would not do: it leaves out the buckets of removed keys.
            if pending.num_buckets() > 64.max(8 * pending.len()) {
                pending.shrink_to(2 * pending.len(), |(key, _)| self.hash(key));
            }
        }
    }
}
