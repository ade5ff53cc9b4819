//! A ledger in front of a store that answers at once, and the steps of the flusher and the journal.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, CounterStore, Key, StoreId,
    protocol::{AnyClock, TokioClock},
    settle::{Standing, WriterId},
};
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::{
    JournalMode, VolatileStore, WriteBehindConfig,
    clean::MapCache,
    journal::replay,
    ledger::{Ledger, Load, Obstacle, Role, SHARDS, Spend, Tolerance},
    records::{Contents, Tail},
};

pub(super) const NOW: Duration = Duration::ZERO;
pub(super) const ANY_AGE: Tolerance = Tolerance {
    earliest: NOW,
    aging: NOW,
    earliest_if_held: NOW,
};

pub(super) fn key(id: &str) -> Key {
    Key::new("n", id).unwrap()
}

pub(super) struct Bench {
    pub(super) ledger: Arc<Ledger>,
    pub(super) store: VolatileStore,
    pub(super) journal: Mutex<Vec<u8>>,
}

/// The store never waits, so its deadlines never need a timer.
pub(super) fn at_once<T>(call: impl Future<Output = counter_core::Result<T>>) -> T {
    call.now_or_never().unwrap().unwrap()
}

fn config() -> WriteBehindConfig {
    WriteBehindConfig::new()
        .journal_mode(JournalMode::Synced)
        .chunk_keys(2)
}

fn new_ledger(writer: WriterId, confirmed: u64) -> Ledger {
    let load = Load::new(&config(), true, AnyClock::new(TokioClock::default()));
    Ledger::new(
        &config(),
        load,
        Arc::new(MapCache::default()),
        1,
        writer,
        confirmed,
    )
}

impl Bench {
    pub(super) fn new(has_journal: bool) -> Self {
        let store = VolatileStore::new();
        let mut ledger = new_ledger(at_once(store.writers().unwrap().open_writer()), 0);
        if has_journal {
            let standing = Standing::default();
            let tail = Tail::new(&config(), StoreId::new(1), 0, &standing, Arc::default());
            ledger.attach_journal(tail);
        }
        let bench = Self {
            ledger: Arc::new(ledger),
            store,
            journal: Mutex::default(),
        };
        bench.write_journal();
        bench
    }

    pub(super) fn stored(&self, id: &str) -> i64 {
        at_once(self.store.read(&[key(id)]))[0].value()
    }

    pub(super) fn record(&self, id: &str, delta: i64) -> bool {
        self.ledger.record(&key(id), delta).is_ok()
    }

    /// A capped add of 1, which held units must cover.
    pub(super) fn spend(&self, id: &str, cap: i64) -> bool {
        let key = &key(id);
        let spend = Spend {
            key,
            delta: 1,
            cap,
            most: cap,
        };
        let batch = Batch::new().add_capped(key, 1, cap);
        self.ledger.try_spend(key, 1, cap).is_some()
            || (self.ledger.add(&batch, &[spend], &ANY_AGE)).is_ok_and(|it| it.outcome.is_applied())
    }

    /// The value that memory tells, after a load if it needs one. `None` if a call would wait.
    pub(super) fn read(&self, id: &str) -> Option<i64> {
        let key = key(id);
        let _claim = self.ledger.claim(vec![key.clone()], Role::Reader);
        if let Err(Obstacle::Unloaded) = self.ledger.read(&key, &ANY_AGE) {
            let ticket = self.ledger.ticket_to_load(&key, NOW)?;
            shuttle::thread::yield_now();
            let reading = at_once(self.store.read(std::slice::from_ref(&key)))[0];
            self.ledger.install(&key, ticket, reading);
        }
        let known = self.ledger.read(&key, &ANY_AGE).ok()?;
        Some(known.reading.value())
    }

    /// One round, with each key cut by itself. `after_chunk` runs whenever the store has taken one.
    pub(super) fn flush(&self, after_chunk: impl Fn()) {
        let mut keys = Vec::new();
        for shard in self.shards_in_use() {
            self.ledger.begin_round(shard, None, &mut keys);
        }
        keys.sort_unstable();
        keys.dedup();
        keys.chunks(1).for_each(|it| self.ledger.cut(it));
        while let Some(attempt) = self.ledger.begin_attempt(NOW, NOW).unwrap() {
            let settlement = at_once(self.store.writers().unwrap().settle(&attempt.chunk));
            after_chunk();
            self.ledger.confirm(&attempt, &settlement);
        }
    }

    /// A switch at an empty shard changes nothing, and would only thin out those that do.
    fn shards_in_use(&self) -> impl Iterator<Item = usize> {
        let shards = ["x", "y", "z"].map(|id| Ledger::shard_index(self.ledger.hash(&key(id))));
        (0..SHARDS).filter(move |it| shards.contains(it))
    }

    pub(super) fn write_journal(&self) {
        let Some(job) = self.ledger.next_journal_job() else {
            return;
        };
        let (offset, bytes) = (job.offset, job.into_bytes());
        let mut file = self.journal.lock();
        file.truncate(offset.unwrap_or(0) as usize);
        file.extend(&bytes);
        drop(file);
        (self.ledger).with_journal(|tail| tail.written(offset, bytes.len() as u64));
    }

    /// What the store and the journal together hold for this id, as a recovery would find now.
    pub(super) fn recoverable(&self, id: &str) -> i64 {
        let file = self.journal.lock().clone();
        let contents = Contents::parse(&file, false).ok().unwrap();
        let recovered = new_ledger(contents.header.writer, contents.header.confirmed);
        assert!(replay(&contents, &recovered, self.ledger.position().1).is_ok());
        let (in_doubt, unsent) = recovered.unconfirmed();
        self.stored(id) + sum(id, in_doubt.iter().chain(&unsent))
    }
}

pub(super) fn sum<'a>(id: &str, deltas: impl IntoIterator<Item = &'a (Key, i64)>) -> i64 {
    let own = deltas.into_iter().filter(|(key, _)| key.id() == id);
    own.map(|(_, delta)| delta).sum()
}

pub(super) const CAP: i64 = 40;

/// The store has granted a hold of `x`, which covers more than any test spends. One unit is spent.
pub(super) fn holding() -> Bench {
    let bench = Bench::new(false);
    assert_eq!(bench.read("x"), Some(0));
    assert!(!bench.spend("x", CAP));
    bench.flush(|| ());
    assert!(bench.spend("x", CAP));
    bench
}
