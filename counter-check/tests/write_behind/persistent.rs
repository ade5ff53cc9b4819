//! Escrow as an application uses it, which repeats a call that finds the cap held elsewhere.

use std::{sync::Arc, time::Duration};

use counter_check::suite::{Process, Subject};
use counter_core::{
    Batch, CounterStore, Counters, Entry, Guarantee, Key, Outcome, Reading, Reason, Result, Scan,
    Selection, Stats, async_trait,
};
use counter_memory::JournalMode;

use crate::stack::{Database, Stack, open, restless};

pub async fn subject(database: Database, journal: Option<JournalMode>) -> Subject {
    let stack = Arc::new(Stack::new(database, journal));
    Subject::new(move |process: Process| {
        let stack = Arc::clone(&stack);
        async move {
            let config = stack.with_journal(process.number(), restless().escrow("n", 20));
            let store = open(stack.database().await?, config).await?;
            Ok(Counters::new(Persistent(store)))
        }
    })
}

pub async fn insist(store: &Counters, batch: Batch) -> Result<Outcome> {
    loop {
        let outcome = store.apply(batch.clone()).await?;
        if outcome.reason() != Some(Reason::HeldElsewhere) {
            return Ok(outcome);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

struct Persistent(Counters);

#[async_trait]
impl CounterStore for Persistent {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        insist(&self.0, batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.0.store().read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.0.record(key, delta).await
    }

    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        self.0.store().try_add_capped(key, delta, cap)
    }

    fn stats(&self) -> Stats {
        self.0.stats()
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.0.store().scan(scan).await
    }

    async fn purge(&self, selection: &Selection) -> Result<u64> {
        self.0.purge(selection).await
    }
}
