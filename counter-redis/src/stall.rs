//! Ends the waits of callers on other runtimes while the cache's own runtime stands still.
//!
//! The protocol's time limits run in its driver, so they stand still with it.

use std::{pin::pin, sync::Arc, time::Duration};

use counter_core::{CacheStats, CounterStore, Error, ErrorKind, Key, Reading, Result, async_trait};
use futures_util::future::{Either, select};
use smallvec::smallvec;
use tokio::{
    runtime::{self, Handle},
    sync::Notify,
    time::{sleep, timeout},
};

use crate::protocol::{Era, Found, Lanes, Timing, Update};

/// Lanes that carry on without the driver when it does not run.
pub(crate) struct Watched<L> {
    lanes: L,
    backing: Arc<dyn CounterStore>,
    pulse: Arc<Pulse>,
    timing: Timing,
    /// The runtime that runs the driver.
    home: runtime::Id,
}

#[derive(Default)]
struct Pulse {
    asked: Notify,
    answered: Notify,
}

impl<L: Lanes> Watched<L> {
    /// Spawns the driver on the current runtime, which then owns every socket and task.
    pub fn spawn(
        lanes: L,
        driver: impl Future<Output = ()> + Send + 'static,
        backing: Arc<dyn CounterStore>,
        timing: Timing,
    ) -> Self {
        let pulse = Arc::new(Pulse::default());
        let drivers_pulse = pulse.clone();
        tokio::spawn(async move {
            let answer = async {
                loop {
                    drivers_pulse.asked.notified().await;
                    drivers_pulse.answered.notify_waiters();
                }
            };
            select(pin!(driver), pin!(answer)).await;
        });
        Self {
            lanes,
            backing,
            pulse,
            timing,
            home: Handle::current().id(),
        }
    }

    /// A caller on the driver's runtime is spared the timer, which would stand still too.
    async fn unless_stalled<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        match Handle::try_current().is_ok_and(|it| it.id() == self.home) {
            true => Some(call.await),
            false => Box::pin(self.watch(call)).await,
        }
    }

    /// A call may rightly take as long as the backing store allows, so a slow one only asks
    /// whether the driver still runs.
    async fn watch<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        let stalled = async {
            loop {
                sleep(self.timing.timeout).await;
                let answered = self.pulse.answered.notified();
                self.pulse.asked.notify_one();
                if timeout(self.patience(), answered).await.is_err() {
                    break;
                }
            }
        };
        match select(pin!(call), pin!(stalled)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// At least a second, so that a runtime which is merely loaded loses no publish.
    fn patience(&self) -> Duration {
        self.timing.timeout.max(Duration::from_secs(1))
    }

    fn note_stall(&self, unpublished: usize) {
        let message = "the Tokio runtime that opened the cache stands still; open it on one that \
                       keeps running";
        (self.lanes).give_up(unpublished, Error::new(ErrorKind::NotApplied, message));
    }
}

#[async_trait]
impl<L: Lanes> Lanes for Watched<L> {
    async fn look_up(&self, keys: &[Key]) -> Found {
        let found = self.unless_stalled(self.lanes.look_up(keys)).await;
        found.unwrap_or_else(|| smallvec![None; keys.len()])
    }

    async fn load(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        if let Some(loaded) = self.unless_stalled(self.lanes.load(keys)).await {
            return loaded;
        }
        let read = self.backing.read(keys).await;
        self.note_stall(read.as_ref().map_or(0, Vec::len));
        read
    }

    fn era(&self) -> Era {
        self.lanes.era()
    }

    async fn publish(&self, updates: Vec<(Key, Update)>, era: Era) {
        let count = updates.len();
        let published = self.unless_stalled(self.lanes.publish(updates, era)).await;
        published.unwrap_or_else(|| self.note_stall(count));
    }

    fn give_up(&self, unpublished: usize, cause: Error) {
        self.lanes.give_up(unpublished, cause);
    }

    fn distrust(&self) {
        self.lanes.distrust();
    }

    async fn connect_error(&self) -> Option<Error> {
        self.lanes.connect_error().await
    }

    fn stats(&self) -> CacheStats {
        self.lanes.stats()
    }

    fn disconnect(&self) {
        self.lanes.disconnect();
    }
}
