//! The range in which each value told must lie, from running sums of the adds.

use std::ops::{Add, RangeInclusive, Sub};

use super::{
    Judge, Loss, Time, Verdict,
    track::{Effect, NEVER, Op, Track},
};

/// Positive and negative deltas, summed apart.
#[derive(Clone, Copy, Default)]
struct Sum {
    up: i128,
    down: i128,
}

impl Sum {
    fn of(op: &Op) -> Self {
        let delta = op.effect.delta();
        let (up, down) = (delta.max(0), delta.min(0));
        Self { up, down }
    }
}

impl Add for Sum {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let (up, down) = (self.up + other.up, self.down + other.down);
        Self { up, down }
    }
}

impl Sub for Sum {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        let (up, down) = (self.up - other.up, self.down - other.down);
        Self { up, down }
    }
}

/// Running sums of some adds, in the order of one of their times.
struct Tally(Vec<(Time, Sum)>);

impl Tally {
    fn new<'t>(ops: impl Iterator<Item = &'t Op>, time: impl Fn(&Op) -> Time) -> Self {
        let adds = ops.filter(|op| op.effect.delta() != 0);
        let mut sums: Vec<_> = adds.map(|op| (time(op), Sum::of(op))).collect();
        sums.sort_by_key(|&(time, _)| time);
        for index in 1..sums.len() {
            sums[index].1 = sums[index].1 + sums[index - 1].1;
        }
        Self(sums)
    }

    fn before(&self, time: Time) -> Sum {
        time.checked_sub(1).map_or(Sum::default(), |t| self.by(t))
    }

    fn by(&self, time: Time) -> Sum {
        let count = self.0.partition_point(|&(at, _)| at <= time);
        self.0[..count].last().map_or(Sum::default(), |last| last.1)
    }
}

/// Calls by start, each with the latest end so far, for finding those that span a moment.
struct Spans<'t>(Vec<(&'t Op, Time)>);

impl<'t> Spans<'t> {
    fn new(ops: impl Iterator<Item = &'t Op>) -> Self {
        let mut latest = 0;
        let with_latest = |op: &'t Op| {
            latest = latest.max(op.end);
            (op, latest)
        };
        Self(ops.map(with_latest).collect())
    }

    /// Those that start by `start` and end at `end` or later; the latest first.
    fn covering(&self, start: Time, end: Time) -> impl Iterator<Item = &'t Op> {
        let begun = &self.0[..self.0.partition_point(|(op, _)| op.start <= start)];
        let reaching = begun.iter().rev().take_while(move |span| span.1 >= end);
        reaching.map(|span| span.0).filter(move |op| op.end >= end)
    }
}

/// Every write that may show.
struct Possible<'t> {
    adds: Tally,
    resets: Spans<'t>,
}

impl<'t> Possible<'t> {
    fn new(track: &'t Track) -> Self {
        Self {
            adds: Tally::new(track.ops.iter(), |op| op.start),
            resets: Spans::new(track.ops.iter().filter(|op| is_reset(op))),
        }
    }
}

/// The acknowledged writes that have to show.
struct Owed<'t> {
    by_end: Tally,
    by_start: Tally,
    spans: Spans<'t>,
    /// The ends of sets and removes, each with the latest start so far.
    resets: Vec<(Time, Time)>,
    /// Adds that are owed only until their process crashes.
    losable_by_end: Tally,
    losable_by_crash: Tally,
}

impl<'t> Owed<'t> {
    fn new(ops: impl Iterator<Item = &'t Op> + Clone, loss: Loss, all: &Possible) -> Self {
        let answered = ops.filter(|op| op.answered);
        let lasting = answered.clone().filter(|op| !op.is_losable(loss));
        let losable = answered.filter(|op| op.is_losable(loss));
        let resets = lasting.clone().filter(|op| is_reset(op));
        let mut resets: Vec<_> = resets.map(|op| (op.end, op.start)).collect();
        resets.sort_unstable();
        for index in 1..resets.len() {
            resets[index].1 = resets[index].1.max(resets[index - 1].1);
        }
        let after_resets = lasting.clone().take_while(|_| !all.resets.0.is_empty());
        Self {
            by_end: Tally::new(lasting, |op| op.end),
            by_start: Tally::new(after_resets.clone(), |op| op.start),
            spans: Spans::new(after_resets),
            resets,
            losable_by_end: Tally::new(losable.clone(), |op| op.end),
            losable_by_crash: Tally::new(losable, |op| op.life.crash),
        }
    }

    /// The adds that start after `from` and end before `to`.
    fn between(&self, from: Time, to: Time) -> Sum {
        if from >= to {
            return Sum::default();
        }
        let begun_too_soon = self.by_end.before(to) - self.by_start.by(from);
        let spanning = self.spans.covering(from, to);
        spanning.fold(begun_too_soon, |sum, op| sum + Sum::of(op))
    }

    /// The adds that end before `due`, less those that a crash by `now` may have lost.
    fn since_the_start(&self, due: Time, now: Time) -> Sum {
        let kept = self.losable_by_end.before(due) - self.losable_by_crash.by(now);
        let (up, down) = (kept.up.max(0), kept.down.min(0));
        self.by_end.before(due) + Sum { up, down }
    }
}

fn is_reset(op: &Op) -> bool {
    matches!(op.effect, Effect::Reset(_))
}

pub struct Ledger<'t> {
    possible: Possible<'t>,
    owed: Owed<'t>,
    /// Whether only the reader's own process owes it anything.
    own_only: bool,
}

impl<'t> Ledger<'t> {
    pub fn new(track: &'t Track, loss: Loss) -> Self {
        let possible = Possible::new(track);
        Self {
            owed: Owed::new(track.ops.iter(), loss, &possible),
            possible,
            own_only: false,
        }
    }

    /// What `reader` may find if writes take up to `lag` to show: a range for each set or remove
    /// that may be the latest, and one for there being none.
    pub fn ranges(&self, reader: &'t Op, lag: Time) -> impl Iterator<Item = RangeInclusive<i128>> {
        let owed = &self.owed;
        let due = reader.start.saturating_sub(lag);
        let begun = self.possible.adds.by(reader.end) - Sum::of(reader);
        let range =
            |base: i128, may: Sum, must: Sum| base + must.up + may.down..=base + may.up + must.down;
        let replaced = owed.resets[..owed.resets.partition_point(|reset| reset.0 < due)].last();
        let replaced = replaced.map(|reset| reset.1);
        let ends_by = replaced.filter(|_| !self.own_only).unwrap_or(0);
        let resets = (self.possible.resets).covering(reader.end, ends_by.saturating_sub(lag));
        let after_reset = resets.filter_map(move |reset| {
            let Effect::Reset(base) = reset.effect else {
                return None;
            };
            // Nothing orders another process's set with the reader's own adds, which may be buffered.
            let (shows_by, wipes_before) = match self.own_only && reset.life != reader.life {
                true => (NEVER, 0),
                false => (
                    reset.end.saturating_add(lag),
                    reset.start.saturating_sub(lag),
                ),
            };
            let may = begun - owed.by_end.before(wipes_before);
            let stands = reset.call != reader.call && shows_by >= replaced.unwrap_or(0);
            stands.then(|| range(base, may, owed.between(shows_by, due)))
        });
        let from_zero = || range(0, begun, owed.since_the_start(due, reader.end));
        after_reset.chain(replaced.is_none().then(from_zero))
    }

    pub fn allows(&self, reader: &'t Op, lag: Time) -> bool {
        let within = |found| self.ranges(reader, lag).any(|range| range.contains(&found));
        reader.found().is_none_or(within)
    }
}

pub fn check(judge: &Judge, track: &Track, lag: Time) -> Verdict {
    let ledger = Ledger::new(track, judge.loss);
    judge_readers(judge, track, &ledger, track.ops.iter(), |_| lag)
}

/// As `check`, but excused time is no part of the lag.
pub fn check_stale(judge: &Judge, track: &Track, lag: Time) -> Verdict {
    let ledger = Ledger::new(track, judge.loss);
    let lag = |reader: &Op| judge.excused.stretched(reader.start, lag);
    judge_readers(judge, track, &ledger, track.ops.iter(), lag)
}

pub fn check_own_writes(judge: &Judge, track: &Track) -> Verdict {
    let mut ops: Vec<&Op> = track.ops.iter().collect();
    ops.sort_by_key(|op| op.life);
    let possible = Possible::new(track);
    let mut ledger = Ledger {
        owed: Owed::new([].iter(), Loss::Nothing, &possible),
        possible,
        own_only: true,
    };
    Verdict::all(ops.chunk_by(|a, b| a.life == b.life).map(|own| {
        ledger.owed = Owed::new(own.iter().copied(), Loss::Nothing, &ledger.possible);
        // A replay tells what the token's first use found, perhaps in another process.
        let is_replay = |op: &Op| judge.history.calls[op.call].is_replay();
        let readers = own.iter().copied().filter(|op| !is_replay(op));
        judge_readers(judge, track, &ledger, readers, |_| 0)
    }))
}

fn judge_readers<'t>(
    judge: &Judge,
    track: &'t Track,
    ledger: &Ledger<'t>,
    ops: impl Iterator<Item = &'t Op> + Clone,
    lag: impl Fn(&Op) -> Time,
) -> Verdict {
    let readers = ops.filter(|op| op.found().is_some());
    let mut outside = readers.clone().filter(|op| !ledger.allows(op, lag(op)));
    let Some(first) = outside.next() else {
        return Verdict::Holds;
    };
    let found = first.found().unwrap_or_default();
    let distance = |range: &RangeInclusive<i128>| (range.start() - found).max(found - range.end());
    let nearest = ledger.ranges(first, lag(first)).min_by_key(distance);
    let (low, high) = nearest.map_or((0, 0), RangeInclusive::into_inner);
    let limit = match found < low {
        true => format!("at least {low}"),
        false => format!("at most {high}"),
    };
    let summary = format!(
        "the call answered at {} found {} at {found}, when it had to be {limit} \
         ({} of {} readings are out of bounds)",
        first.end,
        track.key,
        1 + outside.count(),
        readers.count(),
    );
    let recent = track.writes_by(first.end);
    let recent = recent.filter(|op| found > high || op.end < first.start || !op.answered);
    judge.violated(summary, [first].into_iter().chain(recent.take(8)))
}
