//! Whether a capped add or a reservation passed its cap.

use super::{
    Judge, Verdict,
    reservations::dossiers,
    track::{Effect, NEVER, Op, Track},
};

/// Proof that a cap was passed by at least `units`.
pub struct Overspend<'t> {
    pub units: i128,
    cap: i128,
    /// The calls that show it, the most telling first.
    ops: Vec<&'t Op>,
}

pub fn check(judge: &Judge, track: &Track) -> Verdict {
    overspend(track).map_or(Verdict::Holds, |Overspend { units, cap, ops }| {
        let summary = format!("{} passed its cap of {cap} by {units}", track.key);
        judge.violated(summary, ops)
    })
}

/// The largest that can be proved.
pub fn overspend<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    let has_cap = track.steps.iter().any(|step| step.cap().is_some());
    let of_adds = has_cap.then(|| [told(track), seen(track), granted(track)]);
    let proofs = of_adds
        .into_iter()
        .flatten()
        .chain([told_held(track), promised(track)]);
    let passed = proofs.flatten().filter(|proof| proof.units > 0);
    passed.max_by_key(|proof| proof.units)
}

/// A batch whose own reading shows one of its adds above its cap.
fn told<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    let mut worst: Option<Overspend> = None;
    for op in track.ops.iter().filter(|op| op.answered && op.writes()) {
        let mut value = op.found();
        for step in track.steps(op) {
            let sum = value.map(|value| value + i128::from(step.delta()));
            value = step.reset().map(i128::from).or(sum);
            if let Some((value, cap)) = value.zip(step.cap().map(i128::from))
                && value - cap > worst.as_ref().map_or(0, |worst| worst.units)
            {
                let (units, ops) = (value - cap, vec![op]);
                worst = Some(Overspend { units, cap, ops });
            }
        }
    }
    worst
}

/// The most that a write may leave, if its caps say.
fn ceiling(track: &Track, op: &Op) -> Option<i128> {
    track.steps(op).iter().fold(None, |ceiling, step| {
        let sum = ceiling.map(|ceiling| ceiling + i128::from(step.delta()));
        step.reset().or(step.cap()).map(i128::from).or(sum)
    })
}

/// A reading above every cap, on a key that only capped adds raise.
fn seen<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    let mut cap = 0;
    for op in &track.ops {
        if matches!(op.effect, Effect::Reset(_) | Effect::Add(1..)) {
            cap = cap.max(ceiling(track, op)?);
        }
    }
    let values = (track.ops.iter()).filter_map(|op| Some((op.seen?.value(), op)));
    let (value, op) = values.max_by_key(|&(value, _)| value)?;
    Some(Overspend {
        units: i128::from(value) - cap,
        cap,
        ops: [op]
            .into_iter()
            .chain(track.writes_by(op.end).take(8))
            .collect(),
    })
}

/// More units acknowledged than the cap has room for, though each process saw room.
///
/// Of any capped adds with no set or remove among them, the last found all the others counted.
fn granted<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    let (mut reset_starts, mut reset_ends, mut base) = (Vec::new(), Vec::new(), 0);
    let (mut refunds, mut refunded) = (Vec::new(), 0);
    for op in &track.ops {
        match op.effect {
            Effect::Reset(value) => {
                reset_starts.push(op.start);
                reset_ends.push(op.end);
                base = base.min(value);
            }
            Effect::Add(delta @ ..0) => {
                refunded += delta;
                refunds.push((op.start, refunded));
            }
            _ => {}
        }
    }
    reset_ends.sort_unstable();
    let mut grants: Vec<(usize, i128, &Op)> = (track.ops.iter())
        .filter(|op| op.answered && op.effect.delta() > 0)
        .filter_map(|op| {
            let era = reset_ends.partition_point(|&end| end < op.start);
            let is_clear = era == reset_starts.partition_point(|&start| start <= op.end);
            Some((era, ceiling(track, op).filter(|_| is_clear)?, op))
        })
        .collect();

    let mut worst: Option<Overspend> = None;
    for lowest_caps_first in [false, true] {
        grants.sort_by_key(|&(era, cap, op)| (era, lowest_caps_first.then_some(cap), op.end));
        for era in grants.chunk_by(|a, b| a.0 == b.0) {
            let (mut sum, mut highest, mut last_end) = (base, i128::MIN, 0);
            let excesses = era.iter().enumerate().map(|(index, &(_, cap, op))| {
                sum += op.effect.delta();
                (highest, last_end) = (highest.max(cap), last_end.max(op.end));
                let begun = &refunds[..refunds.partition_point(|refund| refund.0 <= last_end)];
                (
                    sum + begun.last().map_or(0, |r| r.1) - highest,
                    highest,
                    index,
                )
            });
            if let Some((units, cap, last)) = excesses.max()
                && units > worst.as_ref().map_or(0, |worst| worst.units)
            {
                let ops = era[..=last].iter().rev().map(|grant| grant.2).collect();
                worst = Some(Overspend { units, cap, ops });
            }
        }
    }
    worst
}

/// A reserve whose own reading shows more than its cap, counted and held.
fn told_held<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    let proofs = track.wholes.iter().filter_map(|whole| {
        let (last, seen) = (whole.actions.last()?.1, whole.op.seen?);
        last.reservation().filter(|_| whole.op.refusal.is_none())?;
        let cap = i128::from(last.capped_units()?.1);
        let units = i128::from(seen.value()) + i128::from(seen.held()) - cap;
        Some(Overspend {
            units,
            cap,
            ops: vec![&whole.op],
        })
    });
    proofs.max_by_key(|proof| proof.units)
}

/// More units reserved and added than the cap has room for.
///
/// The last of any such calls found all the others counted or held. A reservation counts for the
/// least that it may have shrunk to by then, so what is late or above its estimate proves nothing.
fn promised<'t>(track: &'t Track) -> Option<Overspend<'t>> {
    // Each is a time, a change of the sum, and for a grant its cap and its call.
    let mut events = Vec::new();
    for whole in track
        .wholes
        .iter()
        .filter(|it| it.op.answered && it.op.refusal.is_none())
    {
        let grants = whole.actions.iter().filter_map(|it| it.1.capped_units());
        events.extend(grants.map(|(units, cap)| (whole.op.end, units, Some((cap, &whole.op)))));
    }
    for dossier in dossiers(&track.wholes).values() {
        for (reserve, mut amount, how) in dossier.reserves().filter(|it| it.0.op.answered) {
            for (time, left) in dossier.shrinkings(amount, how) {
                events.push((time.max(reserve.op.end), left.min(amount) - amount, None));
                amount = left.min(amount);
            }
        }
    }
    events.sort_by_key(|&(time, change, _)| (time, change));
    let lowers = |op: &&Op| {
        matches!(op.effect, Effect::Reset(_)) || track.steps(op).iter().any(|it| it.delta() < 0)
    };
    let lowered = track.ops.iter().find(lowers).map_or(NEVER, |op| op.start);
    events.retain(|event| event.0 < lowered);

    let (mut sum, mut cap) = (0, i128::MIN);
    let excesses = events
        .iter()
        .enumerate()
        .filter_map(|(index, &(_, change, grant))| {
            sum += i128::from(change);
            cap = cap.max(grant?.0.into());
            Some((sum - cap, cap, index))
        });
    let (units, cap, last) = excesses.max()?;
    let ops = events[..=last]
        .iter()
        .rev()
        .filter_map(|event| Some(event.2?.1))
        .collect();
    Some(Overspend { units, cap, ops })
}
