//! Threads add while flushes, loads, direct writes and `close` race with them.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use counter_core::{Batch, Counters, ErrorKind, Key, Result};
use counter_memory::JournalMode;
use tokio::runtime::{Handle, Runtime};

use crate::{
    remote::Fate,
    stack::{Database, NO_JOURNAL, Stack, WRITTEN, eventually, keys, restless},
};

const THREADS: u64 = 4;
const KEYS: usize = 40;
const CHUNKS: usize = 200;

struct Tally {
    key: Key,
    started: AtomicI64,
    acknowledged: AtomicI64,
}

/// Adds until the store is closed. Each value seen must hold every add that had been acknowledged.
async fn add_until_closed(store: &Counters, tallies: &[Tally], seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        // Half of the calls go to one hot key.
        let tally = &tallies[random.usize(..KEYS) * random.usize(..2)];
        let (key, other) = (&tally.key, &tallies[random.usize(..KEYS)].key);
        let before = tally.acknowledged.load(SeqCst);
        tally.started.fetch_add(1, SeqCst);
        let seen = match random.u8(..100) {
            0 => Some(store.add_capped(key, 1, i64::MAX).await?.value()),
            1..5 => {
                let batch = Batch::new().add(key, 1).add(other, 0);
                Some(store.apply(batch).await?.value())
            }
            5..15 => Some(store.add(key, 1).await?),
            _ => store.record(key, 1).await.map(|()| None)?,
        };
        tally.acknowledged.fetch_add(1, SeqCst);
        let seen = match seen {
            None if random.u8(..10) == 0 => Some(store.get(key).await?),
            seen => seen,
        };
        let allowed = before + 1..=tally.started.load(SeqCst);
        assert!(
            seen.is_none_or(|seen| allowed.contains(&seen)),
            "{key} read {seen:?}, outside {allowed:?}"
        );
    }
}

fn adds_are_conserved(database: Database, journal: Option<JournalMode>) -> Result<()> {
    let (runtime, stack) = (Runtime::new().unwrap(), Stack::new(database, journal));
    let millisecond = Duration::from_millis(1);
    let config = restless().chunk_keys(8).max_pending_keys(30).cached_keys(5);
    let config = config
        .flush_interval(millisecond)
        .refresh_interval(millisecond);
    let (store, remote) = runtime.block_on(stack.open(0, config))?;
    let tallies = Vec::from_iter(keys(KEYS).into_iter().map(|key| Tally {
        key,
        started: AtomicI64::new(0),
        acknowledged: AtomicI64::new(0),
    }));
    let fate = |turn| [Fate::Delivered, Fate::ReplyLost][usize::from(turn % 50 == 20)];
    remote.link().fates = (0..CHUNKS).map(fate).collect();

    let has_failed = AtomicBool::new(false);
    let add = |runtime: &Handle, seed| {
        let ended = runtime.block_on(add_until_closed(&store, &tallies, seed));
        let error = ended.unwrap_err();
        has_failed.fetch_or(error.kind() != ErrorKind::Closed, SeqCst);
        assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
    };
    thread::scope(|scope| {
        for seed in 0..THREADS {
            let (add, runtime) = (&add, runtime.handle());
            scope.spawn(move || add(runtime, seed));
        }
        runtime.block_on(async {
            let is_enough = async || {
                store.flush().await.unwrap();
                remote.link().chunks.len() >= CHUNKS || has_failed.load(SeqCst)
            };
            eventually("many flushes", is_enough).await;
            store.close().await
        })
    })?;

    assert_eq!(remote.link().faults, CHUNKS / 50);
    let acknowledged = Vec::from_iter(tallies.iter().map(|it| it.acknowledged.load(SeqCst)));
    assert!(acknowledged[0] > 0);
    assert_eq!(runtime.block_on(stack.stored(&keys(KEYS)))?, acknowledged);
    Ok(())
}

#[test]
fn in_memory() -> Result<()> {
    adds_are_conserved(Database::Volatile, NO_JOURNAL)
}

#[test]
fn with_a_journal() -> Result<()> {
    adds_are_conserved(Database::Volatile, WRITTEN)
}

#[test]
fn over_sqlite() -> Result<()> {
    adds_are_conserved(Database::Sqlite, NO_JOURNAL)
}
