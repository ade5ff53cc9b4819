//! What the clients saw. Schedules that differ only in ways that no check can tell hash alike.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    rc::Rc,
    time::Duration,
};

use counter_core::{Batch, Key, Reading};

use super::{COPY, Fault, Operation, Stage};
use crate::{
    history::{Check, History, Process, Request, Response, Time},
    promise::nanoseconds,
};

/// Stands in a history for the database itself: its final contents, and the holds that it charged.
const DATABASE: Process = 0;

/// An event's time. Its place among the events of one moment shows only through `after`.
#[derive(Clone, Copy)]
struct Moment {
    time: Duration,
    order: u32,
}

impl Hash for Moment {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.time.hash(hasher);
    }
}

impl Moment {
    fn ticks(self) -> Time {
        nanoseconds(self.time) + Time::from(self.order)
    }
}

/// The start of a call, or a crash.
#[derive(Clone, Copy, Hash)]
struct Start {
    moment: Moment,
    /// A bit for each call that had ended by then, and the number of crashes so far.
    after: (u64, usize),
}

#[derive(Clone, Hash)]
struct Entry {
    start: Start,
    end: Option<(Moment, Rc<Response>)>,
}

/// A process, and the number of one of its lives.
type Life = (usize, u32);

/// What the failovers of one schedule have taken back, and what a recount has settled.
#[derive(Clone, Default, Hash)]
pub struct Losses {
    /// A bit for each call whose effects may be gone.
    pub calls: u64,
    /// The counters that went back.
    pub keys: BTreeSet<Key>,
    pub has_failed_over: bool,
    /// Whether a feed has lost its notes of what it delivered.
    pub of_feed: bool,
    /// Whether a journal was withheld for the operator, who then moved it away.
    pub of_journal: bool,
    /// Each part that a process has sent: its partition, mark and number, and its sender's life.
    pub parts: BTreeSet<(u16, Vec<u8>, u64, Life)>,
    /// The lives that have sent a part to a partition which had lost an earlier one of theirs.
    pub witnesses: BTreeSet<Life>,
    /// The counters that were set while a dead writer was retired, with their values.
    pub recounts: Vec<(Key, i64)>,
}

#[derive(Clone, Default)]
pub struct Record {
    calls: Vec<Option<Entry>>,
    crashes: Vec<(usize, Start)>,
    events: u32,
    pub faults: Vec<Fault>,
    pub publish_failed: bool,
    pub journal_failed: bool,
    /// Whether a dead process's write executed after its restart, which makes them two writers.
    pub has_late_write: bool,
    /// Why the schedule cannot go on, or did not end as it should.
    pub stuck: Option<String>,
    /// The first broken promise that only the world can see, and the check that it is nearest to.
    pub breach: Option<(Check, String)>,
    /// Each barrier with the retirements that had not begun when it listed the writers.
    pub retired_after_listing: BTreeSet<(usize, usize)>,
    pub losses: Losses,
    pub stored: Vec<(Key, Reading)>,
    pub charged: Vec<(Key, i64)>,
}

impl Hash for Record {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.calls, &self.crashes, &self.faults).hash(hasher);
        (self.publish_failed, self.has_late_write, &self.stuck).hash(hasher);
        (self.journal_failed, &self.stored, &self.charged).hash(hasher);
        (&self.retired_after_listing, &self.losses).hash(hasher);
        self.breach
            .as_ref()
            .map(|(_, summary)| summary)
            .hash(hasher);
    }
}

impl Record {
    pub(super) fn new(calls: usize) -> Self {
        Self {
            calls: vec![None; calls],
            ..Self::default()
        }
    }

    pub fn crashes(&self) -> usize {
        self.crashes.len()
    }

    pub(super) fn has_started(&self, call: usize) -> bool {
        self.calls[call].is_some()
    }

    pub(super) fn has_ended(&self, call: usize) -> bool {
        self.calls[call].as_ref().is_some_and(|it| it.end.is_some())
    }

    /// Whether the call was answered, and neither refused nor a replay.
    pub(super) fn is_acknowledged(&self, call: usize) -> bool {
        let end = self.calls[call].as_ref().and_then(|it| it.end.as_ref());
        end.is_some_and(|(_, response)| match &**response {
            Response::Outcome(outcome) => outcome.is_applied() && !outcome.is_replay(),
            other => *other == Response::Done,
        })
    }

    pub(super) fn had_ended_before(&self, call: usize, later: usize) -> bool {
        (self.calls[later].as_ref()).is_some_and(|it| it.start.after.0 >> call & 1 == 1)
    }

    pub(super) fn start_time(&self, call: usize) -> Duration {
        (self.calls[call].as_ref()).map_or(Duration::ZERO, |it| it.start.moment.time)
    }

    pub(super) fn has_crashed(&self, process: usize) -> bool {
        self.crashes.iter().any(|it| it.0 == process)
    }

    pub(super) fn note_breach(&mut self, check: Check, summary: String) {
        self.breach.get_or_insert((check, summary));
    }

    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.calls.len()).filter(|&call| self.has_started(call) && !self.has_ended(call))
    }

    fn moment(&mut self, time: Duration) -> Moment {
        self.events += 1;
        let order = self.events;
        Moment { time, order }
    }

    fn start(&mut self, now: Duration) -> Start {
        let ended = (0..self.calls.len()).filter(|&call| self.has_ended(call));
        let after = (ended.map(|call| 1 << call).sum(), self.crashes.len());
        let moment = self.moment(now);
        Start { moment, after }
    }

    pub(super) fn begin(&mut self, call: usize, now: Duration) {
        let start = self.start(now);
        self.calls[call] = Some(Entry { start, end: None });
    }

    pub(super) fn end(&mut self, call: usize, now: Duration, response: Response) {
        let moment = self.moment(now);
        if let Some(entry) = &mut self.calls[call] {
            entry.end = Some((moment, Rc::new(response)));
        }
    }

    pub(super) fn crash(&mut self, process: usize, now: Duration) {
        let start = self.start(now);
        self.crashes.push((process, start));
    }

    /// A pending add need not show before a flush. This is the end and the process of the first.
    fn flush_after(&self, stage: &Stage, add: usize) -> Option<(Time, usize)> {
        let flushes = stage.calls.iter().enumerate().filter(|(index, call)| {
            matches!(*call.operation, Operation::Flush | Operation::Barrier)
                && (self.is_acknowledged(*index) || call.part == super::Part::Final)
                && self.had_ended_before(add, *index)
        });
        let end = |index: usize| Some(self.calls[index].as_ref()?.end.as_ref()?.0.ticks());
        flushes
            .filter_map(|(index, call)| Some((end(index)?, call.process)))
            .min()
    }

    fn is_near_overflow(&self, key: &Key) -> bool {
        self.stored
            .iter()
            .any(|(other, it)| other == key && it.value().unsigned_abs() >> 56 > 0)
    }

    /// Write-behind answers from a loaded value for a while, even if a failover has taken that back.
    fn without_lost_values(
        &self,
        stage: &Stage,
        call: &Operation,
        response: &Response,
    ) -> Response {
        let is_stale = |keys: &[Key]| {
            stage.subject.stack.only_buffers()
                && keys.iter().any(|it| self.losses.keys.contains(it))
        };
        match (call, response) {
            (Operation::Read(keys), _) if is_stale(keys) => Response::Unknown,
            (Operation::Apply(batch), Response::Outcome(it))
                if it.is_applied() && batch.is_plain() && is_stale(&batch.keys()) =>
            {
                Response::Done
            }
            _ => response.clone(),
        }
    }

    /// Process A is number 1. The calls on a copy are no part of this database's history.
    pub fn history(&self, stage: &Stage) -> History {
        let (mut history, mut last) = (History::new(), 0);
        let number = |process: usize| process as Process + 1;
        let calls = stage.calls.iter().zip(&self.calls).enumerate();
        for (index, (call, entry)) in calls.filter(|(_, it)| it.0.process != COPY) {
            let Some((entry, request)) = entry.as_ref().zip(call.operation.request()) else {
                continue;
            };
            if let Operation::RecordIn { key, delta, .. } = &*call.operation
                && self.is_acknowledged(index)
            {
                // A token tells the checker that no buffer has it.
                let add =
                    Request::Apply(Batch::new().add(key, *delta).token(format!("add {index}")));
                let flush = self.flush_after(stage, index);
                let is_own =
                    flush.is_some_and(|it| it.1 == call.process && !self.has_crashed(it.1));
                let process = if is_own {
                    number(call.process)
                } else {
                    DATABASE
                };
                let id = history.begin(process, entry.start.moment.ticks(), add);
                // One that would overflow is dropped.
                if let Some((end, _)) = flush.filter(|_| !self.is_near_overflow(key)) {
                    history.end(id, end, Response::Done);
                }
                continue;
            }
            let id = history.begin(number(call.process), entry.start.moment.ticks(), request);
            if let Some((moment, response)) = &entry.end {
                // What a failover may have taken back counts once or not at all.
                let is_lost = self.losses.calls >> index & 1 == 1 && **response != Response::Failed;
                let response = if is_lost {
                    &Response::Unknown
                } else {
                    &**response
                };
                let response = self.without_lost_values(stage, &call.operation, response);
                history.end(id, moment.ticks(), response);
                last = last.max(moment.ticks());
            }
        }
        for (process, start) in self.crashes.iter().filter(|it| it.0 != COPY) {
            history.crash(number(*process), start.moment.ticks());
        }
        // A charged unit counts whether or not it was spent, and only within the cap.
        for (key, units) in &self.charged {
            let add = Batch::new().add_capped(key, 1, highest_cap(stage, key));
            for _ in 0..*units {
                history.begin(DATABASE, 0, Request::Apply(add.clone()));
            }
        }
        let (keys, readings) = self.stored.iter().cloned().unzip();
        let read = history.begin(DATABASE, last + 1, Request::FinalRead(keys));
        history.end(read, last + 2, Response::Readings(readings));
        history
    }
}

fn highest_cap(stage: &Stage, key: &Key) -> i64 {
    let mut highest = 0;
    for request in stage.scenario.requests() {
        let Request::Apply(batch) = request else {
            continue;
        };
        for operation in batch.operations().iter().filter(|it| it.key() == key) {
            if let counter_core::Action::Add { cap: Some(cap), .. } = operation.action() {
                highest = highest.max(*cap);
            }
        }
    }
    highest
}
