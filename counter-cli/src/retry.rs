//! Repeats a call while the database is away.

use std::time::{Duration, Instant};

use counter_core::protocol::Backoff;
use counter_store::{Batch, Counters, ErrorKind, Outcome, Result};
use uuid::Uuid;

const PAUSES: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
/// Trouble that passes sooner is not worth a warning.
const QUIET: Duration = Duration::from_secs(1);

/// How long a token outlives the last attempt under it, which may be slow to arrive.
const TOKEN_MARGIN: Duration = Duration::from_secs(5 * 60);

/// Whether a call may be made again although it may have been applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeating {
    IsHarmless,
    CountsTwice,
}

/// Applies the batch under a token of its own, which settles any doubt that an attempt leaves.
pub async fn apply_once(counters: &Counters, batch: Batch, patience: Duration) -> Result<Outcome> {
    let token = format!("count:{}", Uuid::new_v4().simple());
    let batch = batch.token_for(token, patience.saturating_add(TOKEN_MARGIN));
    let apply = || counters.apply(batch.clone());
    persist(patience, Repeating::IsHarmless, apply).await
}

/// Begins no attempt after `patience`. A doubt that no later attempt has settled stays in the error.
pub async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    repeating: Repeating,
    call: impl Fn() -> F,
) -> Result<T> {
    let (start, mut pauses) = (Instant::now(), PAUSES);
    let (mut in_doubt, mut has_warned) = (false, false);
    loop {
        let error = match call().await {
            Ok(answer) => {
                if has_warned {
                    tracing::warn!("the store answers again, after {:.1?}", start.elapsed());
                }
                return Ok(answer);
            }
            Err(error) => error,
        };
        in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
        let may_pass = match error.kind() {
            ErrorKind::NotApplied | ErrorKind::Overloaded | ErrorKind::TransactionAborted => true,
            ErrorKind::OutcomeUnknown => repeating == Repeating::IsHarmless,
            _ => false,
        };
        let left = patience.saturating_sub(start.elapsed());
        if !may_pass || left.is_zero() {
            return Err(match in_doubt {
                true => error.with_kind(ErrorKind::OutcomeUnknown),
                false => error,
            });
        }
        if !has_warned && start.elapsed() >= QUIET {
            has_warned = true;
            tracing::warn!("{error}; trying again for {left:.0?}");
        } else {
            tracing::debug!("{error}; trying again");
        }
        tokio::time::sleep(pauses.take().min(left)).await;
        // The process may have been stopped for longer than its token is remembered.
        if in_doubt && start.elapsed() > patience.saturating_add(TOKEN_MARGIN / 2) {
            return Err(error.with_kind(ErrorKind::OutcomeUnknown));
        }
    }
}
