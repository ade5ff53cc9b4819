//! An open feed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{Stream, stream};
use tokio::{
    runtime::Handle,
    task::AbortHandle,
    time::{Instant, sleep},
};

use super::{Consumer, ConsumerStatus, Feeds, LeaseStep, Offer, round::Round};
use crate::{
    Counters, Error, ErrorKind, Key, Period, Reading, Result, limits::FEED_LEASE, sorted::sorted,
};

const POLL_FOR_LEASE: Duration = Duration::from_millis(250);

/// One consumer's view of what has changed. One process at a time can have it open.
///
/// A change is delivered again until it is acknowledged. Several changes of one counter come as one,
/// with its latest reading. It does not see adds that write-behind has yet to flush.
#[derive(Debug)]
pub struct Feed {
    lease: Arc<Lease>,
    periods: Option<Vec<Period>>,
    /// Where the last process stopped, until the first round has begun.
    cursor: Option<Key>,
    round: Option<Round>,
    offers: u64,
    runtime: Handle,
    /// `None` once it is closed.
    renewal: Option<AbortHandle>,
}

#[derive(Debug)]
struct Lease {
    counters: Counters,
    consumer: Consumer,
    owner: u64,
    is_taken: AtomicBool,
    is_lost: AtomicBool,
}

/// Some counters that differ from what the consumer has acknowledged.
#[derive(Debug)]
#[must_use = "changes come again until they are acknowledged"]
pub struct Changes {
    lease: Arc<Lease>,
    number: u64,
    readings: Vec<(Key, Reading)>,
}

impl Counters {
    /// Opens a consumer's feed. A new consumer is first given every counter of its name.
    ///
    /// # Errors
    /// [`NotApplied`](ErrorKind::NotApplied) if another process keeps the feed open. It first waits
    /// for the 15 s in which the lease of a process that has died runs out.
    pub async fn feed(&self, consumer: &Consumer) -> Result<Feed> {
        let runtime = Handle::try_current()
            .map_err(|_| Error::invalid("a feed must be opened inside a Tokio runtime"))?;
        // The low bits stay free to number its offers.
        let owner = (uuid::Uuid::new_v4().as_u64_pair().1 >> 2 | 1 << 61) & !0xff_ffff;
        let (is_taken, is_lost) = Default::default();
        let lease = Arc::new(Lease {
            counters: self.clone(),
            consumer: consumer.clone(),
            owner,
            is_taken,
            is_lost,
        });
        let renewal = Some(runtime.spawn(Arc::clone(&lease).keep()).abort_handle());
        // Made first, so that it gives the lease up if this call fails or is dropped.
        let mut feed = Feed {
            lease,
            periods: None,
            cursor: None,
            round: Some(Round::default()),
            offers: 0,
            runtime,
            renewal,
        };
        (feed.cursor, feed.round) = (feed.lease.take().await?, None);
        feed.lease.is_taken.store(true, Relaxed);
        Ok(feed)
    }

    /// The consumers of all names, in order.
    pub async fn consumers(&self) -> Result<Vec<ConsumerStatus>> {
        self.feeds()?.list_consumers().await
    }

    /// Deletes a consumer with all that it has acknowledged, and tells whether there was one. It waits
    /// and fails as [`feed`](Self::feed) does. After an error, call it again.
    pub async fn delete_consumer(&self, consumer: &Consumer) -> Result<bool> {
        if !self
            .consumers()
            .await?
            .iter()
            .any(|it| it.consumer() == consumer)
        {
            return Ok(false);
        }
        let mut feed = self.feed(consumer).await?;
        self.feeds()?
            .delete_consumer(consumer, feed.lease.owner)
            .await?;
        feed.stop_renewing();
        Ok(true)
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        self.store().records()?.feeds()
    }
}

impl Lease {
    async fn step(&self, step: LeaseStep) -> Result<Option<super::ConsumerRow>> {
        self.counters
            .feeds()?
            .lease(&self.consumer, self.owner, step)
            .await
    }

    async fn take(&self) -> Result<Option<Key>> {
        let started = Instant::now();
        loop {
            let is_last_try = started.elapsed() > FEED_LEASE;
            match self.step(LeaseStep::Take).await? {
                Some(row) => return Ok(row.cursor),
                None if is_last_try => {
                    let (name, id) = (self.consumer.name(), self.consumer.id());
                    let message =
                        format!("another process has the consumer {id:?} of {name:?} open");
                    return Err(Error::new(ErrorKind::NotApplied, message));
                }
                None => sleep(POLL_FOR_LEASE).await,
            }
        }
    }

    async fn keep(self: Arc<Self>) {
        loop {
            sleep(FEED_LEASE / 5).await;
            if !self.is_taken.load(Relaxed) {
                continue;
            }
            match self.step(LeaseStep::Renew).await {
                Ok(None) => return self.is_lost.store(true, Relaxed),
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Ok(Some(_)) | Err(_) => {}
            }
        }
    }
}

impl Feed {
    /// From its next round on it looks only at these periods, which costs less than the whole name.
    /// What has changed in others is delivered once they are asked for. So run a round without this now
    /// and then, which delivers the removals of old periods and frees their rows.
    #[must_use]
    pub fn in_periods(mut self, periods: &[Period]) -> Self {
        self.periods = Some(sorted(periods.iter().cloned()));
        self
    }

    /// The next changes, at most some thousands. `None` ends a *round*, which has looked at every
    /// counter once. The next call begins another.
    ///
    /// # Errors
    /// [`Fenced`](ErrorKind::Fenced) if another process has taken the feed over, as it can after this
    /// one was cut off or paused. After any other error, call it again.
    pub async fn next_changes(&mut self) -> Result<Option<Changes>> {
        if self.lease.is_lost.load(Relaxed) {
            return Err(self.lease.consumer.lost());
        }
        let round = (self.round).get_or_insert_with(|| {
            Round::new(self.periods.as_deref(), self.cursor.take().as_ref())
        });
        while let Some((stretch, until)) = round.next().cloned() {
            self.offers += 1;
            let (lease, owner) = (&self.lease, self.lease.owner);
            let offer = Offer {
                owner,
                number: owner + self.offers,
                stretch,
                until,
            };
            let offered = lease
                .counters
                .feeds()?
                .offer(&lease.consumer, &offer)
                .await?;
            round.advance(offered.last.as_ref());
            if !offered.changes.is_empty() {
                return Ok(Some(Changes {
                    lease: Arc::clone(lease),
                    number: offer.number,
                    readings: offered.changes,
                }));
            }
        }
        self.round = None;
        Ok(None)
    }

    /// Round after round, with this pause after each, and after each error. It ends after an error that
    /// is [`Fenced`](ErrorKind::Fenced) or [`Closed`](ErrorKind::Closed).
    pub fn into_stream(
        self,
        pause: Duration,
    ) -> impl Stream<Item = Result<Changes>> + Send + Unpin {
        Box::pin(stream::unfold(
            Some((self, false)),
            move |state| async move {
                let (mut feed, mut must_wait) = state?;
                loop {
                    if std::mem::replace(&mut must_wait, true) {
                        sleep(pause).await;
                    }
                    if let Some(next) = feed.next_changes().await.transpose() {
                        let failure = next.as_ref().err().map(Error::kind);
                        let goes_on =
                            !matches!(failure, Some(ErrorKind::Fenced | ErrorKind::Closed));
                        return Some((next, goes_on.then_some((feed, failure.is_some()))));
                    }
                }
            },
        ))
    }

    /// Lets the next process open the feed at once. Dropping it does the same in the background.
    pub async fn close(mut self) -> Result<()> {
        self.stop_renewing();
        self.lease.step(self.release()).await.map(drop)
    }

    /// Tells whether it was still open.
    fn stop_renewing(&mut self) -> bool {
        self.renewal.take().inspect(AbortHandle::abort).is_some()
    }

    fn release(&self) -> LeaseStep {
        LeaseStep::Release {
            is_at_end: self.round.is_none() && self.cursor.is_none(),
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if self.stop_renewing() {
            let (lease, release) = (Arc::clone(&self.lease), self.release());
            // If this fails, the lease runs out by itself.
            self.runtime.spawn(async move { lease.step(release).await });
        }
    }
}

impl Changes {
    /// Each counter with its present reading, in key order. One that does not
    /// [exist](Reading::exists) has been removed.
    pub fn readings(&self) -> &[(Key, Reading)] {
        &self.readings
    }

    /// Says that these have been dealt with, so that they do not come again. Safe to repeat.
    pub async fn acknowledge(&self) -> Result<()> {
        let Lease {
            counters, consumer, ..
        } = &*self.lease;
        counters
            .feeds()?
            .acknowledge(consumer, self.number, &self.readings)
            .await
    }
}
