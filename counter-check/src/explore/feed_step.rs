//! What a scenario can have a consumer of the feed do.

use counter_core::feed::LeaseStep;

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
