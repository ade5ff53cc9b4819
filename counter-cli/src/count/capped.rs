//! Counts as many of an id's lines as its cap has room for.

use std::time::{Duration, Instant};

use counter_store::{Error, ErrorKind, Key, Reason, Result};

use crate::store::Store;

const PAUSE: Duration = Duration::from_millis(50);

/// Returns how many of the lines were counted. After an error, some of them may have been.
pub async fn add(store: &Store, key: &Key, lines: i64, cap: i64) -> Result<i64> {
    let (mut counted, mut room, mut since) = (0, i64::MAX, Instant::now());
    while counted < lines {
        let step = (lines - counted)
            .min(room)
            .min(store.max_hold.unwrap_or(i64::MAX));
        let outcome = store.counters.add_capped(key, step, cap).await?;
        let left = cap.saturating_sub(outcome.value());
        let free = left.saturating_sub(outcome.reading(key).map_or(0, |it| it.held()));
        match outcome.reason() {
            None => (counted, since) = (counted + step, Instant::now()),
            Some(Reason::Cap) if left <= 0 => break,
            Some(_) if free > 0 => room = free,
            Some(_) if since.elapsed() < store.deadline => {
                room = left;
                tokio::time::sleep(PAUSE).await;
            }
            Some(_) => {
                let message = format!(
                    "the rest of the cap of {key} stayed held elsewhere for {:?} (see `counter writers`)",
                    store.deadline
                );
                return Err(Error::new(ErrorKind::NotApplied, message));
            }
        }
    }
    Ok(counted)
}
