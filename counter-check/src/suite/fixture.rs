//! What a case gets, and the helpers that cases share.

use std::{
    cell::RefCell,
    fmt::Display,
    time::{Duration, Instant},
};

use counter_core::{Batch, Counters, ErrorKind, Freshness, Key, Operation, Outcome, Result};
use futures_util::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::{Process, Subject, search::time_factor};

/// A case that takes this long is taken to hang.
const CASE_DEADLINE: Duration = Duration::from_secs(180);
/// Added to a declared bound, because a loaded machine may not run a timer on time.
pub(super) const SLACK: Duration = Duration::from_secs(5);
/// The life of a reservation that no case outlasts.
pub(super) const HOUR: Duration = Duration::from_secs(3_600);
/// The shortest life of a reservation.
pub(super) const MOMENT: Duration = Duration::from_millis(1);

/// Runs one case on a runtime of its own, and closes the handles that it opened.
///
/// # Panics
/// If the store fails the case.
pub fn run(subject: impl Future<Output = Subject>, case: impl AsyncFnOnce(&Fixture) -> Result<()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build();
    runtime.expect("a runtime starts").block_on(async {
        let fixture = Fixture {
            subject: subject.await,
            opened: RefCell::default(),
        };
        let whole = async {
            case(&fixture).await?;
            let opened = fixture.opened.take();
            try_join_all(opened.iter().map(Counters::close)).await
        };
        match timeout(CASE_DEADLINE.saturating_mul(time_factor()), whole).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => {
                panic!("{error}; a store that lacks an ability opts out by `without: [scan]`, `[ids]`, `[ranges]`, `[feeds]` or `[reservations]`")
            }
            Ok(Err(error)) => panic!("a call failed: {error}"),
            Err(_) => panic!("the store hangs"),
        }
    });
}

/// One test's subject, and the handles opened on it.
#[derive(Debug)]
pub struct Fixture {
    pub(super) subject: Subject,
    opened: RefCell<Vec<Counters>>,
}

impl Fixture {
    /// Process 0.
    pub(super) async fn open(&self) -> Result<Counters> {
        self.open_number(0).await
    }

    pub(super) async fn open_number(&self, number: usize) -> Result<Counters> {
        let counters = (self.subject.open)(Process::new(number)).await?;
        self.opened.borrow_mut().push(counters.clone());
        Ok(counters)
    }

    /// The first `N` processes, started at once; `N` times the one handle of a single subject.
    pub(super) async fn open_many<const N: usize>(&self) -> Result<[Counters; N]> {
        let opened = try_join_all((0..N).map(|number| self.open_number(number))).await?;
        Ok(std::array::from_fn(|number| opened[number].clone()))
    }

    pub(super) fn require_processes(&self) {
        assert!(
            !self.subject.is_single,
            "this case reopens the data: use `Subject::new`, or opt out by `without: [processes]`"
        );
    }
}

pub(super) fn key(id: impl Display) -> Key {
    Key::new("n", id).expect("the suite's keys are valid")
}

/// A key that can share a batch with the others of its kind, in a partitioned store too.
pub(super) fn tagged(id: impl Display) -> Key {
    key(format_args!("{{t}}{id}"))
}

/// The batch's operations, in one batch for each partition. A batch that needs no cutting keeps its token.
pub(super) fn in_parts(store: &Counters, batch: &Batch) -> Vec<Batch> {
    if store.partitions().of_batch(batch).is_ok() {
        return vec![batch.clone()];
    }
    let then = |part: Batch, it: &Operation| part.then(it.key(), it.action().clone());
    let parts = store.partitions().split(batch.operations(), |it| it.key());
    Vec::from_iter(
        parts
            .into_values()
            .map(|it| it.into_iter().fold(Batch::new(), then)),
    )
}

/// Applies a batch that only sets a case up, and so need not be atomic.
pub(super) async fn write(store: &Counters, batch: Batch) -> Result<()> {
    let outcomes = try_join_all(
        in_parts(store, &batch)
            .into_iter()
            .map(|it| store.apply(it)),
    )
    .await?;
    assert!(outcomes.iter().all(Outcome::is_applied));
    Ok(())
}

/// Lets a [`MOMENT`] pass by a store's clock, which may count whole milliseconds.
pub(super) async fn let_a_moment_pass() {
    sleep(5 * MOMENT).await;
}

/// A counter's value and held units.
pub(super) async fn units(store: &Counters, key: &Key) -> Result<(i64, i64)> {
    store.read(key).await.map(|it| (it.value(), it.held()))
}

pub(super) fn is_buffered(counters: &Counters) -> bool {
    matches!(counters.guarantee().freshness(), Freshness::Buffered { .. })
}

/// The processes that must see each other's writes at once: only one, if they buffer.
pub(super) fn in_step(processes: &[Counters]) -> &[Counters] {
    if is_buffered(&processes[0]) {
        return &processes[..1];
    }
    processes
}

/// The kind of a call's error.
pub(super) fn failure<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Runs `count` tasks in parallel, spread over the processes, and returns their results in order.
pub(super) async fn race<T, F>(
    processes: &[Counters],
    count: usize,
    task: impl Fn(Counters, usize) -> F,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let start =
        |index: usize| tokio::spawn(task(processes[index % processes.len()].clone(), index));
    let ended = join_all((0..count).map(start)).await.into_iter();
    ended
        .map(|task| task.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
        .collect()
}

/// Flushes every process; then each must read these values, as soon as it promises to.
pub(super) async fn expect_totals(processes: &[Counters], totals: &[(&Key, i64)]) -> Result<()> {
    try_join_all(processes.iter().map(Counters::flush)).await?;
    expect_in_time(processes, totals).await
}

/// As [`expect_totals`], with no flush.
pub(super) async fn expect_in_time(processes: &[Counters], totals: &[(&Key, i64)]) -> Result<()> {
    let keys: Vec<Key> = totals.iter().map(|&(key, _)| key.clone()).collect();
    let lag = match processes[0].guarantee().freshness() {
        Freshness::Buffered { staleness } if processes.len() > 1 => staleness + SLACK,
        _ => Duration::ZERO,
    };
    let start = Instant::now();
    for (number, process) in processes.iter().enumerate() {
        loop {
            let overdue = start.elapsed() >= lag;
            let values = process.get_many(&keys).await?;
            assert_eq!(values.len(), keys.len(), "one value for each key");
            let mut pairs = totals.iter().zip(values);
            let Some(((key, total), value)) = pairs.find(|((_, total), value)| total != value)
            else {
                break;
            };
            assert!(
                !overdue,
                "process {number} reads {value} for {key}, not {total}"
            );
            sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}
