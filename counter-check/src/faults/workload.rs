//! The kinds of load that a client process can make.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Hit counts on 100 keys (Zipf), with some batches and tokens.
    Hits,
    /// Capped delivery of a series of banners, some of them under tokens.
    Capped,
    /// A prize draw whose rows and counters commit in one transaction.
    Draw,
    /// Requests that pass a token bucket, reserve from a budget and commit their cost.
    Gateway,
    /// Rows and pending adds that commit, or roll back, in one transaction.
    Likes,
    /// Counters that each get about one add, one token or one member, sent again and again.
    Once,
    /// Capped adds that every process sends at the same moment, under the same token.
    Rivals,
}

/// The writes that a subject takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repertoire {
    Everything,
    /// Batches of adds.
    NoTokens,
    /// One add at a time, whose outcome need not tell the value.
    SingleAdds,
}

impl Workload {
    /// How many tasks run it, and how many calls a second each makes at most.
    pub fn pace(self, rate: u32) -> (u32, u32) {
        match self {
            Self::Hits => {
                let tasks = (rate / 500).clamp(2, 64);
                (tasks, rate / tasks)
            }
            Self::Capped => (4, 100),
            Self::Draw => (1, 50),
            Self::Gateway => (3, 70),
            Self::Likes => (2, 50),
            Self::Once => (4, 25),
            Self::Rivals => (1, 50),
        }
    }

    /// Whether it counts in the application's own transactions.
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Draw | Self::Likes)
    }

    /// Whether every write adds 1 to its counters, as the checks of a rollback need.
    pub fn only_adds_one(self) -> bool {
        matches!(self, Self::Hits | Self::Capped | Self::Once | Self::Rivals)
    }
}
