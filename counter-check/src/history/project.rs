//! Splits a history by key.

use counter_core::{Action, Batch, Key, Operation, Outcome, ReservationStep};
use foldhash::{HashMap, HashSet};

use super::{
    Call, History, Loss, Process, Request, Response, Time,
    doomed::drop_doomed,
    flatten::flatten,
    tokens::{self, Contradiction, Write},
    track::{Effect, Life, Member, NEVER, Op, Step, Track, Whole},
};

pub struct Projection<'h> {
    /// By key.
    pub tracks: Vec<Track<'h>>,
    pub misused_token: Option<Contradiction>,
    pub malformed: Option<Contradiction>,
}

pub fn project(history: &History) -> Projection<'_> {
    let mut splitter = Splitter::new(history);
    let (mut writes, misused_token) = tokens::writes(history);
    drop_doomed(history, &mut writes);
    let mut malformed = None;
    let mut require = |fits: bool, call: usize| {
        if !fits && malformed.is_none() {
            let summary = "a response does not fit its request".to_owned();
            let calls = vec![call];
            malformed = Some(Contradiction { summary, calls });
        }
    };
    let mut writes = writes.iter().peekable();
    for (index, call) in history.calls.iter().enumerate() {
        // Keeping the order of the calls leaves little for the sort below to do.
        while let Some(write) = writes.next_if(|write| write.call <= index) {
            require(splitter.write(write), write.call);
        }
        if let Request::Read(keys) | Request::FinalRead(keys) = &call.request {
            require(splitter.read(index, call, keys), index);
        }
    }
    let mut tracks = splitter.tracks;
    let has_wholes = !splitter.has_wholes.is_empty();
    let capped = has_wholes.then(|| {
        keys_with(history, |it| {
            it.reservation().is_none() && it.capped_units().is_some()
        })
    });
    for track in &mut tracks {
        track.may_be_escrowed = capped.as_ref().is_some_and(|it| it.contains(track.key));
        track.wholes.sort_by_key(|it| it.op.start);
        flatten(track);
        track.ops.sort_by_key(|op| op.start);
        forget_lone_members(track);
    }
    tracks.sort_unstable_by_key(|track| track.key);
    Projection {
        tracks,
        misused_token,
        malformed,
    }
}

/// The keys of all the batches' actions of some kind.
fn keys_with(history: &History, is_wanted: fn(&Action) -> bool) -> HashSet<&Key> {
    let operations = history.calls.iter().flat_map(|call| match &call.request {
        Request::Apply(batch) => batch.operations(),
        _ => &[],
    });
    operations
        .filter(|it| is_wanted(it.action()))
        .map(Operation::key)
        .collect()
}

/// An outcome says only whether any of its batch's commits was late.
fn lateness(batch: &Batch, outcome: &Outcome, key: &Key) -> Option<bool> {
    let commits = |it: &&Operation| {
        matches!(
            it.action(),
            Action::Reservation {
                step: ReservationStep::Commit { .. },
                ..
            }
        )
    };
    let is_own = || {
        batch
            .operations()
            .iter()
            .filter(commits)
            .all(|it| it.key() == key)
    };
    (!outcome.is_late() || is_own()).then_some(outcome.is_late())
}

/// The join of a member that nothing else names is an add, and interchangeable with its like.
fn forget_lone_members(track: &mut Track) {
    let mut mentions = vec![0_usize; track.members.len()];
    for (member, _) in track.steps.iter().filter_map(|step| step.member()) {
        mentions[member] += 1;
    }
    for step in &mut track.steps {
        if let Step::Join { member, cap } = *step
            && mentions[member] == 1
        {
            let (delta, floor) = (1, None);
            *step = Step::Add { delta, floor, cap };
        }
    }
}

struct Splitter<'h> {
    history: &'h History,
    tracks: Vec<Track<'h>>,
    track_of: HashMap<&'h Key, usize>,
    member_of: HashMap<(usize, &'h str), Member>,
    /// The keys that are raised or have reservations.
    has_wholes: HashSet<&'h Key>,
    crashes: Vec<(Process, Time)>,
    /// Successful ones: process, start and end, sorted.
    flushes: Vec<(Process, Time, Time)>,
}

impl<'h> Splitter<'h> {
    fn new(history: &'h History) -> Self {
        let mut crashes = history.crashes.clone();
        crashes.sort_unstable();
        let mut flushes: Vec<_> = (history.calls.iter())
            .filter(|call| call.request == Request::Flush && call.is_answered())
            .map(|call| (call.process, call.start, call.end.unwrap_or(NEVER)))
            .collect();
        flushes.sort_unstable();
        Self {
            history,
            tracks: Vec::new(),
            track_of: HashMap::default(),
            member_of: HashMap::default(),
            has_wholes: keys_with(history, |it| {
                matches!(it, Action::Raise { .. } | Action::Reservation { .. })
            }),
            crashes,
            flushes,
        }
    }

    fn track(&mut self, key: &'h Key) -> usize {
        *self.track_of.entry(key).or_insert_with(|| {
            self.tracks.push(Track {
                key,
                ops: Vec::new(),
                steps: Vec::new(),
                positions: Vec::new(),
                members: Vec::new(),
                tells_absence: !self.history.imported,
                wholes: Vec::new(),
                is_vague: false,
                is_opaque: false,
                may_be_escrowed: false,
            });
            self.tracks.len() - 1
        })
    }

    fn op(&self, index: usize, call: &Call) -> Op {
        let process = call.process;
        let next = self.crashes.partition_point(|&c| c < (process, call.start));
        let crash = self.crashes.get(next).filter(|crash| crash.0 == process);
        let crash = crash.map_or(NEVER, |crash| crash.1);
        Op {
            call: index,
            life: Life { process, crash },
            start: call.start,
            end: call.end.unwrap_or(NEVER),
            answered: call.is_answered(),
            steps: 0..0,
            effect: Effect::None,
            seen: None,
            refusal: None,
            is_final: matches!(call.request, Request::FinalRead(_)),
            buffered: None,
            flushed: NEVER,
            is_overdue: false,
        }
    }

    /// Like `write`, tells whether the response has the shape that the request calls for.
    fn read(&mut self, index: usize, call: &Call, keys: &'h [Key]) -> bool {
        let Response::Readings(readings) = &call.response else {
            return !call.is_answered();
        };
        for (key, reading) in keys.iter().zip(readings) {
            let (track, mut op) = (self.track(key), self.op(index, call));
            op.seen = Some(*reading);
            match self.has_wholes.contains(key) {
                true => self.tracks[track].wholes.push(Whole {
                    op,
                    actions: Vec::new(),
                    steps: Vec::new(),
                    is_alone: false,
                    late: None,
                }),
                false => self.tracks[track].ops.push(op),
            }
        }
        keys.len() == readings.len()
    }

    fn write(&mut self, write: &Write<'h>) -> bool {
        let call = &self.history.calls[write.call];
        let outcome = match &call.response {
            Response::Outcome(outcome) => Some(outcome),
            Response::Readings(_) => return false,
            _ => None,
        };
        let mut op = self.op(write.call, call);
        (op.start, op.end) = (write.start, write.end);
        op.refusal = outcome.and_then(Outcome::refusal);
        op.buffered = buffered(write.batch);
        op.flushed = self.flush_after(op.life, op.end);

        let operations = write.batch.operations();
        let mut fits = op.refusal.is_none_or(|r| r.operation() < operations.len());
        let mut share = |this: &mut Self, positions: &[usize]| {
            let key = operations[positions[0]].key();
            let (index, mut op) = (this.track(key), op.clone());
            op.seen = outcome.and_then(|outcome| outcome.reading(key));
            fits &= op.seen.is_some() == outcome.is_some();
            if this.has_wholes.contains(key) {
                let actions =
                    Vec::from_iter(positions.iter().map(|&at| (at, operations[at].action())));
                let whole = Whole {
                    op,
                    steps: actions.iter().map(|it| this.step(index, it.1)).collect(),
                    actions,
                    is_alone: operations.len() == 1,
                    late: outcome.and_then(|it| lateness(write.batch, it, key)),
                };
                return this.tracks[index].wholes.push(whole);
            }
            op.steps.start = this.tracks[index].steps.len();
            for &position in positions {
                let Some(step) = this.step(index, operations[position].action()) else {
                    continue;
                };
                this.tracks[index].steps.push(step);
                this.tracks[index].positions.push(position);
                if op.refusal.is_none() {
                    op.effect = op.effect.then(step);
                }
            }
            op.steps.end = this.tracks[index].steps.len();
            this.tracks[index].ops.push(op);
        };
        if operations.len() == 1 {
            share(self, &[0]);
        } else {
            let mut positions: Vec<usize> = (0..operations.len()).collect();
            positions.sort_by_key(|&position| operations[position].key());
            for same in positions.chunk_by(|&a, &b| operations[a].key() == operations[b].key()) {
                share(self, same);
            }
        }
        fits
    }

    fn flush_after(&self, life: Life, time: Time) -> Time {
        let next = (self.flushes).partition_point(|&flush| flush <= (life.process, time, NEVER));
        match self.flushes.get(next) {
            Some(&(process, start, end)) if process == life.process && start <= life.crash => end,
            _ => NEVER,
        }
    }

    fn step(&mut self, track: usize, action: &'h Action) -> Option<Step> {
        let mut number = |name: &'h str| {
            *self.member_of.entry((track, name)).or_insert_with(|| {
                self.tracks[track].members.push(name);
                self.tracks[track].members.len() - 1
            })
        };
        Some(match *action {
            Action::Raise { .. } | Action::Reservation { .. } => return None,
            Action::Add { delta, floor, cap } => Step::Add { delta, floor, cap },
            Action::Require { min, max } => Step::Require { min, max },
            Action::Join { ref member, cap } => Step::Join {
                member: number(member),
                cap,
            },
            Action::Leave { ref member } => Step::Leave {
                member: number(member),
            },
            Action::Set { value } => Step::Set(value),
            Action::Remove => Step::Remove,
        })
    }
}

fn buffered(batch: &Batch) -> Option<Loss> {
    let is_add = |action: &Action| matches!(action, Action::Add { floor: None, .. });
    if batch.is_plain() {
        Some(Loss::PlainAdds)
    } else if batch.token_text().is_none() && batch.operations().iter().all(|o| is_add(o.action()))
    {
        Some(Loss::PlainAndCappedAdds)
    } else {
        None
    }
}
