//! Turns lines of input into events, on a thread, because reading a pipe blocks.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{sync::mpsc, time::timeout};

use super::{
    event::{Event, Rules},
    splitter::Splitter,
};
use crate::text;

const QUEUED_LINES: usize = 32_768;
/// After a stop, a thread that is silent for this long is waiting for input, and nothing can wake it.
const LAST_LINE: Duration = Duration::from_millis(250);

/// A line's event, which is `None` if it is empty, or what is wrong with it.
pub type Parsed = Result<Option<Event>>;
/// Nothing follows a failure to read.
pub type Line = io::Result<Parsed>;

/// The lines that the thread has read.
pub struct Lines {
    queue: mpsc::Receiver<Line>,
    stopped: Arc<AtomicBool>,
}

impl Lines {
    pub fn read(file: Option<PathBuf>, rules: Rules, skips_bad: bool) -> Result<Self> {
        let input: Box<dyn Read + Send> = match file.filter(|path| path != Path::new("-")) {
            Some(path) => Box::new(
                File::open(&path).with_context(|| format!("cannot open {}", path.display()))?,
            ),
            None => Box::new(io::stdin()),
        };
        let (sender, queue) = mpsc::channel(QUEUED_LINES);
        let stopped = Arc::<AtomicBool>::default();
        let stop = Arc::clone(&stopped);
        let is_stopped = move || stop.load(Ordering::Relaxed);
        thread::spawn(move || {
            let mut input = match text::unpacked(input) {
                Ok(input) => Splitter::new(input, rules.line_bytes()),
                Err(error) => return drop(sender.blocking_send(Err(error))),
            };
            while !is_stopped() || input.holds_a_line() {
                let line = match input.line() {
                    Ok(Some(line)) => rules.event(&line),
                    // A signal may have ended the input's writer in the middle of a line.
                    Ok(None) => match input.unfinished().filter(|_| !is_stopped()) {
                        Some(last) => return drop(sender.blocking_send(Ok(rules.event(last)))),
                        None => return,
                    },
                    Err(error) => return drop(sender.blocking_send(Err(error))),
                };
                let is_last = line.is_err() && !skips_bad;
                if sender.blocking_send(Ok(line)).is_err() || is_last {
                    return;
                }
            }
        });
        Ok(Self { queue, stopped })
    }

    /// Reads no further. The lines that have left the pipe still come, as nobody else can have them.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub async fn next(&mut self) -> Option<Line> {
        match self.is_stopped() {
            true => timeout(LAST_LINE, self.queue.recv()).await.ok()?,
            false => self.queue.recv().await,
        }
    }

    /// The next line, if it is here already.
    pub fn arrived(&mut self) -> Option<Line> {
        self.queue.try_recv().ok()
    }
}
