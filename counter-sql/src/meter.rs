//! Counts what a store does, for its statistics.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use counter_core::{Error, ErrorKind, Latency, Outcome, SqlStats};
use parking_lot::Mutex;

const BUCKETS_MICROS: [u64; 14] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 10_000_000,
];

#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) writes: Calls,
    pub(crate) reads: Calls,
    pub(crate) connections: Gauge,
    pub(crate) busy_connections: Gauge,
    connects: AtomicU64,
    lock_waits: AtomicU64,
    refusals: AtomicU64,
    replays: AtomicU64,
    errors: Mutex<([u64; ErrorKind::ALL.len()], Option<Error>)>,
    /// The latest failure that was tried again, and when.
    setback: Mutex<Option<(Error, Instant)>>,
    deadline: Duration,
    has_written: AtomicBool,
    has_maintained: AtomicBool,
}

impl Meter {
    pub(crate) fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            ..Self::default()
        }
    }

    pub(crate) fn note_setback(&self, cause: &Error) {
        *self.setback.lock() = Some((cause.clone(), Instant::now()));
    }

    /// A call that runs out of time does not know what held it up.
    fn explain(&self, error: Error) -> Error {
        let setback = self.setback.lock().clone();
        let is_bare_timeout = error.kind() == ErrorKind::NotApplied
            && error.message().contains(&format!("{:?}", self.deadline));
        match setback.filter(|(_, at)| is_bare_timeout && at.elapsed() < self.deadline) {
            Some((cause, _)) => {
                let message = format!(
                    "{}; the latest setback: {}",
                    error.message(),
                    cause.message()
                );
                Error::new(error.kind(), message).with_source(cause)
            }
            None => error,
        }
    }

    pub(crate) fn note_connect(&self) -> Level {
        self.connects.fetch_add(1, Relaxed);
        self.connections.raise()
    }

    pub(crate) fn note_lock_wait(&self, cause: &Error) {
        self.note_setback(cause);
        self.lock_waits.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_outcome(&self, outcome: &Outcome) {
        if outcome.is_replay() {
            self.replays.fetch_add(1, Relaxed);
        } else if !outcome.is_applied() {
            self.refusals.fetch_add(1, Relaxed);
        }
    }

    /// Passes an error on to its caller.
    pub(crate) fn note_error(&self, error: Error) -> Error {
        let error = self.explain(error);
        let (counts, last) = &mut *self.errors.lock();
        for (kind, count) in ErrorKind::ALL.iter().zip(counts) {
            *count += u64::from(*kind == error.kind());
        }
        last.insert(error).clone()
    }

    pub(crate) fn note_write(&self) {
        // Reading first keeps callers on many threads from fighting over the flag.
        if !self.has_written.load(Relaxed) {
            self.has_written.store(true, Relaxed);
        }
    }

    pub(crate) fn note_maintenance(&self) {
        self.has_maintained.store(true, Relaxed);
    }

    /// Whether the store has written, and has never cleared up.
    pub(crate) fn owes_maintenance(&self) -> bool {
        self.has_written.load(Relaxed) && !self.has_maintained.load(Relaxed)
    }

    pub(crate) fn stats(&self) -> SqlStats {
        let mut stats = SqlStats::default();
        let (counts, last) = self.errors.lock().clone();
        stats.errors = ErrorKind::ALL.iter().copied().zip(counts).collect();
        stats.last_error = last;
        stats.refusals = self.refusals.load(Relaxed);
        stats.replays = self.replays.load(Relaxed);
        (stats.write_latency, stats.queued_writes) = self.writes.read();
        (stats.read_latency, stats.queued_reads) = self.reads.read();
        stats.lock_waits = self.lock_waits.load(Relaxed);
        stats.connections = self.connections.get();
        stats.busy_connections = self.busy_connections.get();
        stats.connects = self.connects.load(Relaxed);
        stats
    }
}

/// How many of something exist now.
#[derive(Default)]
pub(crate) struct Gauge(Arc<()>);

/// Counts as one until it is dropped.
pub(crate) struct Level(#[expect(dead_code, reason = "held to be counted")] Arc<()>);

impl Gauge {
    pub(crate) fn raise(&self) -> Level {
        Level(self.0.clone())
    }

    pub(crate) fn get(&self) -> u64 {
        Arc::strong_count(&self.0) as u64 - 1
    }
}

/// The calls of one kind.
#[derive(Default)]
pub(crate) struct Calls {
    started: AtomicU64,
    total_micros: AtomicU64,
    /// The last is for calls that took longer than every bound.
    ended: [AtomicU64; BUCKETS_MICROS.len() + 1],
}

/// Ends its call when it is dropped, so a cancelled call leaves the queue too.
pub(crate) struct Timer<'a>(&'a Calls, Instant);

impl Calls {
    pub(crate) fn start(&self) -> Timer<'_> {
        self.started.fetch_add(1, Relaxed);
        Timer(self, Instant::now())
    }

    /// The latency of the calls that have ended, and how many have not.
    fn read(&self) -> (Latency, u64) {
        let mut latency = Latency::default();
        for (index, count) in self.ended.iter().enumerate() {
            latency.calls += count.load(Relaxed);
            let bound = BUCKETS_MICROS
                .get(index)
                .copied()
                .map(Duration::from_micros);
            latency
                .buckets
                .extend(bound.map(|bound| (bound, latency.calls)));
        }
        latency.total = Duration::from_micros(self.total_micros.load(Relaxed));
        let waiting = self.started.load(Relaxed).saturating_sub(latency.calls);
        (latency, waiting)
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let micros = self.1.elapsed().as_micros() as u64;
        self.0.total_micros.fetch_add(micros, Relaxed);
        self.0.ended[BUCKETS_MICROS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
    }
}
