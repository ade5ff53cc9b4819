//! Whether each member's joins and leaves alternate, whatever the values were.

use super::{
    Judge, Verdict, linear,
    track::{Effect, Op, Step, Track},
};

pub fn check(judge: &Judge, track: &Track) -> Verdict {
    let (mut mentions, mut removes) = (Vec::new(), Vec::new());
    for (index, op) in track.ops.iter().enumerate().filter(|(_, op)| op.writes()) {
        let steps = track.steps(op);
        mentions.extend(
            steps
                .iter()
                .filter_map(|step| Some((step.member()?, index))),
        );
        if steps.contains(&Step::Remove) {
            removes.push(index);
        }
    }
    mentions.sort_unstable();
    let members = mentions.chunk_by(|a, b| a.0.0 == b.0.0);
    let suspects = members.filter(|mentions| !matches!(mentions, [((_, true), _)]));
    Verdict::all(suspects.map(|mentions| {
        let member = mentions[0].0.0;
        let mut indices: Vec<usize> = mentions.iter().map(|mention| mention.1).collect();
        indices.extend(&removes);
        indices.sort_unstable();
        indices.dedup();
        let alone = membership(track, member, &indices);
        match linear::has_order(judge, &alone) {
            Some(true) => Verdict::Holds,
            None => Verdict::Undecided(track.key.clone()),
            Some(false) => {
                let (name, key) = (track.members[member], track.key);
                let summary = format!("{name:?} joined or left {key} once too often");
                judge.violated(summary, &alone.ops)
            }
        }
    }))
}

/// These calls, with nothing left of them but what they do to one member.
fn membership<'t>(track: &Track<'t>, member: usize, indices: &[usize]) -> Track<'t> {
    let (mut ops, mut steps) = (Vec::new(), Vec::new());
    for op in indices.iter().map(|&index| &track.ops[index]) {
        let first = steps.len();
        steps.extend(
            track
                .steps(op)
                .iter()
                .filter_map(|step| match step.member() {
                    Some((other, _)) if other != member => None,
                    Some((_, true)) => Some(Step::Join {
                        member: 0,
                        cap: None,
                    }),
                    Some((_, false)) => Some(Step::Leave { member: 0 }),
                    None => (*step == Step::Remove).then_some(Step::Remove),
                }),
        );
        ops.push(Op {
            steps: first..steps.len(),
            effect: steps[first..]
                .iter()
                .copied()
                .fold(Effect::None, Effect::then),
            seen: None,
            ..op.clone()
        });
    }
    Track {
        ops,
        positions: vec![0; steps.len()],
        steps,
        members: vec![track.members[member]],
        wholes: Vec::new(),
        ..*track
    }
}
