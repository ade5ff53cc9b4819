//! Restates raises and reservations as the adds and sets that they may amount to, for the checks
//! that only add up.
//!
//! A call that may have had one of several effects becomes several calls of unknown outcome. That
//! allows more than a store may do, and never less.

use std::collections::BTreeMap;

use counter_core::{Action, OnExpiry, ReservationStep};

use super::{
    reservations::{Dossier, dossiers},
    track::{Effect, NEVER, Op, Step, Track, Whole},
};

/// Past this many effects of one call, its key is left undecided.
const MOST_EFFECTS: usize = 64;

fn add(delta: i64) -> Step {
    let (floor, cap) = (None, None);
    Step::Add { delta, floor, cap }
}

/// Fills in the `ops` of a track that has `wholes`.
pub fn flatten(track: &mut Track) {
    let wholes = std::mem::take(&mut track.wholes);
    let dossiers = dossiers(&wholes);
    for whole in &wholes {
        let op = confirmed(whole, &dossiers);
        if op.refusal.is_some() {
            push(track, op, &[]);
            continue;
        }
        match &ways(whole, &dossiers)[..] {
            [(_, only)] => push(track, op, only),
            many if many.len() > MOST_EFFECTS => (track.is_vague, track.is_opaque) = (true, true),
            many => many
                .iter()
                .for_each(|(_, steps)| push_possible(track, op.clone(), steps)),
        }
    }
    for dossier in dossiers.values() {
        let start = dossier.earliest_expiry();
        for (reserve, amount, on_expiry) in dossier.reserves() {
            if on_expiry == OnExpiry::Charge && start != NEVER {
                push_possible(
                    track,
                    Op {
                        start,
                        ..reserve.op.clone()
                    },
                    &[add(amount)],
                );
            }
        }
    }
    track.wholes = wholes;
}

/// A commit of unknown outcome has applied if its repeat was refused, and no other could have.
fn confirmed(whole: &Whole, dossiers: &BTreeMap<&str, Dossier>) -> Op {
    let op = whole.op.clone();
    let own = whole
        .actions
        .iter()
        .filter_map(|(_, it)| dossiers.get(it.reservation()?));
    let mut sole = own.filter(|it| it.commits().map(|commit| commit.op.call).eq([op.call]));
    match sole.find_map(|it| it.repeat) {
        Some(&Op { end, life, .. }) if !op.answered && op.start <= end => Op {
            end,
            life,
            answered: true,
            ..op
        },
        _ => op,
    }
}

/// Each effect that the call may have had, with steps that have it.
fn ways(whole: &Whole, dossiers: &BTreeMap<&str, Dossier>) -> Vec<(Effect, Vec<Step>)> {
    let mut ways = vec![(Effect::None, Vec::<Step>::new())];
    for (&(_, action), plain) in whole.actions.iter().zip(&whole.steps) {
        let choices = match (plain, action) {
            (Some(step), _) => vec![*step],
            (None, Action::Raise { at_least }) => vec![add(0), Step::Set(*at_least)],
            (
                None,
                Action::Reservation {
                    id,
                    step: ReservationStep::Commit { actual, .. },
                },
            ) => costs(whole, &dossiers[id.as_str()], *actual),
            // Any charge has an op of its own, but this one may come between the batch's other steps.
            (
                None,
                Action::Reservation {
                    id,
                    step: ReservationStep::Abandon,
                },
            ) if whole.actions.len() > 1 => {
                let charged = dossiers[id.as_str()]
                    .reserves()
                    .filter(|it| it.2 == OnExpiry::Charge);
                charged.map(|it| it.1).chain([0]).map(add).collect()
            }
            (None, _) => vec![add(0)],
        };
        for (effect, steps) in std::mem::take(&mut ways) {
            for &step in &choices {
                if ways.iter().all(|(other, _)| *other != effect.then(step)) {
                    ways.push((effect.then(step), [&steps[..], &[step]].concat()));
                }
            }
        }
        if ways.len() > MOST_EFFECTS {
            return ways;
        }
    }
    // Its reading tells whether a raise took hold.
    if let Some(seen) = whole.op.seen.filter(|_| ways.len() > 1) {
        let raised = Effect::Reset(seen.value().into());
        if ways.iter().any(|(effect, _)| *effect == raised) {
            ways.retain(|(effect, _)| *effect == raised);
        } else if ways
            .iter()
            .any(|(effect, _)| matches!(effect, Effect::Add(_)))
        {
            ways.retain(|(effect, _)| matches!(effect, Effect::Add(_)));
        }
    }
    ways
}

/// What a commit may have added.
fn costs(commit: &Whole, dossier: &Dossier, actual: Option<i64>) -> Vec<Step> {
    let mut costs = Vec::new();
    for (_, amount, on_expiry) in dossier.reserves() {
        let cost = actual.unwrap_or(amount);
        costs.push(add(cost));
        if on_expiry == OnExpiry::Charge
            && dossier.earliest_expiry() <= commit.op.end
            && commit.late != Some(false)
        {
            costs.push(add(cost.saturating_sub(amount).max(0)));
        }
    }
    // What was never reserved cannot be committed.
    if costs.is_empty() {
        vec![add(0)]
    } else {
        costs
    }
}

fn push_possible(track: &mut Track, op: Op, steps: &[Step]) {
    track.is_vague = true;
    push(
        track,
        Op {
            end: NEVER,
            answered: false,
            seen: None,
            ..op
        },
        steps,
    );
}

fn push(track: &mut Track, op: Op, steps: &[Step]) {
    let first = track.steps.len();
    track.steps.extend(steps);
    track.positions.resize(track.steps.len(), 0);
    track.ops.push(Op {
        steps: first..track.steps.len(),
        effect: steps.iter().copied().fold(Effect::None, Effect::then),
        refusal: None,
        ..op
    });
}
