//! Whether a history has anything that a check could find wrong.

use counter_core::Action;
use foldhash::{HashMap, HashSet};

use super::{
    Check, Judge, Time,
    converge::{self, Fate},
    delivers, exact,
    track::{Life, NEVER, Op, Step, Track},
};

/// What a history lacks if the check has no key to judge.
pub fn lack(check: Check) -> &'static str {
    match check {
        Check::Linearizable => "no answer that can be judged depends on the order of the calls",
        Check::Bounds => "no answer tells a value",
        Check::Stale(_) => "no value was told so long after an acknowledged write",
        Check::OwnWrites => "no process was told a value after a write of its own",
        Check::CrashLoss | Check::Converged => "no final read was answered",
        Check::Caps => "no capped add or reservation is known to have applied",
        Check::CountedOnce => "no answer tells a value, or is about a member or a reservation",
        Check::NoTornBatch => "no batch wrote to two keys whose final reads can be compared",
        Check::Progress => "no call was made",
        Check::Delivers => "no add was refused for its cap on a key without reservations or raises",
    }
}

/// How many keys give the check something to judge.
pub fn keys(judge: &Judge, tracks: &[Track], check: Check) -> usize {
    let count =
        |is_judged: &dyn Fn(&Track) -> bool| tracks.iter().filter(|it| is_judged(it)).count();
    let is_replay = |op: &Op| judge.history.calls[op.call].is_replay();
    match check {
        Check::Linearizable => {
            count(&|it| has_answer(it, is_conditional) && !exact::is_waived(judge, it))
        }
        Check::Bounds => count(&|it| it.ops.iter().any(|op| op.found().is_some())),
        Check::Stale(lag) => count(&|it| {
            is_owed(
                it.ops.iter(),
                |op| judge.excused.stretched(op.start, lag),
                |_| None,
            )
        }),
        Check::OwnWrites => count(&|it| {
            is_owed(
                it.ops.iter().filter(|op| !is_replay(op)),
                |_| 0,
                |op| Some(op.life),
            )
        }),
        Check::CrashLoss | Check::Converged => {
            count(&|it| converge::final_reads(it).next().is_some())
        }
        Check::Caps => count(&has_grant),
        Check::CountedOnce => count(&|it| has_answer(it, |step| step.member().is_some())),
        Check::NoTornBatch => comparable(judge, tracks),
        Check::Progress => tracks.len(),
        Check::Delivers => count(&|it| delivers::refusals(it).next().is_some()),
    }
}

fn has_reading(track: &Track) -> bool {
    let mut ops = (track.ops.iter()).chain(track.wholes.iter().map(|it| &it.op));
    ops.any(|op| op.seen.is_some())
}

fn applied_actions<'t>(track: &'t Track) -> impl Iterator<Item = &'t Action> {
    let applied = (track.wholes.iter()).filter(|it| it.op.answered && it.op.refusal.is_none());
    applied.flat_map(|it| &it.actions).map(|it| it.1)
}

/// Whether an answer has a reading, or is about a reservation or a step of this kind.
fn has_answer(track: &Track, is_telling: fn(&Step) -> bool) -> bool {
    let answered = track.ops.iter().filter(|op| op.answered);
    has_reading(track)
        || answered.flat_map(|op| track.steps(op)).any(is_telling)
        || applied_actions(track).any(|it| it.reservation().is_some())
}

/// Whether units were given under a cap, or may have been and a reading could show it.
fn has_grant(track: &Track) -> bool {
    let is_read = has_reading(track);
    let shown = (track.ops.iter()).filter(|op| op.writes() && (op.answered || is_read));
    let mut steps = shown.flat_map(|op| track.steps(op));
    steps.any(|it| it.cap().is_some())
        || applied_actions(track).any(|it| it.capped_units().is_some())
}

/// Whether it can be refused, so that its success says something.
fn is_conditional(step: &Step) -> bool {
    let is_plain = matches!(
        step,
        Step::Add {
            floor: None,
            cap: None,
            ..
        }
    );
    !is_plain && step.reset().is_none()
}

/// Whether a value was told more than `lag` after an acknowledged write of the same `party`.
fn is_owed<'t>(
    ops: impl Iterator<Item = &'t Op>,
    lag: impl Fn(&Op) -> Time,
    party: impl Fn(&Op) -> Option<Life>,
) -> bool {
    let mut first_ends = HashMap::default();
    for op in ops {
        let first_end = first_ends.entry(party(op)).or_insert(NEVER);
        if op.found().is_some() && *first_end < op.start.saturating_sub(lag(op)) {
            return true;
        }
        if op.answered && op.writes() {
            *first_end = op.end.min(*first_end);
        }
    }
    false
}

/// The keys that share a batch with another, where the writes to each can explain its final read.
fn comparable(judge: &Judge, tracks: &[Track]) -> usize {
    let mut keys_of = HashMap::<usize, Vec<_>>::default();
    for track in tracks.iter().filter(|it| !it.is_vague) {
        let spans = |op: &&Op| op.writes() && judge.history.calls[op.call].spans_keys();
        let is_explained = |(_, value)| {
            converge::explains(track, value, |_| Fate::Either, &judge.budget) != Some(false)
        };
        let mut batches = track.ops.iter().filter(spans).peekable();
        let last = converge::final_reads(track).next_back();
        if batches.peek().is_some() && last.is_some_and(is_explained) {
            batches.for_each(|op| keys_of.entry(op.call).or_default().push(track.key));
        }
    }
    let shared = keys_of.values().filter(|keys| keys.len() > 1);
    HashSet::from_iter(shared.flatten()).len()
}
