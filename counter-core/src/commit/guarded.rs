//! The *guarded commit*: a group in one request, on the guess that all of its batches apply.

use super::{
    Failure, Session, Step,
    doubt::risk,
    job::{Job, batches, doubts},
    refusing::Refusing,
};
use crate::{
    Outcome, Result,
    rules::{
        Effects, Plan,
        look::{self, Prospect},
        tokens::confirms_a_write,
    },
};

/// Commits the jobs and returns their outcomes, unless they need the locked path. Either way it has
/// answered, and taken out, those that a look showed to write nothing.
pub(super) async fn commit(
    session: &mut dyn Session,
    jobs: &mut Vec<Job>,
    refusing: &Refusing,
) -> Step<Option<Vec<Result<Outcome>>>> {
    if !jobs.iter().any(|job| refusing.suspects(&job.batch)) {
        match apply(session, jobs).await {
            Err(Failure::Missed) => {}
            applied => return applied,
        }
    }
    if !answer_refusals(session, jobs, refusing).await? {
        return Ok(None);
    }
    match apply(session, jobs).await {
        Err(Failure::Missed) => Ok(None),
        applied => applied,
    }
}

async fn apply(
    session: &mut dyn Session,
    jobs: &mut Vec<Job>,
) -> Step<Option<Vec<Result<Outcome>>>> {
    jobs.retain(|job| job.doubt.claim());
    let batches = batches(jobs);
    let applied = match Plan::of(&batches).filter(|it| session.can_apply(it)) {
        Some(plan) => (risk(doubts(jobs), session.apply(&plan)).await)
            .map(|readings| Some(plan.outcomes(&batches, readings))),
        None => Ok(jobs.is_empty().then(Vec::new)),
    };
    jobs.iter().for_each(|job| job.doubt.unclaim());
    applied
}

/// Judges each batch by itself, and tells whether each of those that are left would apply.
async fn answer_refusals(
    session: &mut dyn Session,
    jobs: &mut Vec<Job>,
    refusing: &Refusing,
) -> Step<bool> {
    let asked = look::questions(batches(jobs).into_iter().filter(|it| !it.is_plain()));
    if asked.is_empty() {
        return Ok(false);
    }
    let Some(seen) = session
        .look(&asked)
        .await?
        .filter(|it| it.len() == asked.len())
    else {
        return Ok(false);
    };
    let prospects = Vec::from_iter(jobs.iter().map(|job| match job.batch.is_plain() {
        true => Prospect::Applies,
        false => look::prospect(&job.batch, &asked, &seen),
    }));
    let confirms = |it: &Prospect| matches!(it, Prospect::Answered(it) if confirms_a_write(it));
    if prospects.iter().any(confirms) {
        let effects = Effects {
            confirms: true,
            ..Effects::default()
        };
        session.store(&effects).await?;
    }
    let all_apply = !prospects
        .iter()
        .any(|it| matches!(it, Prospect::NeedsLocks));
    for (job, prospect) in std::mem::take(jobs).into_iter().zip(prospects) {
        match prospect {
            Prospect::Answered(answer) => job.conclude(answer, refusing),
            Prospect::Applies | Prospect::NeedsLocks => jobs.push(job),
        }
    }
    Ok(all_apply)
}
