//! Where loaded values are kept.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Key, Reading};
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;

/// A value from the backing store, with this process's confirmed deltas since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub(crate) reading: Reading,
    /// When it was asked for, so it holds every write that was complete by then.
    pub(crate) as_of: Duration,
    /// It counts only while its shard is in this era.
    pub(crate) era: u32,
    /// Whether it came with a refusal of units. Only then has the store expired every reservation
    /// that was due.
    pub(crate) has_no_room: bool,
}

/// A map that may forget any entry at any time.
pub trait CleanCache: Send + Sync + 'static {
    /// The last value inserted, unless it was removed or forgotten.
    fn get(&self, key: &Key) -> Option<Loaded>;

    /// Replaces the key's value.
    fn insert(&self, key: &Key, loaded: Loaded);

    /// Forgets the key.
    fn remove(&self, key: &Key);
}

/// The shipped [`CleanCache`].
#[derive(Debug)]
pub struct MokaCache(Cache<Key, Loaded>);

impl MokaCache {
    /// A cache of about this many keys.
    pub fn new(keys: u64) -> Self {
        // The default policy turns newcomers away when full, so a key that has just become hot
        // would be loaded again and again.
        let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self(builder.max_capacity(keys).build())
    }
}

impl CleanCache for MokaCache {
    fn get(&self, key: &Key) -> Option<Loaded> {
        self.0.get(key)
    }

    fn insert(&self, key: &Key, loaded: Loaded) {
        self.0.insert(key.clone(), loaded);
    }

    fn remove(&self, key: &Key) {
        self.0.invalidate(key);
    }
}

/// A [`CleanCache`] for checkers, which forgets only what its owner takes out.
#[derive(Debug, Default)]
pub struct MapCache(pub Mutex<BTreeMap<Key, Loaded>>);

impl CleanCache for MapCache {
    fn get(&self, key: &Key) -> Option<Loaded> {
        self.0.lock().get(key).copied()
    }

    fn insert(&self, key: &Key, loaded: Loaded) {
        self.0.lock().insert(key.clone(), loaded);
    }

    fn remove(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
