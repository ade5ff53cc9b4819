//! When retries and rounds of maintenance happen. Time is simulated.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Durability, Error, ErrorKind, Maintenance, async_trait,
    commit::{Database, Failure, Session, Step, Transactions, retrying},
    protocol::{AnyClock, TokioClock},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

/// The times in milliseconds of the attempts at steps that would work at the eighth.
async fn attempts(failure: fn(Error) -> Failure) -> Vec<u128> {
    let (start, mut times) = (Instant::now(), Vec::new());
    let attempt = || {
        times.push(start.elapsed().as_millis());
        let failed = Err(failure(Error::new(ErrorKind::NotApplied, "not yet")));
        std::future::ready(if times.len() < 8 { failed } else { Ok(()) })
    };
    let _ = retrying(&TokioClock::default(), SECOND, attempt).await;
    times
}

#[tokio::test(start_paused = true)]
async fn the_first_retry_is_immediate_and_later_ones_pause() {
    assert_eq!(
        attempts(Failure::Conflict).await,
        [0, 0, 1, 3, 7, 15, 23, 31]
    );
    assert_eq!(attempts(Failure::Lost).await, [0, 0, 20]);
    assert_eq!(attempts(Failure::Rejected).await, [0]);
}

/// Each round takes 10 ms, and the first two leave work undone.
#[derive(Default)]
struct Backlogged {
    rounds: Mutex<Vec<Instant>>,
}

#[async_trait]
impl Database for Backlogged {
    async fn session(&self) -> Step<Box<dyn Session>> {
        unreachable!()
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    async fn maintain(&self) -> Step<Maintenance> {
        self.rounds.lock().push(Instant::now());
        sleep(SECOND / 100).await;
        let mut round = Maintenance::default();
        round.unfinished = self.rounds.lock().len() <= 2;
        Ok(round)
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_maintenance_gets_half_of_the_time() {
    let (database, start) = (Arc::new(Backlogged::default()), Instant::now());
    let clock = AnyClock::new(TokioClock::default());
    let transactions = Transactions::new(database.clone(), clock, SECOND, None);
    let _ = timeout(3 * SECOND, transactions.maintain_every(SECOND)).await;
    let rounds = database.rounds.lock();
    let times = Vec::from_iter(rounds.iter().map(|it| (*it - start).as_millis()));
    assert_eq!(times, [1_000, 1_020, 1_040, 2_050]);
}
