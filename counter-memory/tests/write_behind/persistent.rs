//! Escrow as an application uses it, which repeats a call that finds the cap held elsewhere.

use std::{sync::Arc, time::Duration};

use counter_check::suite::{Process, Subject, Wrapper, wrapped};
use counter_core::{Batch, Counters, Key, Outcome, Reading, Reason, Result, async_trait};
use counter_memory::JournalMode;

use crate::stack::{Database, Stack, open, restless};

pub async fn subject(database: Database, journal: Option<JournalMode>) -> Subject {
    let stack = Arc::new(Stack::new(database, journal));
    Subject::new(move |process: Process| {
        let stack = Arc::clone(&stack);
        async move {
            let config = stack.with_journal(process.number(), restless().escrow("n", 20));
            let store = open(stack.database().await?, config).await?;
            Ok(wrapped(Persistent(store)))
        }
    })
}

pub async fn insist(store: &Counters, batch: Batch) -> Result<Outcome> {
    loop {
        let outcome = store.apply(batch.clone()).await?;
        // An open reservation gives that reason for as long as it lasts.
        if outcome.reason() != Some(Reason::HeldElsewhere)
            || !store.reservations_page(None, None, 1).await?.is_empty()
        {
            return Ok(outcome);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

struct Persistent(Counters);

#[async_trait]
impl Wrapper for Persistent {
    fn inner(&self) -> &Counters {
        &self.0
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        insist(&self.0, batch).await
    }

    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        self.0
            .store()
            .clone()
            .buffer()?
            .try_add_capped(key, delta, cap)
    }
}
