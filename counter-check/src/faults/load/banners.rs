//! Capped delivery of a series of banners.

use counter_core::{Batch, Key};
use fastrand::Rng;

use super::worker::Worker;
use crate::{
    faults::{failure::Failure, workload::Repertoire},
    history::{Request, Response, Time},
};

pub const BANNERS: &str = "banners";
pub const BANNER_CAP: i64 = 40;
/// A new banner, and a new prize, comes up this often, so that some cap is always near.
const BANNER_LIFE: Time = 100_000_000;
/// One banner in so many stays up until the next such, so that a slow store reaches some caps too.
const LASTING: u64 = 16;

/// The number of the latest banner or prize.
pub fn latest(now: Time) -> u64 {
    now / BANNER_LIFE
}

pub async fn deliver(worker: &Worker, random: &mut Rng) -> Result<Response, Failure> {
    let latest = latest(worker.clock.now());
    let banner = match random.u64(..5) {
        4 => latest - latest % LASTING,
        back => latest.saturating_sub(back),
    };
    let key = Key::new(BANNERS, banner)?;
    let batch = Batch::new().add_capped(&key, 1, BANNER_CAP);
    // Under escrow, an add with a token draws on a hold that is lent to the store.
    if worker.repertoire == Repertoire::Everything && random.u64(..3) < banner % 4 {
        let token = format!("{:016x}", random.u64(..));
        return Ok(worker.apply(batch.token(token)).await?);
    }
    let request = Request::Apply(batch);
    let add = worker.counters.add_capped(&key, 1, BANNER_CAP);
    Ok(worker.call(request, add).await?)
}
