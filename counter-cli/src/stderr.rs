//! Standard error, written by a thread of its own, so that one which is full, closed or never read
//! can neither stop the counting nor end the process.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Past this many waiting messages, those of the log are dropped.
const QUEUED_MESSAGES: usize = 4_096;
/// How long a reader may take nothing before the rest is given up.
const PATIENCE: Duration = Duration::from_secs(5);

static QUEUED: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
static QUEUE: LazyLock<Sender<Message>> = LazyLock::new(|| {
    let (queue, messages) = mpsc::channel();
    thread::spawn(move || {
        let mut spinner = None;
        for message in messages {
            show(message, &mut spinner);
            QUEUED.fetch_sub(1, SeqCst);
        }
    });
    queue
});

enum Message {
    Text(Vec<u8>),
    Progress(String),
    EndOfProgress,
}

fn show(message: Message, spinner: &mut Option<ProgressBar>) {
    match message {
        Message::Text(text) => {
            // There is nowhere left to report a failure.
            let write = || drop(io::stderr().write_all(&text));
            match spinner {
                Some(spinner) => spinner.suspend(write),
                None => write(),
            }
        }
        Message::Progress(text) => {
            let spinner = spinner.get_or_insert_with(ProgressBar::new_spinner);
            spinner.set_message(text);
            spinner.tick();
        }
        Message::EndOfProgress => spinner
            .take()
            .iter()
            .for_each(ProgressBar::finish_and_clear),
    }
}

fn send(message: Message) {
    QUEUED.fetch_add(1, SeqCst);
    let _ = QUEUE.send(message);
}

/// One of the command's own few messages, which always get a place in the queue.
pub fn say(text: impl Display) {
    send(Message::Text(format!("counter: {text}\n").into_bytes()));
}

/// Shows this on a terminal, in place of the last progress.
pub fn progress(text: impl Display) {
    if QUEUED.load(SeqCst) == 0 {
        send(Message::Progress(text.to_string()));
    }
}

/// Clears the progress from a terminal, which the result is about to be printed on.
pub fn end_progress() {
    if io::stderr().is_terminal() {
        drain();
    }
}

/// Waits until all is written, or the reader has stopped reading.
pub fn drain() {
    send(Message::EndOfProgress);
    report_dropped();
    let (mut queued, mut since) = (QUEUED.load(SeqCst), Instant::now());
    while queued > 0 && since.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(200));
        let before = std::mem::replace(&mut queued, QUEUED.load(SeqCst));
        if queued < before {
            since = Instant::now();
        }
    }
}

fn report_dropped() {
    let dropped = DROPPED.swap(0, SeqCst);
    if dropped > 0 {
        say(format_args!(
            "dropped {dropped} lines of the log, as stderr was not read in time"
        ));
    }
}

/// Takes each event of the log in one write.
struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if QUEUED.load(SeqCst) < QUEUED_MESSAGES {
            report_dropped();
            send(Message::Text(event.to_vec()));
        } else {
            DROPPED.fetch_add(1, SeqCst);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Logs what `RUST_LOG` asks for, or else bare warnings.
pub fn start_logging() {
    let wanted = env::var("RUST_LOG").unwrap_or_default().replace(' ', "");
    let wanted = Some(wanted.trim_matches(',')).filter(|text| !text.is_empty());
    let targets = wanted.and_then(|text| {
        let complain = |error: &_| say(format_args!("RUST_LOG is ignored: {error}"));
        text.parse::<Targets>().inspect_err(complain).ok()
    });
    let (registry, lines) = (
        tracing_subscriber::registry(),
        fmt::layer().with_writer(|| Log),
    );
    match targets {
        Some(targets) => registry.with(lines).with(targets).init(),
        None => {
            let warnings = Targets::new().with_default(Level::WARN);
            let bare = lines.without_time().with_target(false);
            registry.with(bare).with(warnings).init();
        }
    }
}
