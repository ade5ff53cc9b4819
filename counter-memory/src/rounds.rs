//! A round is one pass over every key that has a live delta.

use std::{collections::BTreeSet, mem};

use counter_core::{Key, protocol::Clock};

use crate::{ledger::SHARDS, shared::Shared};

/// Keys are sorted about this many at a time: ten million at once would hold up a thread for seconds.
const RUN_KEYS: usize = 50_000;

/// Puts every live delta into a chunk.
pub(crate) async fn freeze_all(shared: &Shared) {
    let mut keys = begin_round(shared, None).await.peekable();
    while keys.peek().is_some() {
        let part = keys.by_ref().take(shared.config.chunk_keys);
        shared.ledger.cut(&Vec::from_iter(part));
        shared.clock.yield_now().await;
    }
}

/// The keys to flush, in order: a chunk of neighbours touches few pages of the database.
pub(crate) async fn begin_round(
    shared: &Shared,
    errand: Option<&BTreeSet<Key>>,
) -> impl Iterator<Item = Key> + use<> {
    let (mut runs, mut keys) = (Vec::new(), Vec::new());
    for shard in 0..SHARDS {
        shared.ledger.begin_round(shard, errand, &mut keys);
        let is_long = keys.len() >= RUN_KEYS;
        if is_long || shard + 1 == SHARDS {
            keys.sort_unstable();
            keys.dedup();
            keys.shrink_to_fit();
            runs.push(mem::take(&mut keys));
        }
        if is_long {
            shared.clock.yield_now().await;
        }
    }
    itertools::kmerge(runs)
}
