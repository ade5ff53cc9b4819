//! The times that the shipped stores are given, short enough for faults to outlast them, and how long
//! the suite waits.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use super::failure::Failure;

pub const DEADLINE: Duration = Duration::from_millis(400);
pub const TTL: Duration = Duration::from_millis(300);
pub const REDIS_TIMEOUT: Duration = Duration::from_millis(150);
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(150);
/// A flush must fit in its interval. Where processes contend for the rows of their holds, it may wait
/// a whole deadline for a renewal, and take another itself.
pub const SHARED_ESCROW_INTERVAL: Duration = DEADLINE.saturating_mul(2);
/// After a fault ends, a store has this long to get back within its bounds and to its rate. A call
/// may first use up its deadline, and the shipped stores then pause for up to a second.
pub const RECOVERY: Duration = Duration::from_millis(1500);
/// How long opening, the last flush and the final reads are each tried.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long a fault waits for traffic or entries to strike.
pub const STRIKE_PATIENCE: Duration = Duration::from_secs(3);

/// Whether the condition came true in time.
pub fn within(
    limit: Duration,
    mut is_true: impl FnMut() -> Result<bool, Failure>,
) -> Result<bool, Failure> {
    let deadline = Instant::now() + limit;
    while !is_true()? {
        if Instant::now() > deadline {
            return Ok(false);
        }
        sleep(Duration::from_millis(5));
    }
    Ok(true)
}
