//! What an open store does by itself from time to time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::{CounterStore, commit::GroupCommit};
use futures_util::future::join4;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::pool::{IDLE_LIFE, Pool};

/// The time between two folds while the application is recording adds.
const FOLD_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two counts of the reservations.
const COUNT_PAUSE: Duration = Duration::from_secs(1);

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
            let (maintain, fold) = (maintain(&store, interval), fold(&store, &needs, interval));
            join4(close_unused, maintain, fold, count(&store, &needs))
                .await
                .0
        }
        None => close_unused.await,
    }
}

async fn maintain(store: &GroupCommit, interval: Duration) {
    let Ok(records) = store.records() else {
        return;
    };
    let mut pause = interval;
    loop {
        sleep(pause).await;
        let started = Instant::now();
        pause = match records.maintain().await {
            // A backlog gets half of the time, and callers the rest.
            Ok(round) if round.unfinished => started.elapsed(),
            Ok(_) => interval,
            Err(error) => {
                tracing::warn!(%error, "maintenance of the counter tables failed");
                interval
            }
        };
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

async fn count(store: &GroupCommit, needs: &Needs) {
    let mut pause = COUNT_PAUSE;
    loop {
        needs.has_reserved.notified().await;
        sleep(pause).await;
        let started = Instant::now();
        // After a failure the statistics keep their last figures.
        let _ = store.transactions().count_reservations().await;
        pause = COUNT_PAUSE.max(started.elapsed() * 100);
    }
}
