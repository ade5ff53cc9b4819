//! Our own format: JSON, an event a line, so that a killed process leaves a usable record.

use std::io::{self, BufWriter, Write};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{
    ReadError,
    line::{Asked, Header, Line, Told},
};
use crate::history::{CallId, History, Process, Request, Response, Time};

const VERSION: u32 = 1;

/// Writes a history as it happens, from any number of threads.
///
/// Each event is one write, flushed at once, so a record in a file survives `kill -9`. Give each
/// run of a process a file of its own, and merge them with [`History::read_all`].
pub struct Recorder<W> {
    /// The writer, and the next call's number.
    state: Mutex<(W, u64)>,
}

/// A call that a [`Recorder`] has seen start. Dropping it leaves the outcome unknown.
#[derive(Debug)]
pub struct Ticket {
    call: u64,
    start: Time,
}

impl<W: Write> Recorder<W> {
    /// Writes the header.
    ///
    /// # Errors
    /// The writer's. After an error from any method, make no more calls on the store: the record
    /// is sound up to there.
    pub fn new(mut out: W) -> io::Result<Self> {
        emit(&mut out, &header(false))?;
        let state = Mutex::new((out, 0));
        Ok(Self { state })
    }

    /// As [`History::begin`]. Make the call only once this has returned.
    ///
    /// # Errors
    /// The writer's.
    pub fn begin(&self, process: Process, time: Time, request: &Request) -> io::Result<Ticket> {
        let request = Asked::new(request)?;
        let (out, next) = &mut *self.state.lock();
        let call = std::mem::replace(next, *next + 1);
        emit(
            out,
            &Line::Start {
                call,
                process,
                time,
                request,
            },
        )?;
        Ok(Ticket { call, start: time })
    }

    /// As [`History::end`].
    ///
    /// # Errors
    /// The writer's, or [`InvalidInput`](io::ErrorKind::InvalidInput) if the clock went back.
    pub fn end(&self, ticket: Ticket, time: Time, response: &Response) -> io::Result<()> {
        let Ticket { call, start } = ticket;
        if time < start {
            let message = format!("a call that started at {start} cannot end at {time}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let response = Told::new(response)?;
        emit(
            &mut self.state.lock().0,
            &Line::End {
                call,
                time,
                response,
            },
        )
    }

    /// As [`History::crash`], for whoever saw the process die.
    ///
    /// # Errors
    /// The writer's.
    pub fn crash(&self, process: Process, time: Time) -> io::Result<()> {
        emit(&mut self.state.lock().0, &Line::Crash { process, time })
    }
}

fn header(imported: bool) -> Line {
    let version = VERSION;
    Line::CounterHistory(Header { version, imported })
}

fn encode(line: &Line) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn emit(out: &mut impl Write, line: &Line) -> io::Result<()> {
    out.write_all(&encode(line)?)?;
    out.flush()
}

pub fn write(history: &History, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let mut put = |line: Line| out.write_all(&encode(&line)?);
    put(header(history.imported))?;
    for (call, noted) in (0..).zip(&history.calls) {
        put(Line::Start {
            call,
            process: noted.process,
            time: noted.start,
            request: Asked::new(&noted.request)?,
        })?;
        if let Some(time) = noted.end {
            let response = Told::new(&noted.response)?;
            put(Line::End {
                call,
                time,
                response,
            })?;
        }
    }
    for &(process, time) in &history.crashes {
        put(Line::Crash { process, time })?;
    }
    out.flush()
}

pub fn has_header(text: &str) -> bool {
    let inside = text.trim_start().strip_prefix('{').unwrap_or_default();
    inside.trim_start().starts_with("\"counter-history\"")
}

pub fn is_cut_header(text: &str) -> bool {
    let whole = serde_json::to_string(&header(false)).unwrap_or_default();
    text.len() < whole.len() && whole.starts_with(text)
}

pub fn read(text: &str, history: &mut History) -> Result<(), ReadError> {
    let mut open: HashMap<u64, CallId> = HashMap::default();
    let mut lines = serde_json::Deserializer::from_str(text).into_iter();
    loop {
        let rest = text[lines.byte_offset()..].trim_start();
        let offset = text.len() - rest.len();
        match lines.next() {
            Some(Ok(line)) => {
                note(line, history, &mut open).map_err(|e| ReadError::at(text, offset, e))?;
            }
            // The writer was killed. A cut start was never sent; a cut end leaves its call unknown.
            Some(Err(error)) if error.is_eof() && offset > 0 && !rest.contains('\n') => {
                return Ok(());
            }
            Some(Err(error)) => return Err(ReadError::of_json(&error)),
            None => return Ok(()),
        }
    }
}

fn note(line: Line, history: &mut History, open: &mut HashMap<u64, CallId>) -> Result<(), String> {
    match line {
        Line::CounterHistory(Header {
            version: VERSION,
            imported,
        }) => {
            history.imported |= imported;
            open.clear();
        }
        Line::CounterHistory(Header { version, .. }) => {
            return Err(format!(
                "the format is version {version}, and this program reads {VERSION}"
            ));
        }
        Line::Start {
            call,
            process,
            time,
            request,
        } => {
            let id = history.begin(process, time, request.into_request());
            if open.insert(call, id).is_some() {
                return Err(format!("call {call} starts again before it has ended"));
            }
        }
        Line::End {
            call,
            time,
            response,
        } => {
            let id = open.remove(&call);
            let id = id.ok_or_else(|| format!("call {call} ends, but is not in flight"))?;
            let start = history.calls[id.index()].start;
            if time < start {
                return Err(format!(
                    "call {call} ends at {time}, before its start at {start}"
                ));
            }
            history.end(id, time, response.into_response()?);
        }
        Line::Crash { process, time } => history.crash(process, time),
    }
    Ok(())
}
