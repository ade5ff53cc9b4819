//! Turns lines of input into keys, on a thread, because reading a pipe blocks.

use std::{
    fs::File,
    io::{self, BufRead, Read},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use counter_store::{Key, limits::ID_BYTES};
use tokio::{sync::mpsc, time::timeout};

use crate::{arguments::Count, text};

const QUEUED_LINES: usize = 32_768;
/// After a stop, a thread that is silent for this long is waiting for input, and nothing can wake it.
const LAST_LINE: Duration = Duration::from_millis(250);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The longest id, with room for a byte order mark and a line end.
const LINE_BYTES: usize = ID_BYTES + 5;

/// A line's key, or `None` for an empty line. Nothing follows an error.
pub type Line = Result<Option<Key>>;

/// The lines that the thread has read.
pub struct Lines {
    queue: mpsc::Receiver<Line>,
    stopped: Arc<AtomicBool>,
}

impl Lines {
    pub fn read(count: Count) -> Result<Self> {
        // A bad name or period is no fault of the first line.
        count.named.key("id")?;
        let input: Box<dyn Read + Send> = match count.file.filter(|path| path != Path::new("-")) {
            Some(path) => Box::new(
                File::open(&path).with_context(|| format!("cannot open {}", path.display()))?,
            ),
            None => Box::new(io::stdin()),
        };
        let (sender, queue) = mpsc::channel(QUEUED_LINES);
        let stopped = Arc::<AtomicBool>::default();
        let is_stopped = Arc::clone(&stopped);
        thread::spawn(move || {
            let (mut input, mut bytes) = match text::decoded(input) {
                Ok(input) => (input, Vec::new()),
                Err(error) => return drop(sender.blocking_send(Err(error.into()))),
            };
            while !is_stopped.load(Ordering::Relaxed) || input.buffer().contains(&b'\n') {
                bytes.clear();
                let mut limited = input.by_ref().take(LINE_BYTES as u64 + 1);
                let line = match limited.read_until(b'\n', &mut bytes) {
                    Ok(0) => return,
                    // The signal may have ended the input's writer in the middle of a line.
                    Ok(_) if is_stopped.load(Ordering::Relaxed) && !bytes.ends_with(b"\n") => {
                        return;
                    }
                    Ok(_) => id_in(&bytes)
                        .and_then(|id| Ok(id.map(|id| count.named.key(id)).transpose()?)),
                    Err(error) => Err(error.into()),
                };
                let failed = line.is_err();
                if sender.blocking_send(line).is_err() || failed {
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

fn id_in(line: &[u8]) -> Result<Option<&str>> {
    let too_long = line.len() > LINE_BYTES;
    // On any line, since `cat` joins files that each start with one.
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let Ok(id) = str::from_utf8(line) else {
        ensure!(!too_long, "it is longer than {ID_BYTES} bytes");
        bail!("it is not UTF-8 text");
    };
    ensure!(
        !id.contains('\r'),
        "it has a carriage return inside; lines must end in LF or CRLF"
    );
    ensure!(!too_long, "it is longer than {ID_BYTES} bytes");
    Ok(Some(id).filter(|id| !id.is_empty()))
}
