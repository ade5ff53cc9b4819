//! What an open store does by itself from time to time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::commit::GroupCommit;
use futures_util::future::join4;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::pool::{IDLE_LIFE, Pool};

/// The time between two folds while the application is recording adds.
const FOLD_PAUSE: Duration = Duration::from_millis(100);

/// What the store's callers have done that calls for upkeep.
#[derive(Default)]
pub(crate) struct Needs {
    records: AtomicU64,
    has_recorded: Notify,
    has_reserved: Notify,
}

impl Needs {
    pub(crate) fn note_record(&self) {
        self.records.fetch_add(1, Relaxed);
        self.has_recorded.notify_one();
    }

    pub(crate) fn records(&self) -> u64 {
        self.records.load(Relaxed)
    }

    pub(crate) fn note_reservation(&self) {
        self.has_reserved.notify_one();
    }
}

/// Runs until it is aborted. A store that may not write has no interval of maintenance.
pub(crate) async fn run(
    pool: Pool,
    store: Arc<GroupCommit>,
    needs: Arc<Needs>,
    interval: Option<Duration>,
) {
    let close_unused = async {
        loop {
            sleep(IDLE_LIFE / 2).await;
            pool.close_unused();
        }
    };
    match interval {
        Some(interval) => {
            let maintain = store.transactions().maintain_every(interval);
            let count = (store.transactions()).count_reservations_whenever(&needs.has_reserved);
            let fold = fold(&store, &needs, interval);
            join4(close_unused, maintain, fold, count).await.0
        }
        None => close_unused.await,
    }
}

/// We never learn when a caller's transaction commits. So after the last add we go on looking, at
/// pauses of a tenth of the time since, until maintenance would come as soon.
async fn fold(store: &GroupCommit, needs: &Needs, interval: Duration) {
    let mut was_failing = false;
    loop {
        needs.has_recorded.notified().await;
        let mut recorded = Instant::now();
        while recorded.elapsed() / 10 < interval {
            let pause = (recorded.elapsed() / 10).saturating_sub(FOLD_PAUSE);
            if timeout(pause, needs.has_recorded.notified()).await.is_ok() {
                recorded = Instant::now();
            }
            sleep(FOLD_PAUSE).await;
            let folded = store.transactions().fold().await;
            if let Some(error) = folded.as_ref().err().filter(|_| !was_failing) {
                tracing::warn!(%error, "pending adds could not be folded, and wait in their table");
            }
            was_failing = folded.is_err();
        }
    }
}
