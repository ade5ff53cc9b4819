//! Keys that another transaction keeps locked: who is told, and when they are tried again.

use std::time::Duration;

use counter_core::{Error, ErrorKind, Key, Result, protocol::Clock, settle::Settlement};
use itertools::Itertools;

use crate::{ledger::Attempt, shared::Shared, waiting::Backoff};

/// A lock that lasts no longer is most likely another writer's flush, and is simply waited for.
const PATIENCE: Duration = Duration::from_secs(1);
/// The store is asked about this many keys at once, which it tells apart exactly.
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
        let (mut backoff, mut after, mut most) = (Backoff::default(), None, PROBED_KEYS);
        loop {
            if self.ledger.locked_count() == 0 {
                self.lock_found.notified().await;
                (backoff, after, most) = (Backoff::default(), None, PROBED_KEYS);
            }
            backoff.pause(&self.clock).await;
            let mut keys = self.ledger.locked_keys(after.as_ref(), most);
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
                true => (4 * most).min(self.config.chunk_keys.max(PROBED_KEYS)),
                false => PROBED_KEYS,
            };
            keys.retain(|key| !locked.contains(key));
            if !keys.is_empty() {
                self.ledger.release(&keys);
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
        let chunk = self.enquiry()?.with_probes(keys.to_vec())?;
        Ok(self.backing.settle(&chunk).await?.locked().to_vec())
    }
}
