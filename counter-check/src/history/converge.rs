//! Whether the writes add up to the final reads.

use super::{
    Budget, Judge, Loss, Verdict, subset,
    track::{Effect, NEVER, Op, Track},
};

/// Whether a write counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Applied,
    Either,
    Dropped,
}

impl Fate {
    pub fn of(op: &Op, loss: Loss) -> Self {
        match op.answered && !op.is_losable(loss) {
            true => Self::Applied,
            false => Self::Either,
        }
    }
}

/// One way for a counter to end: a certain sum, and deltas that may be in it or not.
pub struct Ending {
    pub certain: i128,
    pub optional: Vec<i128>,
}

impl Ending {
    pub fn least(&self) -> i128 {
        self.certain
            + self
                .optional
                .iter()
                .map(|delta| delta.min(&0))
                .sum::<i128>()
    }

    pub fn most(&self) -> i128 {
        self.certain
            + self
                .optional
                .iter()
                .map(|delta| delta.max(&0))
                .sum::<i128>()
    }
}

/// An ending for each set or remove that may be the last, and one for there being none.
pub fn endings<'t>(
    track: &'t Track,
    fate: impl Fn(&Op) -> Fate + Copy + 't,
) -> impl Iterator<Item = Ending> {
    let resets = (track.ops.iter().rev())
        .filter(move |op| matches!(op.effect, Effect::Reset(_)) && fate(op) != Fate::Dropped);
    let replaced = resets.clone().find(|op| fate(op) == Fate::Applied);
    let last = resets.filter(move |op| replaced.is_none_or(|later| op.end >= later.start));
    let none = replaced.is_none().then_some(None);
    last.map(Some).chain(none).map(move |reset| {
        let mut ending = Ending {
            certain: match reset.map(|reset| reset.effect) {
                Some(Effect::Reset(value)) => value,
                _ => 0,
            },
            optional: Vec::new(),
        };
        for op in track.ops.iter().filter(|op| op.effect.delta() != 0) {
            match (fate(op), reset) {
                (Fate::Dropped, _) => {}
                (_, Some(reset)) if is_stored_before(op, reset) => {}
                (Fate::Applied, _) if reset.is_none_or(|reset| reset.end < op.start) => {
                    ending.certain += op.effect.delta();
                }
                _ => ending.optional.push(op.effect.delta()),
            }
        }
        ending
    })
}

/// Another process's buffered add may reach the store after a later set.
fn is_stored_before(add: &Op, reset: &Op) -> bool {
    let may_linger = add.buffered.is_some() && add.life != reset.life;
    (if may_linger { add.flushed } else { add.end }) < reset.start
}

/// `None` if the budget runs out.
pub fn explains(
    track: &Track,
    value: i64,
    fate: impl Fn(&Op) -> Fate + Copy,
    budget: &Budget,
) -> Option<bool> {
    let mut answer = Some(false);
    for ending in endings(track, fate) {
        let rest = i128::from(value) - ending.certain;
        match subset::some_sum_to(ending.optional, rest, budget) {
            Some(true) => return Some(true),
            Some(false) => {}
            None => answer = None,
        }
        budget.spend(track.ops.len() as u64 / 64)?;
    }
    answer
}

pub fn final_reads<'t>(track: &'t Track) -> impl DoubleEndedIterator<Item = (&'t Op, i64)> {
    let finals = track.ops.iter().filter(|op| op.is_final);
    finals.filter_map(|op| Some((op, op.seen?.value())))
}

/// The least and the most that the counter may end at, on the ending nearest to `value`.
pub fn nearest_range(track: &Track, value: i64, loss: Loss) -> (i128, i128) {
    let value = i128::from(value);
    endings(track, move |op| Fate::of(op, loss))
        .map(|ending| (ending.least(), ending.most()))
        .min_by_key(|(least, most)| (least - value).max(value - most))
        .unwrap_or_default()
}

pub fn check(judge: &Judge, track: &Track, loss: Loss) -> Verdict {
    let mut reads: Vec<(&Op, i64)> = final_reads(track).collect();
    reads.sort_by_key(|&(_, value)| value);
    let (mut wrong, mut verdict) = (Vec::new(), Verdict::Holds);
    for same in reads.chunk_by(|a, b| a.1 == b.1) {
        // A write that began after a read had ended cannot be what that read found.
        let read_by = same.iter().fold(NEVER, |first, (op, _)| first.min(op.end));
        let fate = |op: &Op| match Fate::of(op, loss) {
            Fate::Either if op.start > read_by => Fate::Dropped,
            fate => fate,
        };
        match explains(track, same[0].1, fate, &judge.budget) {
            Some(true) => {}
            Some(false) => wrong.extend_from_slice(same),
            None => verdict = Verdict::Undecided(track.key.clone()),
        }
    }
    wrong.sort_by_key(|(op, _)| op.end);
    let Some(&(first, value)) = wrong.first() else {
        return verdict;
    };
    let expected = match nearest_range(track, value, loss) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}, as whole writes allow"),
    };
    let values: Vec<String> = (wrong.iter().take(8).map(|read| read.1.to_string())).collect();
    let summary = format!(
        "the final reads of {} found {}; expected {expected}",
        track.key,
        values.join(", ")
    );
    let reads = wrong.iter().map(|&(op, _)| op);
    judge.violated(summary, reads.chain(track.writes_by(first.end).take(8)))
}
