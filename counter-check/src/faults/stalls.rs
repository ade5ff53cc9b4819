//! Measures when the machine keeps a thread waiting, for a processor or for its disk.

use std::{
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;

use super::{clock::SharedClock, failure::Failure, times::within};
use crate::{
    history::{Excused, Time},
    promise::nanoseconds,
};

/// A round of a probe that is later than this has met a stall.
const ALLOWANCE: Duration = Duration::from_millis(10);
/// Stalls make a wait longer by no more than this.
const LONGEST_EXTENSION: Duration = Duration::from_secs(10);

/// Its threads end when it is dropped.
pub struct StallMeter([Probe; 2]);

struct Probe {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<()>>,
    found: Arc<Mutex<Found>>,
}

#[derive(Default)]
struct Found {
    stalls: Vec<Range<Time>>,
    /// The end of the last round. The present one may yet prove to be a stall.
    until: Time,
}

impl StallMeter {
    pub fn start(clock: SharedClock) -> io::Result<Self> {
        // A thread that has just woken is served first. One that yields waits as busy ones do.
        let processor = Probe::start(clock, Duration::from_millis(5), || {
            (0..4).for_each(|_| thread::yield_now());
            Ok(())
        });
        let file = tempfile::tempfile()?;
        let disk = Probe::start(clock, Duration::from_millis(25), move || {
            file.write_all_at(b"x", 0).and_then(|()| file.sync_data())
        });
        Ok(Self([processor, disk]))
    }

    /// Waits until the machine has run for this long since then. Stalls are excused, so a wait that
    /// counted them could leave a bound untried.
    pub fn wait_out(&self, since: Time, span: Duration) -> Result<(), Failure> {
        let has_run = || {
            let found = self.0.each_ref().map(|it| it.found.lock());
            let stalls = Excused::new(found.iter().flat_map(|it| it.stalls.clone()));
            Ok(stalls.counted(since..found[0].until.min(found[1].until)) >= nanoseconds(span))
        };
        within(span + LONGEST_EXTENSION, has_run).map(drop)
    }

    pub fn finish(self) -> Result<Vec<Range<Time>>, Failure> {
        let mut stalls = Vec::new();
        for probe in self.0 {
            drop(probe.stop);
            (probe.thread.join()).map_err(|_| "a probe for stalls has panicked")??;
            stalls.append(&mut probe.found.lock().stalls);
        }
        Ok(stalls)
    }
}

impl Probe {
    fn start(
        clock: SharedClock,
        pause: Duration,
        work: impl Fn() -> io::Result<()> + Send + 'static,
    ) -> Self {
        let (stop, stopped) = mpsc::channel();
        let found = Arc::<Mutex<Found>>::default();
        let shared = found.clone();
        let thread = thread::spawn(move || {
            let mut last = clock.now();
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                work()?;
                let (due, now) = (last + nanoseconds(pause), clock.now());
                let mut found = shared.lock();
                (found.stalls).extend((now > due + nanoseconds(ALLOWANCE)).then_some(due..now));
                (found.until, last) = (now, now);
            }
            Ok(())
        });
        Self {
            stop,
            thread,
            found,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_is_held_up_is_a_stall_and_makes_a_wait_longer() -> Result<(), Failure> {
        let (clock, span) = (SharedClock::start(), 5 * ALLOWANCE);
        let meter = StallMeter([
            Probe::start(clock, ALLOWANCE, || Ok(())),
            Probe::start(clock, ALLOWANCE, || {
                thread::sleep(3 * ALLOWANCE);
                Ok(())
            }),
        ]);
        let since = clock.now();
        meter.wait_out(since, span)?;
        let (waited, stalls) = (since..clock.now(), meter.finish()?);
        let is_long = |it: &Range<Time>| it.end - it.start >= nanoseconds(3 * ALLOWANCE);
        assert!(stalls.iter().any(is_long), "{stalls:?}");
        assert!(Excused::new(stalls).counted(waited) >= nanoseconds(span));
        Ok(())
    }
}
