//! What a check tells its caller.

use std::time::Duration;

use super::limit::Limit;

/// Whether a call is admitted, and where its limits stand. Times count from the start of the check.
#[derive(Clone, Debug)]
#[must_use = "the call may have been refused"]
pub struct Answer {
    pub(super) is_admitted: bool,
    pub(super) is_replay: bool,
    pub(super) standings: Vec<Standing>,
}

impl Answer {
    /// Whether the call may go ahead. If not, no limit was charged.
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Whether the check's token was seen before, so that this answer charged nothing more.
    pub fn is_replay(&self) -> bool {
        self.is_replay
    }

    /// The units that are left of the limit which has the fewest; `u64::MAX` if there is no limit.
    pub fn remaining(&self) -> u64 {
        let remaining = self.standings.iter().map(Standing::remaining);
        remaining.min().unwrap_or(u64::MAX)
    }

    /// How long until the same costs fit every limit, if nobody else spends. It is zero if they fit now,
    /// and `None` if they [never can](Self::can_never_fit).
    pub fn retry_after(&self) -> Option<Duration> {
        let mut waits = self.standings.iter().map(Standing::retry_after);
        waits.try_fold(Duration::ZERO, |longest, wait| Some(longest.max(wait?)))
    }

    /// Whether a cost is above all that its limit allows, so that waiting does not help.
    pub fn can_never_fit(&self) -> bool {
        self.retry_after().is_none()
    }

    /// How long until every limit is whole again, if nobody spends.
    pub fn whole_after(&self) -> Duration {
        let times = self.standings.iter().map(Standing::whole_after);
        times.max().unwrap_or_default()
    }

    /// One for each limit, in the order of the check.
    pub fn standings(&self) -> &[Standing] {
        &self.standings
    }
}

/// Where one limit stands for one id, after a check.
#[derive(Clone, Debug)]
pub struct Standing {
    pub(super) limit: Limit,
    pub(super) remaining: u64,
    pub(super) retry_after: Option<Duration>,
    pub(super) whole_after: Duration,
}

impl Standing {
    /// The limit.
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// The largest cost that fits now.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How long until the same cost fits: zero if it fits now, and `None` if it never can.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// How long until the whole allowance is there again.
    pub fn whole_after(&self) -> Duration {
        self.whole_after
    }
}
