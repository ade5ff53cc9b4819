//! Goes through the schedules of one scenario: all of them, or seeded random ones.

use std::{collections::BTreeSet, ops::ControlFlow};

use foldhash::HashMap;

use super::{
    Counterexample, Fault, Search,
    judge::Judge,
    world::{Choice, Cost, Stage, World},
};

/// Random search forgets what processes did once it remembers this many steps.
const MOST_REMEMBERED: usize = 200_000;

/// What a search found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// How many states it visited.
    pub states: usize,
    /// How many complete schedules it covered; approximate above 2^53.
    pub schedules: f64,
    /// How many of their histories differ.
    pub histories: usize,
    /// Whether it covered every schedule within the bounds.
    pub finished: bool,
    /// The kinds of fault that it injected.
    pub faults: BTreeSet<Fault>,
    /// For each check that failed, the schedule with the fewest faults, and then steps.
    pub counterexamples: Vec<Counterexample>,
}

impl Search {
    /// Goes through every schedule within the bounds.
    pub fn exhaustive(&self) -> Findings {
        let mut run = Run::new(self);
        let world = World::new(&mut run.stage);
        run.findings.finished = run.visit(world).is_continue();
        run.into_findings()
    }

    /// Goes through this many random schedules within the bounds.
    pub fn random(&self, seed: u64, schedules: usize) -> Findings {
        let (mut run, mut random) = (Run::new(self), fastrand::Rng::with_seed(seed));
        for _ in 0..schedules {
            if run.stage.size() > MOST_REMEMBERED {
                run.stage = Stage::new(self.subject, &self.scenario);
            }
            if run.walk(&mut random).is_break() {
                break;
            }
        }
        run.into_findings()
    }
}

struct Run<'a> {
    search: &'a Search,
    stage: Stage,
    judge: Judge,
    /// For each state seen, how many schedules lead on from it.
    seen: HashMap<u64, f64>,
    /// The index of each choice made so far.
    path: Vec<usize>,
    findings: Findings,
}

impl<'a> Run<'a> {
    fn new(search: &'a Search) -> Self {
        Self {
            search,
            stage: Stage::new(search.subject, &search.scenario),
            judge: Judge::default(),
            seen: HashMap::default(),
            path: Vec::new(),
            findings: Findings::default(),
        }
    }

    fn into_findings(mut self) -> Findings {
        self.findings.histories = self.judge.0.len();
        self.findings
    }

    fn allowed(&self, world: &World) -> Vec<(usize, (Choice, Cost))> {
        let search = self.search;
        let choices = world.choices(&self.stage).into_iter().enumerate();
        let allowed = choices.filter(|(_, (_, cost))| match cost {
            Cost::Nothing => true,
            Cost::Pause => world.pauses < search.pauses,
            Cost::Fault(it) => world.faults().len() < search.faults && search.kinds.contains(it),
        });
        allowed.collect()
    }

    fn take(&mut self, world: &mut World, (index, (choice, cost)): (usize, (Choice, Cost))) {
        world.step(&mut self.stage, choice, cost);
        self.path.push(index);
        self.findings.states += 1;
        if let Cost::Fault(fault) = cost {
            self.findings.faults.insert(fault);
        }
    }

    fn visit(&mut self, mut world: World) -> ControlFlow<()> {
        let mut choices = self.allowed(&world);
        while let [only] = choices[..] {
            self.take(&mut world, only);
            choices = self.allowed(&world);
        }
        let fingerprint = world.fingerprint(
            world.faults().len() < self.search.faults,
            self.search.kinds.contains(&Fault::Failover),
        );
        if let Some(schedules) = self.seen.get(&fingerprint) {
            self.findings.schedules += schedules;
            return ControlFlow::Continue(());
        }
        if self.findings.states > self.search.most_states {
            return ControlFlow::Break(());
        }
        // Counted from 0, so that a small number is not lost in a large one.
        let (before, depth) = (
            std::mem::take(&mut self.findings.schedules),
            self.path.len(),
        );
        let flow = match choices.is_empty() {
            true => self.conclude(world),
            false => choices.into_iter().try_for_each(|choice| {
                let mut next = world.clone();
                self.path.truncate(depth);
                self.take(&mut next, choice);
                self.visit(next)
            }),
        };
        if self.search.prunes {
            self.seen.insert(fingerprint, self.findings.schedules);
        }
        self.findings.schedules += before;
        flow
    }

    fn walk(&mut self, random: &mut fastrand::Rng) -> ControlFlow<()> {
        let mut world = World::new(&mut self.stage);
        self.path.clear();
        // Faults would otherwise all be spent in the first few steps.
        let calm = random.usize(4..40);
        loop {
            let choices = self.allowed(&world);
            let free = choices.partition_point(|(_, (_, cost))| *cost == Cost::Nothing);
            let choice = match choices.len() {
                0 => return self.conclude(world),
                all if all > free && random.usize(..calm) == 0 => random.usize(free..all),
                _ => random.usize(..free),
            };
            self.take(&mut world, choices[choice]);
        }
    }

    fn conclude(&mut self, mut world: World) -> ControlFlow<()> {
        world.finish(&mut self.stage);
        self.findings.schedules += 1.0;
        let size = (world.faults().len(), self.path.len());
        for violation in self.judge.violations(&self.stage, &world.record).iter() {
            let found = &mut self.findings.counterexamples;
            found.retain(|old| !old.violation.is_like(violation) || old.size() <= size);
            if !found.iter().any(|old| old.violation.is_like(violation)) {
                found.push(Counterexample {
                    search: self.search.clone(),
                    schedule: super::Schedule(self.path.clone()),
                    faults: world.faults().into(),
                    violation: violation.clone(),
                });
            }
            if (self.search.goal.as_ref()).is_some_and(|goal| goal.is_like(violation)) {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}
