use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use counter_check::suite::{Wrapper, wrapped};
use counter_core::{
    Batch, Counters, Error, ErrorKind, Key, Outcome, Reading, Result, TokenUse, async_trait,
};

/// Counts and breaks the calls that reach a backing store.
#[derive(Default)]
pub struct Tap {
    pub reads: AtomicU64,
    pub token_calls: AtomicU64,
    pub last_token_life: Mutex<Option<Duration>>,
    pub cannot_look_tokens_up: AtomicBool,
    pub is_down: AtomicBool,
    pub loses_next_reply: AtomicBool,
}

struct Tapped(Counters, Arc<Tap>);

impl Tap {
    pub fn on(store: Counters) -> (Arc<Self>, Counters) {
        let tap = Arc::new(Self::default());
        (tap.clone(), wrapped(Tapped(store, tap)))
    }

    fn check_up(&self) -> Result<()> {
        if self.is_down.load(SeqCst) {
            return Err(Error::new(ErrorKind::NotApplied, "the database is down"));
        }
        Ok(())
    }
}

#[async_trait]
impl Wrapper for Tapped {
    fn inner(&self) -> &Counters {
        &self.0
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.1.check_up()?;
        self.1
            .token_calls
            .fetch_add(batch.token_text().is_some().into(), SeqCst);
        *self.1.last_token_life.lock().unwrap() = batch.token_life();
        let outcome = self.0.apply(batch).await?;
        if self.1.loses_next_reply.swap(false, SeqCst) {
            return Err(Error::new(ErrorKind::OutcomeUnknown, "the reply was lost"));
        }
        Ok(outcome)
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.1.check_up()?;
        self.1.reads.fetch_add(1, SeqCst);
        self.0.store().read(keys).await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.1.check_up()?;
        self.1.token_calls.fetch_add(1, SeqCst);
        if self.1.cannot_look_tokens_up.load(SeqCst) {
            return Err(Error::unsupported("look tokens up"));
        }
        self.0.token_use(token).await
    }
}
