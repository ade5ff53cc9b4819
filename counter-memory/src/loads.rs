//! Loads values for the calls that need them, and refreshes those in use before they expire.

use std::{collections::BTreeSet, time::Duration};

use counter_core::{
    Key, Reading, Result,
    protocol::{Clock, GatheredReads, QUEUE_CAPACITY},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    ledger::{Role, Ticket, Tolerance},
    shared::Shared,
    waiting::{AnyClock, Backoff},
};

/// How long other writers' holds are taken to be unchanged.
const HOLDS_LIFE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Refresher {
    keys: Mutex<BTreeSet<Key>>,
    wake: Notify,
}

impl Refresher {
    /// Past the bound, a key is simply loaded by the call that finds it expired.
    pub(crate) fn ask(&self, keys: &[Key]) {
        if keys.is_empty() {
            return;
        }
        let mut wanted = self.keys.lock();
        let room = QUEUE_CAPACITY.saturating_sub(wanted.len());
        wanted.extend(keys.iter().take(room).cloned());
        self.wake.notify_one();
    }
}

impl Shared {
    /// What a call that began at `start` accepts.
    pub(crate) fn tolerance(&self, start: Duration) -> Tolerance {
        let life = self.config.refresh_interval;
        Tolerance {
            earliest: start.saturating_sub(life.max(self.config.stale_reads)),
            aging: start.saturating_sub(life / 2),
            earliest_if_held: start.saturating_sub(life.min(HOLDS_LIFE)),
        }
    }

    /// One fetch of the load lane. Calls that missed together find the first one's values here.
    pub(crate) async fn fetch(&self, keys: Vec<Key>) -> Result<Vec<Reading>> {
        let now = self.clock.now();
        let recent = now.checked_sub(self.config.refresh_interval / 2);
        let known = |key| self.ledger.loaded_after(key, recent);
        let known: Vec<Option<Reading>> = keys.iter().map(known).collect();
        let wanted = keys.iter().zip(&known).filter(|(_, known)| known.is_none());
        let wanted: Vec<Key> = wanted.map(|(key, _)| key.clone()).collect();
        let mut loaded = Vec::new();
        if !wanted.is_empty() {
            let ticket = |key| self.ledger.ticket_to_load(key, now);
            let tickets: Vec<Option<Ticket>> = wanted.iter().map(ticket).collect();
            loaded = self.backing.load(&wanted).await?;
            for ((key, ticket), reading) in wanted.iter().zip(tickets).zip(&loaded) {
                if let Some(ticket) = ticket {
                    self.ledger.install(key, ticket, *reading);
                }
            }
        }
        let mut loaded = loaded.into_iter();
        let readings = known.into_iter().map(|it| it.or_else(|| loaded.next()));
        Ok(readings.flatten().collect())
    }

    pub(crate) async fn run_refresher(&self, loads: &GatheredReads<AnyClock>) {
        let mut backoff = Backoff::default();
        loop {
            self.refresher.wake.notified().await;
            let keys = Vec::from_iter(std::mem::take(&mut *self.refresher.keys.lock()));
            if keys.is_empty() {
                continue;
            }
            let claim = self.ledger.claim(keys, Role::Reader);
            if loads.read(claim.keys()).await.is_ok() {
                backoff = Backoff::default();
            } else {
                drop(claim);
                backoff.pause(&self.clock).await;
            }
        }
    }
}
