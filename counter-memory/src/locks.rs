//! Keys that another transaction keeps locked: who is told, and when they are tried again.

use std::time::Duration;

use counter_core::{Error, ErrorKind, Key, Result, protocol::Clock, settle::Settlement};
use itertools::Itertools;

use crate::{ledger::Attempt, shared::Shared, waiting::Backoff};

/// A lock that lasts no longer is most likely another writer's flush, and is simply waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many keys the store is asked about at once.
const PROBED_KEYS: usize = 64;
/// How many keys a message names.
const NAMED_KEYS: usize = 3;

fn listed(keys: &[Key], count: usize) -> String {
    let named = keys.iter().take(NAMED_KEYS).join(", ");
    match count.saturating_sub(NAMED_KEYS) {
        0 => named,
        others => format!("{named} and {others} more keys"),
    }
}

impl Shared {
    /// How long a chunk waits for a lock. Not at all if it is likely to be in vain, or if it could
    /// use up a deadline before the store has named the key.
    pub(crate) fn patience(&self) -> Duration {
        let is_failing = self.health.lock().failing_since.is_some();
        if is_failing || self.ledger.locked_count() > 0 || self.config.deadline < 4 * PATIENCE {
            return Duration::ZERO;
        }
        PATIENCE
    }

    /// Sets aside what a declined chunk has of locked keys.
    pub(crate) fn set_aside(&self, attempt: &Attempt, settlement: &Settlement) -> Result<()> {
        let mut locked = settlement.locked().to_vec();
        locked.retain(|key| attempt.frozen.has(key));
        if locked.is_empty() {
            self.ledger.fail_attempt(false);
            let message = "the backing store declined a flush, and named none of its keys";
            return Err(Error::new(ErrorKind::NotApplied, message));
        }
        self.ledger.decline(attempt, &locked);
        self.note_answer();
        let keys = listed(&locked, locked.len());
        tracing::warn!(%keys,
            "locked by another transaction; other keys are flushed meanwhile"
        );
        self.health.lock().last_error = self.locked_error();
        self.lock_found.notify_one();
        self.ledger.progress.notify_waiters();
        Ok(())
    }

    /// Names the locked keys, if there are any.
    pub(crate) fn locked_error(&self) -> Option<Error> {
        let keys = self.ledger.locked_keys(None, NAMED_KEYS);
        let names = listed(&keys, self.ledger.locked_count());
        let message = format!("another transaction keeps {names} locked");
        (!keys.is_empty()).then(|| Error::new(ErrorKind::NotApplied, message))
    }

    /// Waits until keys have come free since `releases` was read, or the store has stopped. False
    /// once the deadline is past.
    pub(crate) async fn await_release(&self, releases: u64, start: Duration) -> bool {
        let has_changed = || self.ledger.releases() != releases || self.stopped.get().is_some();
        self.clock.now() <= start + self.config.deadline
            && self.in_time(start, self.until(has_changed)).await.is_some()
    }

    /// The lane. It asks apart from the numbered chunks, so that its waits hold up no flush.
    pub(crate) async fn run_prober(&self) {
        let (mut backoff, mut after) = (Backoff::default(), None);
        loop {
            if self.ledger.locked_count() == 0 {
                self.lock_found.notified().await;
                backoff = Backoff::default();
            }
            backoff.pause(&self.clock).await;
            let keys = self.ledger.locked_keys(after.as_ref(), PROBED_KEYS);
            after = keys.get(PROBED_KEYS - 1).cloned();
            // After a failure the keys stay aside, and are asked about again.
            if let Ok(freed) = self.free_among(keys).await
                && !freed.is_empty()
            {
                let keys = listed(&freed, freed.len());
                tracing::info!(%keys, "no longer locked; their counts are flushed");
                self.ledger.release(&freed);
                backoff = Backoff::default();
            }
        }
    }

    async fn free_among(&self, mut keys: Vec<Key>) -> Result<Vec<Key>> {
        if !keys.is_empty() {
            let chunk = self.enquiry()?.with_probes(keys.clone())?;
            let settlement = self.backing.settle(&chunk).await?;
            keys.retain(|key| !settlement.locked().contains(key));
        }
        Ok(keys)
    }
}
