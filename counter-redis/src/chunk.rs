//! What the cache must learn from a write-behind chunk that passes through it.

use counter_core::{Key, Result, limits::CHUNK_KEYS, settle::Chunk};

pub(crate) fn changed_keys(chunk: &Chunk) -> Vec<&Key> {
    let held = chunk.holds().iter().map(|request| request.key());
    let mut keys = Vec::from_iter(chunk.deltas().iter().map(|(key, _)| key).chain(held));
    keys.sort();
    keys.dedup();
    keys
}

/// The same chunk, also reading the keys that it changes, and those of them that do not fit.
pub(crate) fn also_reading_deltas(chunk: &Chunk) -> Result<(Chunk, Vec<Key>)> {
    let mut already_read: Vec<&Key> = chunk.reads().iter().collect();
    already_read.sort_unstable();
    let changed = changed_keys(chunk).into_iter();
    let added = changed.filter(|key| already_read.binary_search(key).is_err());
    let mut reads: Vec<Key> = chunk.reads().iter().chain(added).cloned().collect();
    let unread = reads.split_off(reads.len().min(CHUNK_KEYS));
    Ok((chunk.clone().with_reads(reads)?, unread))
}
