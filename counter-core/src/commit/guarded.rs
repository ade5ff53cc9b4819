//! The *guarded commit*: a group in one request, on the guess that all of its batches apply.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Failure, Session, Step,
    doubt::risk,
    job::{Job, batches, doubts},
    refusing::{Refusing, culprit},
};
use crate::{
    Key, Outcome, Result,
    rules::{
        Effects, Plan,
        look::{self, Prospect},
        tokens::confirms_a_write,
    },
};

/// Another process may take what room a look has shown. The next look then answers most batches,
/// where the locked path would keep the row from every process for several round trips.
const MOST_LOOKS: usize = 3;

/// One for each of the first jobs, or `None` if they need the locked path.
type Outcomes = Option<Vec<Result<Outcome>>>;

/// Commits the jobs and returns their outcomes, unless they need the locked path. Either way it may
/// have answered some, and has taken those out.
pub(super) async fn commit(
    session: &mut dyn Session,
    jobs: &mut Vec<Job>,
    refusing: &Refusing,
) -> Step<Outcomes> {
    if !jobs.iter().any(|job| refusing.suspects(&job.batch)) {
        match apply(session, jobs, jobs.len()).await {
            Err(Failure::Missed) => {}
            Ok(None) if some_may_fit(session, jobs) => {}
            applied => return applied,
        }
    }
    let mut answers = Answers {
        refusing,
        culprits: BTreeSet::new(),
    };
    for _ in 0..MOST_LOOKS {
        let Some(fitting) = answer_refusals(session, jobs, &mut answers).await? else {
            break;
        };
        match apply(session, jobs, fitting).await {
            Err(Failure::Missed) => {}
            Ok(Some(outcomes)) if outcomes.len() < jobs.len() || !answers.culprits.is_empty() => {
                answers.give_after_plan(jobs, outcomes);
                if jobs.is_empty() {
                    return Ok(Some(Vec::new()));
                }
            }
            applied => return applied,
        }
    }
    Ok(None)
}

/// Whether the jobs lack a plan only together, as those do that ask for more than a whole cap.
fn some_may_fit(session: &dyn Session, jobs: &[Job]) -> bool {
    let has_a_plan = |Job { batch, .. }: &Job| {
        batch.draws.is_none() && Plan::of(&[batch]).is_some_and(|it| session.can_apply(&it))
    };
    jobs.len() > 1 && jobs.iter().all(has_a_plan)
}

/// Sends the plan of the first `count` jobs, after taking out those that have been withdrawn.
async fn apply(session: &mut dyn Session, jobs: &mut Vec<Job>, count: usize) -> Step<Outcomes> {
    let withdrawn = jobs.extract_if(..count, |job| !job.doubt.claim()).count();
    let jobs = &jobs[..count - withdrawn];
    let batches = batches(jobs);
    let applied = match Plan::of(&batches).filter(|it| session.can_apply(it)) {
        Some(plan) => (risk(doubts(jobs), session.apply(&plan)).await)
            .map(|readings| Some(plan.outcomes(&batches, readings))),
        None => Ok(jobs.is_empty().then(Vec::new)),
    };
    jobs.iter().for_each(|job| job.doubt.unclaim());
    applied
}

/// Answers the jobs that a look shows to write nothing. Unless one of the others needs the locked
/// path, it puts those first that would apply together, and tells how many they are.
async fn answer_refusals(
    session: &mut dyn Session,
    jobs: &mut Vec<Job>,
    answers: &mut Answers<'_>,
) -> Step<Option<usize>> {
    let asked = look::questions(&batches(jobs));
    if asked.is_empty() {
        return Ok(None);
    }
    let seen = session.look(&asked).await?;
    let Some(seen) = seen.filter(|it| it.len() == asked.len()) else {
        return Ok(None);
    };
    let prospects = look::prospects(&batches(jobs), &asked, &seen);
    let confirms = |it: &Prospect| matches!(it, Prospect::Answered(it) if confirms_a_write(it));
    if prospects.iter().any(confirms) {
        let effects = Effects {
            confirms: true,
            ..Effects::default()
        };
        session.store(&effects).await?;
    }
    let needs_locks = (prospects.iter()).any(|it| matches!(it, Prospect::NeedsLocks));
    let mut followers = Vec::new();
    for (job, prospect) in std::mem::take(jobs).into_iter().zip(prospects) {
        match prospect {
            Prospect::Answered(answer) => answers.give(job, answer),
            Prospect::Follows if !needs_locks => followers.push(job),
            Prospect::Applies | Prospect::Follows | Prospect::NeedsLocks => jobs.push(job),
        }
    }
    let fitting = jobs.len();
    jobs.append(&mut followers);
    Ok((!needs_locks).then_some(fitting))
}

/// Answers the jobs of a group in parts.
struct Answers<'a> {
    refusing: &'a Refusing,
    /// The keys that have refused one of them.
    culprits: BTreeSet<Key>,
}

impl Answers<'_> {
    fn give(&mut self, job: Job, answer: Result<Outcome>) {
        let key = answer.as_ref().ok().and_then(|it| culprit(&job.batch, it));
        self.culprits.extend(key.cloned());
        job.conclude(answer, self.refusing);
    }

    /// Answers the first jobs, whose plan is stored, and those others that its readings refuse.
    fn give_after_plan(&mut self, jobs: &mut Vec<Job>, outcomes: Vec<Result<Outcome>>) {
        let (followers, mut readings) = (jobs.split_off(outcomes.len()), BTreeMap::new());
        // A draw's reading is not that of its counter's row.
        let are_rows = (jobs.iter().zip(&outcomes))
            .all(|(job, outcome)| job.batch.draws.is_none() && outcome.is_ok());
        for (job, outcome) in jobs.drain(..).zip(outcomes) {
            if let Ok(outcome) = &outcome
                && are_rows
                && !followers.is_empty()
            {
                readings.extend(outcome.readings().iter().cloned());
            }
            self.give(job, outcome);
        }
        for job in followers {
            match look::refusal_by(&readings, &job.batch) {
                Some(outcome) => self.give(job, Ok(outcome)),
                None => jobs.push(job),
            }
        }
        // A key that had room for only a part of this group will not have it for the whole next one.
        (self.culprits.iter()).for_each(|key| self.refusing.suspect(key));
    }
}
