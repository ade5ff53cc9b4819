//! One try at committing a group, and what becomes of its jobs.

use super::{
    Failure, Session, Step, Wait,
    blockers::{self, Lock},
    doubt::{commit_on, risk},
    guarded,
    job::{Job, batches, doubts},
    loading::workspace,
    retry::{Context, MOST_DISCONNECTIONS, back_off},
};
use crate::{ErrorKind, Outcome, Result, protocol::Clock};

/// After this many near misses a group waits longer, as it would otherwise never get its turn.
const MOST_NEAR_MISSES: u32 = 2;

/// The jobs that an attempt did not answer, and the locks that were in their way.
#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) jobs: Vec<Job>,
    pub(super) blockers: Vec<Lock>,
}

/// How an attempt takes its locks.
pub(super) enum Start {
    /// In order, waiting briefly for each.
    Fresh,
    /// In this transaction, which holds one of them already. It must not wait for the others: that
    /// would take them out of order, and deadlock with every other process.
    Holding(Box<dyn Session>),
    /// In order, waiting long for each.
    Patient,
}

struct Attempt {
    jobs: Vec<Job>,
    is_holding: bool,
    is_patient: bool,
    session: Option<Box<dyn Session>>,
    /// It was one request, whose failure does not tell which lock was in the way.
    took_shortcut: bool,
}

/// Tries to commit the jobs, and answers those whose fate is settled.
#[tracing::instrument(name = "group_commit", level = "debug", skip_all, fields(batches = jobs.len()))]
pub(super) async fn commit(context: &Context, jobs: Vec<Job>, start: Start) -> Leftovers {
    let is_starved = jobs.iter().any(|job| job.near_misses >= MOST_NEAR_MISSES);
    let mut attempt = Attempt {
        jobs,
        is_holding: matches!(start, Start::Holding(_)),
        is_patient: is_starved || matches!(start, Start::Patient),
        session: match start {
            Start::Holding(session) => Some(session),
            Start::Fresh | Start::Patient => None,
        },
        took_shortcut: false,
    };
    let shared = attempt.jobs.len() > 1;
    match context.in_time(attempt.run(context)).await {
        Ok(outcomes) => {
            drop(attempt.session);
            for (job, outcome) in attempt.jobs.into_iter().zip(outcomes) {
                job.conclude(outcome, &context.refusing);
            }
            if shared {
                // Those just answered often write again at once; let them into the next group.
                context.clock.yield_now().await;
            }
            Leftovers::default()
        }
        Err(failure) => attempt.recover(context, failure).await,
    }
}

impl Attempt {
    async fn run(&mut self, context: &Context) -> Step<Vec<Result<Outcome>>> {
        let session = match &mut self.session {
            Some(session) => session.as_mut(),
            empty => empty.insert(context.database.session().await?).as_mut(),
        };
        // After a setback the long way is better: it tells which batch overflows, and it leaves
        // callers free to withdraw while it waits.
        let first_try =
            !self.is_holding && !self.is_patient && self.jobs.iter().all(|job| job.setbacks == 0);
        if first_try {
            self.took_shortcut = true;
            let jobs = &mut self.jobs;
            if let Some(outcomes) = guarded::commit(session, jobs, &context.refusing).await? {
                return Ok(outcomes);
            }
            self.took_shortcut = false;
        }

        if !self.is_holding {
            session
                .begin(if self.is_patient {
                    Wait::Long
                } else {
                    Wait::Brief
                })
                .await?;
        }
        let mut workspace = workspace(session, &batches(&self.jobs)).await?;
        self.jobs.retain(|job| job.doubt.claim());
        let apply = |job: &Job| workspace.apply(&job.batch);
        let outcomes: Vec<_> = self.jobs.iter().map(apply).collect();
        let effects = workspace.into_effects();
        if effects.changes_a_count() {
            session.store(&effects).await?;
            risk(doubts(&self.jobs), commit_on(session)).await?;
        } else if effects.confirms {
            session.store(&effects).await?;
            commit_on(session).await?;
        } else {
            // Refusals were decided under the locks, and stand without a commit.
            session.rollback().await?;
        }
        Ok(outcomes)
    }

    async fn recover(mut self, context: &Context, failure: Failure) -> Leftovers {
        tracing::debug!(
            ?failure,
            batches = self.jobs.len(),
            "a group did not commit"
        );
        let lost = matches!(failure, Failure::Lost(_));
        for job in &mut self.jobs {
            job.disconnections += u32::from(lost);
            job.setbacks += 1;
            job.doubt.unclaim();
        }
        let session = context.roll_back(self.session, &failure).await;
        let mut jobs = self.jobs;
        let mut blockers = Vec::new();
        match (failure, session) {
            (Failure::Rejected(error), _) => {
                // A backend that keeps no reservations can still serve the group's other batches.
                let blames_some = error.kind() == ErrorKind::Unsupported
                    && jobs.iter().any(|job| job.batch.has_reservation());
                let fails = |job: &mut Job| !blames_some || job.batch.has_reservation();
                jobs.extract_if(.., fails).for_each(|job| job.fail(&error));
            }
            (Failure::Lost(error), _) => {
                let gives_up = |job: &mut Job| match job.doubt.may_be_stored() {
                    // Whoever limits a token's life must learn that an attempt may still arrive.
                    true => job.batch.token_text().is_none() || job.batch.token_life().is_some(),
                    false => job.disconnections >= MOST_DISCONNECTIONS,
                };
                jobs.extract_if(.., gives_up)
                    .for_each(|job| job.fail(&error));
            }
            (Failure::Blocked(_), _) if self.is_holding => return Leftovers { jobs, blockers },
            (Failure::Blocked(_), Some(mut session)) if !self.took_shortcut => {
                let search = context.in_time(blockers::find(session.as_mut(), &jobs));
                blockers = search.await.unwrap_or_default();
                for job in &mut jobs {
                    job.near_misses += u32::from(blockers.is_empty());
                }
                return Leftovers { jobs, blockers };
            }
            _ => {}
        }
        if let Some(setbacks) = jobs.iter().map(|job| job.setbacks).max() {
            back_off(&context.clock, setbacks, lost).await;
        }
        Leftovers { jobs, blockers }
    }
}
