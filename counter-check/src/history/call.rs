//! What a history is made of.

use std::fmt;

use counter_core::{
    Action, Batch, Error, ErrorKind, Key, OnExpiry, Outcome, Reading, ReservationStep, Result,
};

/// A moment on the clock that all processes of a history share: nanoseconds, or logical ticks.
///
/// One call precedes another only if it ends strictly before the other starts.
pub type Time = u64;

/// One open store. It may have many calls in flight, and may come back after a crash.
pub type Process = u32;

/// A call's place in [`History::calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(super) usize);

impl CallId {
    /// The index into [`History::calls`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// What a client asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Request {
    /// `apply`, or any shortcut for it, `record` included.
    Apply(Batch),
    /// A read of these keys.
    Read(Vec<Key>),
    /// A read made after all writing has stopped and the store has had time to settle.
    FinalRead(Vec<Key>),
    /// `flush`, or `close`.
    Flush,
}

/// What the client was told.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Response {
    /// The outcome of a batch.
    Outcome(Outcome),
    /// One reading for each key of a read.
    Readings(Vec<Reading>),
    /// Success with no value: a flush, or a batch that applied (`record`).
    Done,
    /// The call certainly changed nothing.
    Failed,
    /// The call may take effect at any time after its start, or never.
    Unknown,
}

impl From<&Error> for Response {
    fn from(error: &Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            Invalid | NotApplied | TransactionAborted | Overloaded | Unsupported | Closed => {
                Self::Failed
            }
            _ => Self::Unknown,
        }
    }
}

impl From<Result<Outcome>> for Response {
    fn from(result: Result<Outcome>) -> Self {
        result.map_or_else(|error| Self::from(&error), Self::Outcome)
    }
}

impl From<Result<Vec<Reading>>> for Response {
    fn from(result: Result<Vec<Reading>>) -> Self {
        result.map_or_else(|error| Self::from(&error), Self::Readings)
    }
}

impl From<Result<()>> for Response {
    fn from(result: Result<()>) -> Self {
        result.map_or_else(|error| Self::from(&error), |()| Self::Done)
    }
}

/// One request and its response. Displays as a line of a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub(super) process: Process,
    pub(super) start: Time,
    pub(super) end: Option<Time>,
    pub(super) request: Request,
    pub(super) response: Response,
}

impl Call {
    /// Who made it.
    pub fn process(&self) -> Process {
        self.process
    }

    /// A moment before the store saw it.
    pub fn start(&self) -> Time {
        self.start
    }

    /// A moment after it returned, if it did.
    pub fn end(&self) -> Option<Time> {
        self.end
    }

    /// What was asked.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// What was answered; [`Unknown`](Response::Unknown) if it never returned.
    pub fn response(&self) -> &Response {
        &self.response
    }

    /// Whether it returned without an error. A refusal is an answer.
    pub fn is_answered(&self) -> bool {
        !matches!(self.response, Response::Failed | Response::Unknown)
    }

    /// Whether it is a write that is known to have applied.
    pub fn is_applied(&self) -> bool {
        match (&self.request, &self.response) {
            (Request::Apply(_), Response::Outcome(outcome)) => outcome.is_applied(),
            (Request::Apply(_), response) => *response == Response::Done,
            _ => false,
        }
    }

    pub(super) fn is_replay(&self) -> bool {
        matches!(&self.response, Response::Outcome(it) if it.is_replay())
    }

    pub(super) fn spans_keys(&self) -> bool {
        let Request::Apply(batch) = &self.request else {
            return false;
        };
        let mut pairs = batch.operations().windows(2);
        pairs.any(|pair| pair[0].key() != pair[1].key())
    }
}

/// The calls that clients made, and the crashes that they suffered. Every counter starts absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    pub(super) calls: Vec<Call>,
    pub(super) crashes: Vec<(Process, Time)>,
    /// Imported from Jepsen: readings are bare values, and times are positions in the file.
    pub(super) imported: bool,
}

impl History {
    /// A history with no calls.
    pub fn new() -> Self {
        Self::default()
    }

    /// Notes the start of a call. Its outcome is unknown until [`end`](Self::end) says otherwise.
    /// Calls may be noted in any order.
    pub fn begin(&mut self, process: Process, time: Time, request: Request) -> CallId {
        self.calls.push(Call {
            process,
            start: time,
            end: None,
            request,
            response: Response::Unknown,
        });
        CallId(self.calls.len() - 1)
    }

    /// Notes a call's response, which may be the store's own `Result`.
    ///
    /// # Panics
    /// If the call is from another history, or would end before it starts.
    pub fn end(&mut self, call: CallId, time: Time, response: impl Into<Response>) {
        let call = &mut self.calls[call.0];
        assert!(call.start <= time, "a call cannot end before it starts");
        call.end = Some(time);
        call.response = response.into();
    }

    /// Notes that a process is dead by `time`. Its calls that start later are those of a restart.
    pub fn crash(&mut self, process: Process, time: Time) {
        self.crashes.push((process, time));
    }

    /// The calls, in the order in which they were noted.
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// The same history with only these calls.
    #[must_use]
    pub fn only(&self, is_kept: impl Fn(&Call) -> bool) -> Self {
        Self {
            calls: (self.calls.iter().filter(|it| is_kept(it)).cloned()).collect(),
            crashes: self.crashes.clone(),
            imported: self.imported,
        }
    }

    /// The same history, except that the outcomes of these calls are unknown.
    #[cfg(feature = "faults")]
    pub(crate) fn doubting(mut self, is_doubtful: impl Fn(&Call) -> bool) -> Self {
        for call in &mut self.calls {
            if call.is_answered() && is_doubtful(call) {
                call.response = Response::Unknown;
            }
        }
        self
    }

    /// Lets every reservation expire at once, as it may on a store whose clock jumps ahead.
    #[cfg(feature = "faults")]
    pub(crate) fn shorten_reservations(&mut self) {
        let batches = self
            .calls
            .iter_mut()
            .filter_map(|it| match &mut it.request {
                Request::Apply(batch) if batch.has_reservation() => Some(batch),
                _ => None,
            });
        for batch in batches {
            let empty = Batch::new();
            let empty = batch.token_text().into_iter().fold(empty, Batch::token);
            *batch = batch.operations().iter().fold(empty, |short, operation| {
                let mut action = operation.action().clone();
                if let Action::Reservation { step, .. } = &mut action
                    && let ReservationStep::Reserve { ttl, .. } | ReservationStep::Extend { ttl } =
                        step
                {
                    *ttl = std::time::Duration::from_millis(1);
                }
                short.then(operation.key(), action)
            });
        }
    }

    /// Who crashed, and when.
    pub fn crashes(&self) -> &[(Process, Time)] {
        &self.crashes
    }

    /// Whether it came from a Jepsen file, so that its times are the positions of events.
    pub fn is_imported(&self) -> bool {
        self.imported
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.end.map(|end| end.to_string()).unwrap_or_default();
        write!(f, "{}..{end} process {}: ", self.start, self.process)?;
        write!(f, "{} -> {}", self.request, self.response)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apply(batch) => {
                list(f, batch.operations(), |f, operation| {
                    describe(f, operation.key(), operation.action())
                })?;
                let token = batch.token_text();
                token.map_or(Ok(()), |token| write!(f, " under token {token:?}"))
            }
            Self::Read(keys) => list(f, keys, |f, key| write!(f, "read {key}")),
            Self::FinalRead(keys) => list(f, keys, |f, key| write!(f, "final read of {key}")),
            Self::Flush => f.write_str("flush"),
        }
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = |f: &mut fmt::Formatter<'_>, reading: &Reading| {
            match reading.exists() {
                true => write!(f, "{}", reading.value())?,
                false => f.write_str("absent")?,
            }
            match reading.held() {
                0 => Ok(()),
                held => write!(f, " with {held} held"),
            }
        };
        match self {
            Self::Outcome(outcome) => {
                if let Some(reason) = outcome.reason() {
                    write!(f, "refused ({reason}) at ")?;
                }
                list(f, outcome.readings(), |f, (_, reading)| value(f, reading))?;
                f.write_str(if outcome.is_late() { " (late)" } else { "" })?;
                f.write_str(if outcome.is_replay() { " (replay)" } else { "" })
            }
            Self::Readings(readings) => list(f, readings, value),
            Self::Done => f.write_str("done"),
            Self::Failed => f.write_str("failed"),
            Self::Unknown => f.write_str("outcome unknown"),
        }
    }
}

fn list<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    item: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    items.iter().enumerate().try_for_each(|(index, each)| {
        f.write_str(if index == 0 { "" } else { ", " })?;
        item(f, each)
    })
}

fn describe(f: &mut fmt::Formatter<'_>, key: &Key, action: &Action) -> fmt::Result {
    let bound = |name: &str, bound: &Option<i64>| {
        bound.map_or_else(String::new, |bound| format!(" ({name} {bound})"))
    };
    match action {
        Action::Add { delta, floor, cap } => {
            let (floor, cap) = (bound("floor", floor), bound("cap", cap));
            write!(f, "add {delta} to {key}{floor}{cap}")
        }
        Action::Require { min, max } => write!(f, "require {key} in {min}..={max}"),
        Action::Join { member, cap } => write!(f, "{member:?} joins {key}{}", bound("cap", cap)),
        Action::Leave { member } => write!(f, "{member:?} leaves {key}"),
        Action::Set { value } => write!(f, "set {key} to {value}"),
        Action::Remove => write!(f, "remove {key}"),
        Action::Raise { at_least } => write!(f, "raise {key} to {at_least}"),
        Action::Reservation { id, step } => match step {
            ReservationStep::Reserve {
                amount,
                cap,
                ttl,
                on_expiry,
            } => {
                let then = if *on_expiry == OnExpiry::Charge {
                    ", then charge"
                } else {
                    ""
                };
                write!(
                    f,
                    "reserve {amount} of {key} as {id:?} (cap {cap}, for {ttl:?}{then})"
                )
            }
            ReservationStep::Commit {
                actual: Some(cost), ..
            } => write!(f, "commit {id:?} on {key} at {cost}"),
            ReservationStep::Commit { .. } => write!(f, "commit {id:?} on {key}"),
            ReservationStep::Cancel { .. } => write!(f, "cancel {id:?} on {key}"),
            ReservationStep::Abandon => write!(f, "abandon {id:?} on {key}"),
            ReservationStep::Extend { ttl } => write!(f, "extend {id:?} on {key} for {ttl:?}"),
        },
    }
}
