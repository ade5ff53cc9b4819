//! Removes buckets that are full and windows that are over, which equal absent ones.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::{
    moment::{self, Clock, Moment, SECOND},
    rows::{self, BUCKETS, WINDOWS},
};
use crate::{Batch, Counters, Entry, ErrorKind, Result, Selection};

const PAGE_ROWS: usize = 250;
/// A check that is slow to arrive, or whose clock is behind, must still find what was used.
const GRACE: Moment = 60 * SECOND;
const REST: Duration = Duration::from_secs(10);
const SHORT_REST: Duration = Duration::from_millis(10);

/// What one round of [cleaning up](super::Limiter::clean_up) did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleaned {
    /// The buckets and windows that it removed.
    pub removed: u64,
    /// Whether it found so many that another round is worth making at once.
    pub unfinished: bool,
}

pub(super) struct Sweeper {
    counters: Counters,
    clock: Arc<Clock>,
    /// The last bucket that was looked at. It starts at random, so that short-lived processes do not
    /// all look at the same ones.
    cursor: Mutex<String>,
}

impl Sweeper {
    pub(super) fn new(counters: Counters, clock: Arc<Clock>) -> Self {
        let cursor = rows::place(RandomState::new().hash_one(()) as u32).into();
        Self {
            counters,
            clock,
            cursor,
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut rest = REST;
        loop {
            tokio::time::sleep(rest).await;
            rest = match self.round().await {
                Ok(cleaned) if cleaned.unfinished => SHORT_REST,
                Ok(_) => REST,
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return tracing::warn!(%error, "idle rate limits will not be removed");
                }
                Err(error) => {
                    tracing::debug!(%error, "idle rate limits were not removed this time");
                    REST
                }
            };
        }
    }

    pub(super) async fn round(&self) -> Result<Cleaned> {
        let mut cleaned = Cleaned::default();
        for page in [self.next_buckets().await?, self.page(WINDOWS, "").await?] {
            let removed = self.remove_idle(&page).await?;
            cleaned.removed += removed;
            cleaned.unfinished |= page.len() == PAGE_ROWS && removed >= PAGE_ROWS as u64 / 4;
        }
        Ok(cleaned)
    }

    pub(super) async fn pass(&self) -> Result<u64> {
        let mut removed = 0;
        for name in [BUCKETS, WINDOWS] {
            let mut page = self.page(name, "").await?;
            while let Some(last) = page.last() {
                removed += self.remove_idle(&page).await?;
                page = self.page(name, last.id()).await?;
            }
        }
        Ok(removed)
    }

    /// A page from the cursor on, which goes round to the start.
    async fn next_buckets(&self) -> Result<Vec<Entry>> {
        let after = self.cursor.lock().clone();
        let mut page = self.page(BUCKETS, &after).await?;
        if page.len() < PAGE_ROWS && !after.is_empty() {
            let first = self.page(BUCKETS, "").await?.into_iter();
            let unseen = first.take_while(|it| it.id() <= after.as_str());
            page.extend(unseen.take(PAGE_ROWS - page.len()));
        }
        let last = page.last().filter(|_| page.len() == PAGE_ROWS);
        *self.cursor.lock() = last.map_or("", Entry::id).to_owned();
        Ok(page)
    }

    async fn page(&self, name: &str, after: &str) -> Result<Vec<Entry>> {
        let selection = Selection::new(name);
        (self.counters.list_page(&selection, Some(after), PAGE_ROWS)).await
    }

    /// Each has a batch of its own, so that one that was used since the scan holds no other back.
    async fn remove_idle(&self, page: &[Entry]) -> Result<u64> {
        let at = moment::read(&*self.clock)? - GRACE;
        let idle = (page.iter()).filter(|it| rows::was_idle(it, at) == Some(true));
        let removals = idle.map(|entry| {
            let (key, seen) = (entry.key(), entry.value());
            let unchanged = Batch::new().require(key, seen..=seen);
            self.counters.apply(unchanged.remove(key))
        });
        let outcomes = try_join_all(removals).await?;
        Ok(outcomes.iter().filter(|it| it.is_applied()).count() as u64)
    }
}
