//! A consumer of the feed, which keeps a copy of the counters in a table of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use counter_core::{
    Consumer, Counters, Result,
    feed::{Offer, Stretch},
};

use super::{feed_step::FeedStep, scenario::NAME, sim::mailbox::Mailbox};

/// The feed of one life of one process.
pub struct Follower {
    owner: u64,
    offers: AtomicU64,
}

impl Follower {
    pub fn new(identity: u64) -> Self {
        Self {
            owner: identity << 16,
            offers: AtomicU64::new(0),
        }
    }

    pub async fn perform(&self, step: FeedStep, store: &Counters, world: &Mailbox) -> Result<()> {
        let (feeds, consumer) = (
            store.store().records()?.feeds()?,
            Consumer::new(NAME, "copy")?,
        );
        let by_version = match step {
            FeedStep::Lease(step) => {
                return feeds.lease(&consumer, self.owner, step).await.map(drop);
            }
            // The world has done it.
            FeedStep::Lapse => return Ok(()),
            FeedStep::Follow { by_version } => by_version,
        };
        let offer = Offer {
            owner: self.owner,
            number: self.owner + 1 + self.offers.fetch_add(1, Relaxed),
            stretch: Stretch::default(),
            until: None,
        };
        let changes = feeds.offer(&consumer, &offer).await?.changes;
        if changes.is_empty() {
            return Ok(());
        }
        world.write_copy(changes.clone(), by_version).await?;
        feeds.acknowledge(&consumer, offer.number, &changes).await
    }
}
