//! Keys that another transaction keeps locked: who is told, and when they are tried again.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Error, ErrorKind, Key, Result,
    protocol::{Backoff, Clock},
    settle::{Chunk, Settlement},
};
use tokio::sync::Notify;

use crate::{
    ledger::Attempt,
    shared::{Shared, listed},
};

/// A lock that lasts no longer is most likely another writer's flush, and is simply waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// The store is asked about this many keys at once, which it tells apart exactly.
const PROBED_KEYS: usize = 64;

pub(crate) struct Locks {
    shared: Arc<Shared>,
    /// Wakes the lane that asks after locked keys.
    lock_found: Notify,
}

impl Locks {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            lock_found: Notify::new(),
        }
    }

    /// How long a chunk waits for a lock. Not at all if it is likely to be in vain, or if it could
    /// use up a deadline before the store has named the key.
    pub(crate) fn patience(&self) -> Duration {
        let is_failing = self.shared.health.lock().failing_since.is_some();
        if is_failing
            || self.shared.ledger.locked_count() > 0
            || self.shared.config.deadline < 4 * PATIENCE
        {
            return Duration::ZERO;
        }
        PATIENCE
    }

    /// Sets aside what a declined chunk has of locked keys.
    pub(crate) fn set_aside(&self, attempt: &Attempt, settlement: &Settlement) -> Result<()> {
        let mut locked = settlement.locked().to_vec();
        locked.retain(|key| attempt.frozen.has(key));
        if locked.is_empty() {
            self.shared.ledger.fail_attempt(false);
            let message = "the backing store declined a flush, and named none of its keys";
            return Err(Error::new(ErrorKind::NotApplied, message));
        }
        self.shared.ledger.decline(attempt, &locked);
        self.shared.note_answer();
        let keys = listed(&locked, locked.len());
        tracing::warn!(%keys,
            "locked by another transaction; other keys are flushed meanwhile"
        );
        self.shared.health.lock().last_error = self.shared.locked_error();
        self.lock_found.notify_one();
        self.shared.ledger.progress.notify_waiters();
        Ok(())
    }

    /// Waits until keys have come free since `releases` was read, or the store has stopped. False
    /// once the deadline is past.
    pub(crate) async fn await_release(&self, releases: u64, start: Duration) -> bool {
        let has_changed =
            || self.shared.ledger.releases() != releases || self.shared.stopped.get().is_some();
        self.shared.clock.now() <= start + self.shared.config.deadline
            && self
                .shared
                .in_time(start, self.shared.until(has_changed))
                .await
                .is_some()
    }

    /// The lane. It asks apart from the numbered chunks, so that its waits hold up no flush.
    pub(crate) async fn run_prober(&self) {
        let (mut backoff, mut after, mut most) = (Backoff::default(), None, PROBED_KEYS);
        loop {
            if self.shared.ledger.locked_count() == 0 {
                self.lock_found.notified().await;
                (backoff, after, most) = (Backoff::default(), None, PROBED_KEYS);
            }
            backoff.pause(&self.shared.clock).await;
            let mut keys = self.shared.ledger.locked_keys(after.as_ref(), most);
            // After a failure the keys stay aside, and are asked about again.
            let locked = self
                .locked_among(&keys)
                .await
                .unwrap_or_else(|_| keys.clone());
            if keys.len() > PROBED_KEYS && !locked.is_empty() {
                most = PROBED_KEYS;
                continue;
            }
            after = keys.get(most - 1).cloned();
            // Many keys come free together when a lock on their table ends.
            most = match locked.is_empty() {
                true => (4 * most).min(self.shared.config.chunk_keys.max(PROBED_KEYS)),
                false => PROBED_KEYS,
            };
            keys.retain(|key| !locked.contains(key));
            if !keys.is_empty() {
                self.shared.ledger.release(&keys);
                let keys = listed(&keys, keys.len());
                tracing::info!(%keys, "no longer locked; their counts are flushed");
                backoff = Backoff::default();
            }
        }
    }

    async fn locked_among(&self, keys: &[Key]) -> Result<Vec<Key>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let chunk = Chunk::new(self.shared.ledger.writer(), 0, Vec::new(), Vec::new())?
            .with_probes(keys.to_vec())?;
        Ok(self.shared.backing.settle(&chunk).await?.locked().to_vec())
    }
}
