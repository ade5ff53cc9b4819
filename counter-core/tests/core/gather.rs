use std::time::Duration;

use counter_core::{
    Error, ErrorKind, Key, Reading, Result,
    protocol::{GatheredReads, TokioClock, gathered_reads},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{complaint, key};

const DEADLINE: Duration = Duration::from_secs(5);

type Fetch = (Vec<Key>, oneshot::Sender<Result<Vec<Reading>>>);

/// A read lane whose fetches the test answers.
struct Lane {
    reads: GatheredReads<TokioClock>,
    fetches: mpsc::UnboundedReceiver<Fetch>,
    driver: JoinHandle<()>,
}

impl Lane {
    fn new() -> Self {
        let (sender, fetches) = mpsc::unbounded_channel();
        let (reads, driver) = gathered_reads(TokioClock::default(), DEADLINE, move |keys| {
            let (reply, answer) = oneshot::channel();
            sender.send((keys, reply)).unwrap();
            async { answer.await.unwrap() }
        });
        let driver = tokio::spawn(driver);
        Self {
            reads,
            fetches,
            driver,
        }
    }

    /// Returns once the read waits for its answer: paused time moves only when every task is idle.
    async fn ask(&self, ids: impl IntoIterator<Item = i64>) -> JoinHandle<Result<Vec<i64>>> {
        let (reads, keys) = (self.reads.clone(), Vec::from_iter(ids.into_iter().map(key)));
        let read = tokio::spawn(async move {
            let readings = reads.read(&keys).await?;
            Ok(readings.iter().map(Reading::value).collect())
        });
        sleep(Duration::from_millis(1)).await;
        read
    }

    /// Answers the next fetch with each id plus `offset`, and returns the ids.
    async fn answer(&mut self, offset: i64) -> Vec<i64> {
        let (keys, reply) = self.fetches.recv().await.unwrap();
        let ids: Vec<i64> = keys.iter().map(|it| it.id().parse().unwrap()).collect();
        let readings = ids.iter().map(|id| Reading::new(id + offset, 1));
        reply.send(Ok(readings.collect())).unwrap();
        ids
    }
}

async fn told(read: JoinHandle<Result<Vec<i64>>>) -> Result<Vec<i64>, ErrorKind> {
    read.await.unwrap().map_err(|error| error.kind())
}

#[tokio::test(start_paused = true)]
async fn late_callers_share_the_next_fetch_and_never_one_in_flight() {
    let mut lane = Lane::new();
    let first = lane.ask([1]).await;
    let (second, third) = (lane.ask([1]).await, lane.ask([3, 1, 2, 3]).await);
    assert_eq!(lane.answer(10).await, [1]);
    assert_eq!(lane.answer(20).await, [1, 2, 3]);
    assert_eq!(told(first).await, Ok(vec![11]));
    assert_eq!(told(second).await, Ok(vec![21]));
    assert_eq!(told(third).await, Ok(vec![23, 21, 22, 23]));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_caller_costs_no_fetch_and_harms_nobody() {
    let mut lane = Lane::new();
    let cancelled = [lane.ask([1]).await, lane.ask([2]).await];
    let patient = lane.ask([3]).await;
    for read in cancelled {
        read.abort();
        assert!(read.await.unwrap_err().is_cancelled());
    }
    assert_eq!(lane.answer(0).await, [1]);
    assert_eq!(lane.answer(0).await, [3]);
    assert_eq!(told(patient).await, Ok(vec![3]));
}

#[tokio::test(start_paused = true)]
async fn a_long_read_lets_short_ones_in_between() {
    let mut lane = Lane::new();
    let (long, short) = (lane.ask(0..2_500).await, lane.ask([-1]).await);
    let mut fetched = lane.answer(0).await.len() + lane.answer(0).await.len();
    assert_eq!(told(short).await, Ok(vec![-1]));
    assert!(!long.is_finished());
    while fetched < 2_501 {
        fetched += lane.answer(0).await.len();
    }
    assert_eq!(told(long).await, Ok(Vec::from_iter(0..2_500)));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_is_bounded_however_many_wait() {
    let (mut lane, mut reads) = (Lane::new(), Vec::new());
    for part in 0..6 {
        reads.push(lane.ask(part * 999..(part + 1) * 999).await);
    }
    for size in [999, 1_998, 1_998, 999] {
        assert_eq!(lane.answer(0).await.len(), size);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_fetch_fails_its_own_group_alone() {
    let mut lane = Lane::new();
    let (_first, group) = (
        lane.ask([0]).await,
        [lane.ask([1]).await, lane.ask([2]).await],
    );
    lane.answer(0).await;
    let (_, reply) = lane.fetches.recv().await.unwrap();
    let later = lane.ask([1]).await;
    let full = Error::new(ErrorKind::Overloaded, "full");
    reply.send(Err(full)).unwrap();
    for read in group {
        assert_eq!(told(read).await, Err(ErrorKind::Overloaded));
    }
    lane.answer(0).await;
    assert_eq!(told(later).await, Ok(vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_hangs_is_given_up_at_the_deadline() {
    let (mut lane, start) = (Lane::new(), Instant::now());
    assert_eq!(told(lane.ask([1]).await).await, Err(ErrorKind::NotApplied));
    assert_eq!(start.elapsed(), DEADLINE);
    let next = lane.ask([2]).await;
    assert!(lane.fetches.recv().await.unwrap().1.is_closed());
    lane.answer(0).await;
    assert_eq!(told(next).await, Ok(vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_reading_is_an_error_and_not_a_zero() {
    let mut lane = Lane::new();
    let read = lane.ask([1, 2]).await;
    let (_, reply) = lane.fetches.recv().await.unwrap();
    reply.send(Ok(vec![Reading::new(1, 1)])).unwrap();
    assert!(complaint(read.await.unwrap()).contains("too few readings"));
}

#[tokio::test(start_paused = true)]
async fn either_end_notices_that_the_other_has_gone() {
    let lane = Lane::new();
    let waiting = lane.ask([1]).await;
    lane.driver.abort();
    assert_eq!(told(waiting).await, Err(ErrorKind::Closed));
    assert_eq!(told(lane.ask([1]).await).await, Err(ErrorKind::Closed));

    let Lane { reads, driver, .. } = Lane::new();
    drop(reads);
    let ended = tokio::time::timeout(DEADLINE, driver).await;
    ended.expect("the driver ends").unwrap();
}
