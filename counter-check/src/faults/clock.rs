//! The clock that the processes of one run share.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::history::Time;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct SharedClock(Time);

impl SharedClock {
    pub fn start() -> Self {
        Self(Self(0).now())
    }

    pub fn now(self) -> Time {
        let time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        crate::promise::nanoseconds(time).saturating_sub(self.0)
    }
}
