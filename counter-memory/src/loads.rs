//! Loads values for the calls that need them, and refreshes those in use before they expire.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use counter_core::{
    Key, Reading, Result,
    protocol::{AnyClock, Backoff, Clock, GatheredReads, QUEUE_CAPACITY, gathered_reads},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    ledger::{Role, Ticket, Tolerance},
    shared::Shared,
};

/// How long other writers' holds are taken to be unchanged.
const HOLDS_LIFE: Duration = Duration::from_millis(100);

pub(crate) struct Loads {
    shared: Arc<Shared>,
    pub(crate) reads: GatheredReads<AnyClock>,
    /// Those that are to be refreshed.
    keys: Mutex<BTreeSet<Key>>,
    wake: Notify,
}

impl Loads {
    /// It comes with the lane that serves its reads.
    pub(crate) fn new(shared: Arc<Shared>) -> (Self, impl Future<Output = ()> + Send) {
        let fetcher = Arc::clone(&shared);
        let (reads, lane) =
            gathered_reads(shared.clock.clone(), shared.config.deadline, move |keys| {
                let shared = Arc::clone(&fetcher);
                async move { fetch(&shared, keys).await }
            });
        (
            Self {
                shared,
                reads,
                keys: Mutex::default(),
                wake: Notify::new(),
            },
            lane,
        )
    }

    /// Past the bound, a key is simply loaded by the call that finds it expired.
    pub(crate) fn refresh_soon(&self, keys: &[Key]) {
        if keys.is_empty() {
            return;
        }
        let mut wanted = self.keys.lock();
        let room = QUEUE_CAPACITY.saturating_sub(wanted.len());
        wanted.extend(keys.iter().take(room).cloned());
        self.wake.notify_one();
    }

    /// What a call that began at `start` accepts.
    pub(crate) fn tolerance(&self, start: Duration) -> Tolerance {
        let life = self.shared.config.refresh_interval;
        Tolerance {
            earliest: start.saturating_sub(life.max(self.shared.config.stale_reads)),
            aging: start.saturating_sub(life / 2),
            earliest_if_held: start.saturating_sub(life.min(HOLDS_LIFE)),
        }
    }

    pub(crate) async fn run_refresher(&self) {
        let mut backoff = Backoff::default();
        loop {
            self.wake.notified().await;
            let keys = Vec::from_iter(std::mem::take(&mut *self.keys.lock()));
            if keys.is_empty() {
                continue;
            }
            let claim = self.shared.ledger.claim(keys, Role::Reader);
            if self.reads.read(claim.keys()).await.is_ok() {
                backoff = Backoff::default();
            } else {
                drop(claim);
                backoff.pause(&self.shared.clock).await;
            }
        }
    }
}

/// One fetch of the load lane. Calls that missed together find the first one's values here.
async fn fetch(shared: &Shared, keys: Vec<Key>) -> Result<Vec<Reading>> {
    let now = shared.clock.now();
    let recent = now.checked_sub(shared.config.refresh_interval / 2);
    let known = |key| shared.ledger.loaded_after(key, recent);
    let known: Vec<Option<Reading>> = keys.iter().map(known).collect();
    let wanted = keys.iter().zip(&known).filter(|(_, known)| known.is_none());
    let wanted: Vec<Key> = wanted.map(|(key, _)| key.clone()).collect();
    let mut loaded = Vec::new();
    if !wanted.is_empty() {
        let ticket = |key| shared.ledger.ticket_to_load(key, now);
        let tickets: Vec<Option<Ticket>> = wanted.iter().map(ticket).collect();
        loaded = shared.backing.load(&wanted).await?;
        for ((key, ticket), reading) in wanted.iter().zip(tickets).zip(&loaded) {
            if let Some(ticket) = ticket {
                shared.ledger.install(key, ticket, *reading);
            }
        }
    }
    let mut loaded = loaded.into_iter();
    let readings = known.into_iter().map(|it| it.or_else(|| loaded.next()));
    Ok(readings.flatten().collect())
}
