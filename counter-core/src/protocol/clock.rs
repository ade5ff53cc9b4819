use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, Either, select};

/// The port for time.
pub trait Clock: Clone + Send + Sync + 'static {
    /// Monotonic time since some fixed moment.
    fn now(&self) -> Duration;

    /// Completes once `duration` has passed since the call.
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// Lets other tasks run. Only speed may depend on it.
    fn yield_now(&self) -> impl Future<Output = ()> + Send;
}

/// The runtime's clock.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock(tokio::time::Instant);

impl Default for TokioClock {
    fn default() -> Self {
        Self(tokio::time::Instant::now())
    }
}

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        // Made only when first polled, so a call that is answered at once needs no timer.
        let end = tokio::time::Instant::now().checked_add(duration);
        async move {
            match end {
                Some(end) => tokio::time::sleep_until(end).await,
                None => std::future::pending().await,
            }
        }
    }

    fn yield_now(&self) -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }
}

/// A clock whose type is hidden, so that code which uses it is compiled once, in its own crate.
#[derive(Clone)]
pub struct AnyClock(Arc<dyn BoxingClock>);

impl AnyClock {
    /// Hides this clock.
    pub fn new(clock: impl Clock) -> Self {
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

/// The future's output, or `None` once `limit` has passed. An output that is ready wins.
pub async fn timeout<T>(
    clock: &impl Clock,
    limit: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    match select(pin!(future), pin!(clock.sleep(limit))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}
