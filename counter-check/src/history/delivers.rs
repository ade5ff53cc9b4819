//! Whether a cap was called spent although the adds cannot have reached it.

use counter_core::Reason;

use super::{
    Judge, Verdict,
    track::{Op, Step, Track},
};

/// The calls that were refused for a cap, each with that cap and the most that it asked of it.
/// Reservations fill a cap without adding, so their keys are passed over.
pub fn refusals<'t>(track: &'t Track) -> impl Iterator<Item = (&'t Op, i64, i128)> {
    let ops = track.ops.iter().filter(|_| track.wholes.is_empty());
    ops.filter_map(|op| {
        let refusal = op.refusal.filter(|it| it.reason() == Reason::Cap)?;
        let positions = &track.positions[op.steps.clone()];
        let last = positions.iter().position(|&it| it == refusal.operation())?;
        let steps = &track.steps(op)[..=last];
        Some((op, steps[last].cap()?, rise(steps)))
    })
}

/// The most that these steps can lift a value by, in any order.
fn rise(steps: &[Step]) -> i128 {
    let each = steps
        .iter()
        .map(|it| it.reset().unwrap_or(it.delta()).max(0));
    each.map(i128::from).sum()
}

/// A write of unknown outcome may have taken its units, so it counts for them and no more.
pub fn check(judge: &Judge, track: &Track) -> Verdict {
    let writes = track.ops.iter().filter(|op| op.writes());
    let most: i128 = writes.map(|op| rise(track.steps(op))).sum();
    let Some((op, cap, _)) = refusals(track).find(|&(_, cap, asked)| most + asked <= cap.into())
    else {
        return Verdict::Holds;
    };
    let summary = format!(
        "the cap of {cap} on {} was called spent, but at most {most} units were ever given",
        track.key
    );
    judge.violated(summary, [op])
}
