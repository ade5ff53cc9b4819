//! Measures when the machine keeps a thread waiting, for a processor or for its disk.

use std::{
    io,
    ops::Range,
    os::unix::fs::FileExt,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{clock::SharedClock, failure::Failure};
use crate::{history::Time, promise::nanoseconds};

/// A round of a probe that is later than this has met a stall.
const ALLOWANCE: Duration = Duration::from_millis(10);

/// Its threads end when it is dropped.
pub struct StallMeter([Probe; 2]);

struct Probe {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<io::Result<Vec<Range<Time>>>>,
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

    pub fn finish(self) -> Result<Vec<Range<Time>>, Failure> {
        let mut stalls = Vec::new();
        for Probe { stop, thread } in self.0 {
            drop(stop);
            stalls.extend(
                thread
                    .join()
                    .map_err(|_| "a probe for stalls has panicked")??,
            );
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
        let thread = thread::spawn(move || {
            let (mut stalls, mut last) = (Vec::new(), clock.now());
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                work()?;
                let (due, now) = (last + nanoseconds(pause), clock.now());
                stalls.extend((now > due + nanoseconds(ALLOWANCE)).then_some(due..now));
                last = now;
            }
            Ok(stalls)
        });
        Self { stop, thread }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_is_held_up_is_a_stall() {
        let (began, beginning) = mpsc::channel();
        let Probe { stop, thread } = Probe::start(SharedClock::start(), ALLOWANCE, move || {
            let _ = began.send(());
            thread::sleep(3 * ALLOWANCE);
            Ok(())
        });
        beginning.recv().unwrap();
        drop(stop);
        let stall = thread.join().unwrap().unwrap()[0].clone();
        assert!(stall.end - stall.start >= nanoseconds(3 * ALLOWANCE));
    }
}
