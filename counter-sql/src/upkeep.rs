//! What an open store does by itself from time to time.

use std::{sync::Arc, time::Duration};

use counter_core::{CounterStore, commit::GroupCommit};
use futures_util::future::join;
use tokio::time::{Instant, sleep};

use crate::pool::{IDLE_LIFE, Pool};

/// Runs until it is aborted. A store that may not write has no interval of maintenance.
pub(crate) async fn run(pool: Pool, store: Arc<GroupCommit>, interval: Option<Duration>) {
    let close_unused = async {
        loop {
            sleep(IDLE_LIFE / 2).await;
            pool.close_unused();
        }
    };
    let maintain = async {
        let (Some(interval), Ok(records)) = (interval, store.records()) else {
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
    };
    join(close_unused, maintain).await;
}
