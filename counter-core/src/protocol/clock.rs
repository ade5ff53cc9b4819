use std::{pin::pin, time::Duration};

use futures_util::future::{Either, select};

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
        tokio::time::sleep(duration)
    }

    fn yield_now(&self) -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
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
