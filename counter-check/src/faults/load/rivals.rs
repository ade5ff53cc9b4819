//! One token from several processes at once.

use std::time::Duration;

use counter_core::{Batch, Key};

use super::worker::Worker;
use crate::{
    faults::failure::Failure,
    history::{Response, Time},
};

pub const SEATS: &str = "seats";
/// A new token comes up this often.
const TICK: Time = 25_000_000;
const TOKENS_A_KEY: u64 = 10;
/// Less than a key's tokens, so that refusals are raced for too.
const CAP: i64 = 6;

pub fn latest_key(now: Time) -> u64 {
    (now / TICK + 1) / TOKENS_A_KEY
}

pub async fn race(worker: &Worker) -> Result<Response, Failure> {
    let now = worker.clock.now();
    let tick = now / TICK + 1;
    tokio::time::sleep(Duration::from_nanos(tick * TICK - now)).await;
    let add = Batch::new().add_capped(&Key::new(SEATS, tick / TOKENS_A_KEY)?, 1, CAP);
    Ok(worker.apply(add.token(format!("seat-{tick}"))).await?)
}
