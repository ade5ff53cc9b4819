//! Counters that each get about one write, so that a loss cannot hide a double count.

use counter_core::{Batch, Key, Result};
use fastrand::Rng;

use super::worker::Worker;
use crate::{
    faults::failure::Failure,
    history::{Request, Response, Time},
};

const SINGLES: [&str; 3] = ["singles-1", "singles-2", "singles-3"];
const RECEIPTS: &str = "receipts";
const VISITORS: &str = "visitors";
/// New counters come up this often.
const TICK: Time = 50_000_000;
/// Tokens and members are sent again for this many ticks, which is longer than a failover takes.
const REPEATED_FOR: u64 = 80;

pub fn keys(now: Time) -> Result<Vec<Key>> {
    let names = SINGLES.into_iter().chain([RECEIPTS, VISITORS]);
    let numbered = |name| (0..=now / TICK).map(move |tick| Key::new(name, tick));
    names.flat_map(numbered).collect()
}

pub async fn write(worker: &Worker, random: &mut Rng) -> Result<Response, Failure> {
    let latest = worker.clock.now() / TICK;
    let age = if random.bool() {
        0
    } else {
        random.u64(..REPEATED_FOR)
    };
    let tick = latest.saturating_sub(age);
    let batch = match random.u8(..20) {
        // It tells the verdict when a buffered add had reached the store.
        0 => return Ok(worker.call(Request::Flush, worker.counters.flush()).await?),
        1..8 => {
            let own = SINGLES[worker.process as usize % SINGLES.len()];
            Batch::new().add(&Key::new(own, latest)?, 1)
        }
        8..14 => (Batch::new().add(&Key::new(RECEIPTS, tick)?, 1)).token(format!("receipt-{tick}")),
        _ => Batch::new().join(&Key::new(VISITORS, tick)?, "ann"),
    };
    Ok(worker.apply(batch).await?)
}
