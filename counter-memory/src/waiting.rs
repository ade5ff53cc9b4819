//! What the lanes and the callers wait on.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use counter_core::protocol::Clock;
use futures_util::future::{BoxFuture, Either, select};
use tokio::sync::Notify;

/// A value that is set once, and that any number of tasks can wait for.
pub(crate) struct Latch<T> {
    value: OnceLock<T>,
    set: Notify,
}

impl<T> Default for Latch<T> {
    fn default() -> Self {
        Self {
            value: OnceLock::new(),
            set: Notify::new(),
        }
    }
}

impl<T> Latch<T> {
    /// The first value stays.
    pub(crate) fn set(&self, value: T) {
        if self.value.set(value).is_ok() {
            self.set.notify_waiters();
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub(crate) async fn wait(&self) -> &T {
        loop {
            let set = self.set.notified();
            if let Some(value) = self.value.get() {
                return value;
            }
            set.await;
        }
    }
}

/// The future's output, or `None` if `interruption` comes first. The interruption wins a tie.
pub(crate) async fn unless<T>(
    interruption: impl Future,
    future: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(interruption), pin!(future)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

/// Pauses between attempts that double from 20 ms to 1 s.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) async fn pause(&mut self, clock: &AnyClock) {
        self.0 = (2 * self.0).clamp(Duration::from_millis(20), Duration::from_secs(1));
        clock.sleep(self.0).await;
    }
}

/// A clock whose type is hidden, so that the store that users hold has no type parameter.
#[derive(Clone)]
pub(crate) struct AnyClock(Arc<dyn BoxingClock>);

impl AnyClock {
    pub(crate) fn new(clock: impl Clock) -> Self {
        Self(Arc::new(clock))
    }
}

trait BoxingClock: Send + Sync {
    fn time(&self) -> Duration;
    fn boxed_sleep(&self, duration: Duration) -> BoxFuture<'_, ()>;
    fn boxed_yield(&self) -> BoxFuture<'_, ()>;
}

impl<C: Clock> BoxingClock for C {
    fn time(&self) -> Duration {
        self.now()
    }

    fn boxed_sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(self.sleep(duration))
    }

    fn boxed_yield(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.yield_now())
    }
}

impl Clock for AnyClock {
    fn now(&self) -> Duration {
        self.0.time()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        self.0.boxed_sleep(duration)
    }

    fn yield_now(&self) -> impl Future<Output = ()> + Send {
        self.0.boxed_yield()
    }
}
