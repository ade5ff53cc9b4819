//! What an open store does by itself from time to time. Neither of these ever returns.

use std::time::Duration;

use tokio::sync::Notify;

use super::Transactions;
use crate::{Records, protocol::Clock};

/// The least time between two counts of the reservations.
const COUNT_PAUSE: Duration = Duration::from_secs(1);

impl Transactions {
    /// Does a round of maintenance after each interval, and more while there is a backlog.
    pub async fn maintain_every(&self, interval: Duration) {
        let (clock, mut pause) = (&self.context.clock, interval);
        loop {
            clock.sleep(pause).await;
            let started = clock.now();
            pause = match self.maintain().await {
                // A backlog gets half of the time, and callers the rest.
                Ok(round) if round.unfinished => clock.now().saturating_sub(started),
                Ok(_) => interval,
                Err(error) => {
                    tracing::warn!(%error, "maintenance of the counters failed");
                    interval
                }
            };
        }
    }

    /// Counts the reservations again soon after one has been used.
    pub async fn count_reservations_whenever(&self, has_reserved: &Notify) {
        let (clock, mut pause) = (&self.context.clock, COUNT_PAUSE);
        loop {
            has_reserved.notified().await;
            clock.sleep(pause).await;
            let started = clock.now();
            // After a failure the statistics keep their last figures.
            let _ = self.count_reservations().await;
            pause = COUNT_PAUSE.max(clock.now().saturating_sub(started) * 100);
        }
    }
}
