use std::time::Duration;

use super::Clock;

/// Pauses between attempts, each twice as long as the last, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Default for Backoff {
    /// Suits a server that may be away for long.
    fn default() -> Self {
        Self::new(Duration::from_millis(20), Duration::from_secs(1))
    }
}

impl Backoff {
    /// Starts with a pause of `first`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            next: first,
            longest,
        }
    }

    /// The length of the pause that follows this many more.
    pub fn after(&self, pauses: u32) -> Duration {
        let factor = 2_u32.saturating_pow(pauses);
        self.next.saturating_mul(factor).min(self.longest)
    }

    /// The length of the next pause, for a caller who waits by itself.
    pub fn take(&mut self) -> Duration {
        let pause = self.after(0);
        self.next = self.after(1);
        pause
    }

    /// Waits for the next pause to pass.
    pub async fn pause(&mut self, clock: &impl Clock) {
        clock.sleep(self.take()).await;
    }
}
