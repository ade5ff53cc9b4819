use std::{pin::pin, time::Duration};

use counter_core::protocol::{Clock, timeout};
use futures_util::future::{Either, select};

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

/// The future's output, or `None` once `end` is past. Unlike a timeout, it then fails even though the
/// future is ready, so that it ends a loop which is woken again and again.
pub(crate) async fn before<T>(
    clock: &impl Clock,
    end: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    timeout(clock, end.checked_sub(clock.now())?, future).await
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use counter_core::protocol::TokioClock;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_future_that_is_ready_does_not_put_the_end_off() {
        let clock = TokioClock::default();
        let end = clock.now() + Duration::from_secs(1);
        assert_eq!(before(&clock, end, ready(7)).await, Some(7));
        assert_eq!(before(&clock, end, pending::<u8>()).await, None);
        assert_eq!(clock.now(), end);
        clock.sleep(Duration::from_millis(1)).await;
        assert_eq!(before(&clock, end, ready(7)).await, None);
    }
}
