use std::{collections::BTreeMap, mem, slice, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Action, Batch, CounterStore, Durability, Error, ErrorKind, Freshness, Guarantee, Key, Outcome,
    Reading, Result, protocol::Clock, rules,
};
use parking_lot::Mutex;

use super::reading;

/// How a [`Buffer`] gets its counts to the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flush {
    /// Recipe (b): adds each key's delta, and then loads the key afresh.
    ThenReload,
    /// Recipe (c): as (b), but then also adds what the replaced entry had gathered meanwhile.
    ReloadAndRotate,
    /// Recipe (d): stores each key's total.
    AbsoluteTotals,
    /// Recipe (e): adds a key's delta once it is this large, and has no timer.
    AtThreshold(i64),
}

/// Recipes (b) to (e): counts in memory, on top of a value loaded from the database.
///
/// It takes adds, capped or not, and no token.
pub struct Buffer(Arc<Shared>);

struct Shared {
    database: Arc<dyn CounterStore>,
    flush: Flush,
    interval: Duration,
    entries: Mutex<BTreeMap<Key, Entry>>,
    flushing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    stored: i64,
    delta: i64,
}

impl Entry {
    fn total(self) -> i64 {
        self.stored.saturating_add(self.delta)
    }
}

impl Buffer {
    /// A buffer and its driver, which flushes every `interval` until the buffer is dropped.
    pub fn new<C: Clock>(
        database: Arc<dyn CounterStore>,
        flush: Flush,
        clock: C,
        interval: Duration,
    ) -> (Self, impl Future<Output = ()> + Send + use<C>) {
        let shared = Arc::new(Shared {
            database,
            flush,
            interval,
            entries: Mutex::default(),
            flushing: tokio::sync::Mutex::default(),
        });
        let weak = Arc::downgrade(&shared);
        let driver = async move {
            if let Flush::AtThreshold(_) = flush {
                return;
            }
            loop {
                clock.sleep(interval).await;
                let Some(shared) = weak.upgrade() else { break };
                // What fails stays in memory for the next round.
                let _ = shared.flush_all().await;
            }
        };
        (Self(shared), driver)
    }
}

impl Shared {
    fn entry(&self, key: &Key) -> Option<Entry> {
        self.entries.lock().get(key).copied()
    }

    async fn load(&self, key: &Key) -> Result<Entry> {
        let stored = self.database.read(slice::from_ref(key)).await?[0].value();
        Ok(Entry { stored, delta: 0 })
    }

    async fn load_if_absent(&self, key: &Key) -> Result<()> {
        if self.entry(key).is_none() {
            let loaded = self.load(key).await?;
            let mut entries = self.entries.lock();
            if self.flush == Flush::AbsoluteTotals || !entries.contains_key(key) {
                entries.insert(key.clone(), loaded);
            }
        }
        Ok(())
    }

    async fn flush_all(&self) -> Result<()> {
        let keys = Vec::from_iter(self.entries.lock().keys().cloned());
        for key in &keys {
            self.flush_key(key).await?;
        }
        Ok(())
    }

    async fn flush_key(&self, key: &Key) -> Result<()> {
        let _one_at_a_time = self.flushing.lock().await;
        let entry = self.entry(key).unwrap_or_default();
        if entry.delta != 0 {
            let write = match self.flush {
                Flush::AbsoluteTotals => Batch::new().set(key, entry.total()),
                _ => Batch::new().add(key, entry.delta),
            };
            drop(self.database.apply(write).await?);
            self.entries.lock().entry(key.clone()).and_modify(|now| {
                now.stored = now.stored.saturating_add(entry.delta);
                now.delta = now.delta.saturating_sub(entry.delta);
            });
        }
        if matches!(self.flush, Flush::ThenReload | Flush::ReloadAndRotate) {
            let fresh = self.load(key).await?;
            let old = mem::replace(self.entries.lock().entry(key.clone()).or_default(), fresh);
            if self.flush == Flush::ReloadAndRotate && old.delta != 0 {
                drop(
                    self.database
                        .apply(Batch::new().add(key, old.delta))
                        .await?,
                );
            }
        }
        Ok(())
    }

    fn count(&self, batch: &Batch) -> Result<Outcome> {
        let mut entries = self.entries.lock();
        let decision = rules::decide(batch, |key| reading(entries[key].total()), |_, _| false)?;
        for change in decision.changes {
            let entry = entries.entry(change.key.clone()).or_default();
            entry.delta = change.reading.value().saturating_sub(entry.stored);
        }
        Ok(decision.outcome)
    }
}

#[async_trait]
impl CounterStore for Buffer {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let mut actions = batch.operations().iter().map(|op| op.action());
        if batch.token_text().is_some() || !actions.all(|it| matches!(it, Action::Add { .. })) {
            let message = "this recipe takes only adds, and no token";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let keys = batch.keys();
        for key in &keys {
            self.0.load_if_absent(key).await?;
        }
        let outcome = self.0.count(&batch)?;
        if let Flush::AtThreshold(threshold) = self.0.flush {
            for key in &keys {
                if self.0.entry(key).is_some_and(|it| it.delta >= threshold) {
                    // What fails stays in memory for the next add.
                    let _ = self.0.flush_key(key).await;
                }
            }
        }
        Ok(outcome)
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let mut readings = Vec::with_capacity(keys.len());
        for key in keys {
            self.0.load_if_absent(key).await?;
            readings.push(reading(self.0.entry(key).unwrap_or_default().total()));
        }
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        if let Flush::AtThreshold(_) = self.0.flush {
            let message = "this recipe flushes only at its threshold";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.0.flush_all().await
    }

    async fn close(&self) -> Result<()> {
        self.flush().await?;
        self.0.database.close().await
    }

    fn guarantee(&self) -> Guarantee {
        let staleness = 3 * self.0.interval;
        Guarantee::new(Freshness::Buffered { staleness }, Durability::Flushed)
    }
}
