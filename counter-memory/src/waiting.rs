use std::pin::pin;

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
