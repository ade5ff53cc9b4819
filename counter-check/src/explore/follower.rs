//! A consumer of the feed, which keeps a copy of the counters in a table of its own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use counter_core::{
    Consumer, Counters, Result,
    feed::{LeaseStep, Offer, Stretch},
};

use super::{scenario::NAME, sim::mailbox::Mailbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FeedStep {
    Lease(LeaseStep),
    /// The lease runs out, whoever has it. It stands for a silence of 15 s, without those timers.
    Lapse,
    /// One poll, whose changes go into the copy and are then acknowledged.
    Follow {
        /// Whether the copy keeps a reading of a higher version.
        by_version: bool,
    },
}

impl FeedStep {
    /// What leaves the copy equal to the store, whatever came before.
    pub const CLEAN_ROUND: [Self; 3] = [
        Self::Lapse,
        Self::Lease(LeaseStep::Take),
        Self::Follow { by_version: false },
    ];

    pub fn parse(words: &[&str]) -> Option<Self> {
        Some(match words {
            ["lease"] => Self::Lease(LeaseStep::Take),
            ["release"] => Self::Lease(LeaseStep::Release { is_at_end: true }),
            ["lapse"] => Self::Lapse,
            ["follow"] => Self::Follow { by_version: false },
            ["follow", "by", "version"] => Self::Follow { by_version: true },
            _ => return None,
        })
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Lease(LeaseStep::Release { .. }) => "release the feed's lease",
            Self::Lease(_) => "take the feed's lease",
            Self::Lapse => "let the feed's lease run out",
            Self::Follow { .. } => "copy the feed's changes",
        }
    }
}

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
