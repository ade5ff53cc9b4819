//! The transactions of a feed. Each locks its consumer's row first, and so waits for any earlier one
//! whose reply was lost. None locks a counter.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::{Failure, Session, Step, Transactions, Wait, doubt::commit_on, loading::load};
use crate::{
    Consumer, ConsumerStatus, Key, Reading, Result,
    feed::{ConsumerRow, FeedChange, Feeds, LeaseStep, Mark, Offer, Offered, Stretch},
    limits::FEED_LEASE,
    rules::{Effects, Wanted, marks},
};

/// The most rows of each table that one poll reads.
const WINDOW_ROWS: usize = 5_000;

#[async_trait]
impl Feeds for Transactions {
    async fn lease(
        &self,
        consumer: &Consumer,
        owner: u64,
        step: LeaseStep,
    ) -> Result<Option<ConsumerRow>> {
        let call = (consumer, owner, step);
        self.call(
            self.context
                .repeat(&call, |on, it| lease(on, it.0, it.1, it.2).boxed()),
        )
        .await
    }

    async fn offer(&self, consumer: &Consumer, offer: &Offer) -> Result<Offered> {
        let read = || (self.context.database).feed_window(consumer, &offer.stretch, WINDOW_ROWS);
        let window = self.call(self.context.query(read)).await?;
        let (keys, last) = marks::differing(window, WINDOW_ROWS, offer.until.as_ref());
        if keys.is_empty() {
            return Ok(Offered {
                changes: Vec::new(),
                last,
            });
        }
        let call = (consumer, offer, &keys[..]);
        let readings = self
            .context
            .repeat(&call, |on, it| mark_offered(on, it.0, it.1, it.2).boxed());
        let readings = self.call(readings).await?;
        Ok(Offered {
            changes: keys.into_iter().zip(readings).collect(),
            last,
        })
    }

    async fn acknowledge(
        &self,
        consumer: &Consumer,
        number: u64,
        changes: &[(Key, Reading)],
    ) -> Result<()> {
        let call = (consumer, number, changes);
        self.call(
            self.context
                .repeat(&call, |on, it| acknowledge(on, it.0, it.1, it.2).boxed()),
        )
        .await
    }

    async fn list_consumers(&self) -> Result<Vec<ConsumerStatus>> {
        self.call(
            self.context
                .query(|| self.context.database.list_consumers()),
        )
        .await
    }

    async fn delete_consumer(&self, consumer: &Consumer, owner: u64) -> Result<()> {
        let mut rest = Stretch::default();
        loop {
            let read = || {
                self.context
                    .database
                    .feed_window(consumer, &rest, WINDOW_ROWS)
            };
            let marks = self.call(self.context.query(read)).await?.marks;
            let keys = Vec::from_iter(marks.into_iter().map(|(key, _)| key));
            let call = (consumer, owner, &keys[..]);
            self.call(
                self.context
                    .repeat(&call, |on, it| delete(on, it.0, it.1, it.2).boxed()),
            )
            .await?;
            match keys.last() {
                Some(last) => rest.go_past(last),
                None => return Ok(()),
            }
        }
    }
}

async fn lock(session: &mut dyn Session, consumer: &Consumer) -> Step<Option<ConsumerRow>> {
    session.begin(Wait::Long).await?;
    Ok(load(session, &Wanted::Consumer(consumer.clone()))
        .await?
        .consumer)
}

fn lost(consumer: &Consumer) -> Failure {
    Failure::Rejected(consumer.lost())
}

impl FeedChange {
    fn of(consumer: &Consumer, marks: Vec<(Key, Option<Mark>)>) -> Self {
        Self {
            consumer: consumer.clone(),
            row: None,
            marks,
            is_deleted: false,
        }
    }

    async fn commit(self, session: &mut dyn Session) -> Step<()> {
        session
            .store(&Effects {
                feed: Some(self),
                ..Effects::default()
            })
            .await?;
        commit_on(session).await
    }
}

async fn lease(
    session: &mut dyn Session,
    consumer: &Consumer,
    owner: u64,
    step: LeaseStep,
) -> Step<Option<ConsumerRow>> {
    let cursor = match (lock(session, consumer).await?, step) {
        (Some(row), _) if row.owner == owner => row.cursor,
        (Some(row), LeaseStep::Take) if !row.is_leased => row.cursor,
        (None, LeaseStep::Take) => None,
        _ => return session.rollback().await.map(|()| None),
    };
    // A released lease has no owner, so that a renewal which arrives late cannot bring it back.
    let (owner, cursor, life) = match step {
        LeaseStep::Take | LeaseStep::Renew => (owner, cursor, FEED_LEASE),
        LeaseStep::Release { is_at_end } => (0, cursor.filter(|_| !is_at_end), Duration::ZERO),
    };
    let change = FeedChange {
        row: Some((owner, cursor.clone(), life)),
        ..FeedChange::of(consumer, Vec::new())
    };
    change.commit(session).await?;
    Ok(Some(ConsumerRow {
        owner,
        is_leased: !life.is_zero(),
        cursor,
    }))
}

/// The marks come first, as a counter that is delivered and then removed would otherwise leave no sign.
async fn mark_offered(
    session: &mut dyn Session,
    consumer: &Consumer,
    offer: &Offer,
    keys: &[Key],
) -> Step<Vec<Reading>> {
    if lock(session, consumer)
        .await?
        .is_none_or(|row| row.owner != offer.owner)
    {
        return Err(lost(consumer));
    }
    // A copy would keep a change that a failover takes back.
    let readings = session.read_confirmed(keys).await?;
    let marks = keys
        .iter()
        .map(|key| (key.clone(), Some(Mark::Offered(offer.number))));
    let row = Some((offer.owner, keys.last().cloned(), FEED_LEASE));
    FeedChange {
        row,
        ..FeedChange::of(consumer, marks.collect())
    }
    .commit(session)
    .await
    .map(|()| readings)
}

/// It needs no lease: a feed that has lost its own must still tell what it has done.
async fn acknowledge(
    session: &mut dyn Session,
    consumer: &Consumer,
    number: u64,
    delivered: &[(Key, Reading)],
) -> Step<()> {
    lock(session, consumer)
        .await?
        .ok_or_else(|| lost(consumer))?;
    let keys = delivered.iter().map(|(key, _)| key.clone()).collect();
    let stored = load(session, &Wanted::Marks(consumer.clone(), keys))
        .await?
        .marks;
    FeedChange::of(consumer, marks::acknowledge(number, delivered, &stored))
        .commit(session)
        .await
}

/// Deletes these marks, or the consumer once there are none.
async fn delete(
    session: &mut dyn Session,
    consumer: &Consumer,
    owner: u64,
    keys: &[Key],
) -> Step<()> {
    match lock(session, consumer).await? {
        None => session.rollback().await,
        Some(row) if row.owner != owner => Err(lost(consumer)),
        Some(_) => {
            let marks = keys.iter().map(|key| (key.clone(), None)).collect();
            FeedChange {
                is_deleted: keys.is_empty(),
                ..FeedChange::of(consumer, marks)
            }
            .commit(session)
            .await
        }
    }
}
