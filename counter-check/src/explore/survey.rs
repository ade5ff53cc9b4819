//! Runs many searches, side by side, and gathers a report.

use std::{
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use counter_core::Result;

use super::{
    Counterexample, Fault, Report, Search, Subject,
    catalog::{self, Case, Size},
    generate,
    report::Searched,
    stack::Stack,
};
use crate::history::Check;

/// The depth-first search recurses once for each step that has a choice.
const STACK_BYTES: usize = 64 << 20;
const MOST_STATES: usize = 2_000_000;
/// For the Redis store, except in a deep run.
const MOST_REDIS_STATES: usize = 100_000;
const RANDOM_FAULTS: usize = 3;
const RANDOM_PAUSES: usize = 3;
const SCHEDULES_A_SCENARIO: usize = 25;

/// How far a [`Survey`] goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// A few small scenarios for each store and topic, and every recipe: for a debug build.
    Quick,
    /// Every chosen scenario, and generated ones: about a minute in a release build.
    #[default]
    Standard,
    /// As standard, with more generated and random scenarios, and two faults in most chosen ones.
    Deep,
}

/// A list of searches.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    jobs: Vec<Job>,
    seed: u64,
}

#[derive(Clone, Debug)]
struct Job {
    search: Search,
    flaw: Option<Check>,
    /// `None` for an exhaustive search.
    random_schedules: Option<usize>,
}

impl Survey {
    /// The built-in scenarios of these subjects. The seed is for the random ones.
    pub fn new(subjects: &[Subject], depth: Depth, seed: u64) -> Result<Self> {
        let mut jobs = Vec::new();
        for &subject in subjects {
            for case in cases(subject, depth) {
                let search = Search::new(subject, case.scenario.parse()?);
                // The Redis store shares its scenarios with the SQL store.
                if subject.admits(&search.scenario).is_err() {
                    continue;
                }
                let mut kinds = Vec::from(case.faults.map_or(Fault::ALL, |(_, kinds)| kinds));
                kinds.retain(|it| {
                    *it != Fault::Delay || case.size <= Size::Small || depth == Depth::Deep
                });
                let most_states = match subject.stack.partitions() {
                    Some(_) if depth != Depth::Deep => MOST_REDIS_STATES,
                    _ => MOST_STATES,
                };
                let search = search.only(&kinds).most_states(most_states);
                jobs.extend(
                    bounds(&case, depth)
                        .into_iter()
                        .map(|(faults, pauses)| Job {
                            search: search.clone().faults(faults).pauses(pauses),
                            flaw: case.flaw,
                            random_schedules: None,
                        }),
                );
            }
            let scenarios = match depth {
                _ if subject.is_recipe() => 0,
                Depth::Quick => 2,
                Depth::Standard => 60,
                Depth::Deep => 2_000,
            };
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..scenarios {
                let scenario = generate::random_scenario(subject.stack, &mut random).parse()?;
                let search = Search::new(subject, scenario);
                jobs.push(Job {
                    search: search.faults(RANDOM_FAULTS).pauses(RANDOM_PAUSES),
                    flaw: None,
                    random_schedules: Some(SCHEDULES_A_SCENARIO),
                });
            }
        }
        Ok(Self { jobs, seed })
    }

    /// These searches, each exhaustive.
    pub fn of(searches: impl IntoIterator<Item = Search>, seed: u64) -> Self {
        let job = |search| Job {
            search,
            flaw: None,
            random_schedules: None,
        };
        let jobs = searches.into_iter().map(job).collect();
        Self { jobs, seed }
    }

    /// Runs on every core. `progress` hears how many searches are done, and of how many.
    ///
    /// Where an exhaustive search reaches its limit of states, random search takes over.
    pub fn run(&self, progress: impl Fn(usize, usize) + Sync) -> Report {
        let done = AtomicUsize::new(0);
        let searched = on_every_core(&self.jobs, |job| {
            let searched = job.run(self.seed);
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, self.jobs.len());
            searched
        });
        // Write-behind misses the same rungs on Redis as on SQL, where they take far less time to shrink.
        let shrink = |it: &Counterexample| match it.search.subject.stack.partitions() {
            Some(_) if !it.violation.breaks_promise => it.clone(),
            _ => it.clone().minimised(),
        };
        let minimise = |all: &[Counterexample]| on_every_core(all, shrink);
        Report::new(self.seed, searched, minimise)
    }
}

fn cases(subject: Subject, depth: Depth) -> Vec<Case> {
    let mut cases = Vec::new();
    for (topic, list) in catalog::topics(subject.stack).into_iter().enumerate() {
        // A quick run leaves the Redis store's later topics to the SQL store, whose rules they share.
        let is_sampled = topic == 0 || subject.stack.partitions().is_none();
        for (index, case) in list.into_iter().enumerate() {
            let is_quick = case.size == Size::Tiny || (index == 0 && is_sampled);
            if is_quick || depth != Depth::Quick || subject.is_recipe() {
                cases.push(case);
            }
        }
    }
    let letters = match (depth, subject.stack) {
        _ if subject.is_recipe() => return cases,
        (Depth::Quick, _) => 0,
        (Depth::Standard, Stack::Sql | Stack::LockedSql) => 4,
        (
            Depth::Standard,
            Stack::Escrow(Some(_)) | Stack::Redis(2) | Stack::WriteBehindOverRedis(..),
        ) => 0,
        (Depth::Standard, _) => 2,
        (Depth::Deep, Stack::Sql | Stack::LockedSql | Stack::Cache | Stack::Redis(1)) => 6,
        (Depth::Deep, _) => 4,
    };
    cases.extend(generate::all_of_three(subject.stack, letters));
    cases
}

/// The faults and pauses of each search. Allowing both at once multiplies the states by 50.
fn bounds(case: &Case, depth: Depth) -> Vec<(usize, usize)> {
    match (case.faults, depth) {
        _ if case.size == Size::Huge && depth != Depth::Deep => vec![(0, 0)],
        (Some((0, _)), _) => vec![(0, 1)],
        (Some((faults, _)), _) => vec![(faults, 0)],
        (None, Depth::Quick) => vec![(1, 0)],
        (None, Depth::Standard) => vec![(1, 0), (0, 1)],
        (None, Depth::Deep) => vec![(2, 0), (1, 1), (0, 2)],
    }
}

impl Job {
    fn run(&self, seed: u64) -> Searched {
        let exhaustive = (self.random_schedules.is_none()).then(|| self.search.exhaustive());
        let left = exhaustive.as_ref().filter(|it| !it.finished);
        let schedules = left.map(|it| it.states / 200).or(self.random_schedules);
        Searched {
            search: self.search.clone(),
            flaw: self.flaw,
            random: schedules.map(|schedules| self.search.random(seed, schedules)),
            exhaustive,
        }
    }
}

/// Keeps the order, so that a report does not depend on the number of cores.
fn on_every_core<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(indexes.map_while(|index| Some((index, work(items.get(index)?)))))
    };
    let mut results = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let spawn =
            |_| (thread::Builder::new().stack_size(STACK_BYTES)).spawn_scoped(scope, worker);
        let workers = Vec::from_iter((0..cores).flat_map(spawn));
        let joined = workers.into_iter().map(|it| it.join());
        let mut results = Vec::new();
        for part in joined {
            results.extend(part.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        // Does something only if no thread could be started.
        results.extend(worker());
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
