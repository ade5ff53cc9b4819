use counter_core::Key;
use moka::{policy::EvictionPolicy, sync::Cache};

use crate::protocol::{CleanCache, Loaded};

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
