//! A schedule that fails a check: told, and run again.

use std::{fmt, str::FromStr};

use counter_core::{Error, Result};

use super::{
    Fault, Scenario, Search, Subject, Violation, judge,
    world::{Stage, World},
};
use crate::history::History;

/// The choices of one schedule, as text such as `0.2.0.1`. It fits only the version of the code
/// that it was found in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(pub(super) Vec<usize>);

/// A schedule that was run again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// What happened, step by step.
    pub story: Vec<String>,
    /// What the clients saw. Process A is number 1, and the database itself is 0.
    pub history: History,
    /// The checks that it fails.
    pub violations: Vec<Violation>,
}

impl Schedule {
    /// Makes these choices, and after them always the first one.
    ///
    /// # Errors
    /// If a choice is not on offer, as when the schedule is another scenario's.
    pub fn replay(&self, subject: Subject, scenario: &Scenario) -> Result<Replay> {
        let mut stage = Stage::new(subject, scenario);
        stage.story = Some(Vec::new());
        let mut world = World::new(&mut stage);
        for step in 0.. {
            let (choices, wanted) = (world.choices(&stage), self.0.get(step));
            match choices.get(wanted.copied().unwrap_or(0)) {
                Some(&(choice, cost)) => world.step(&mut stage, choice, cost),
                None if wanted.is_none() => break,
                None => {
                    return Err(Error::invalid(format!(
                        "step {} of the schedule does not fit this subject and scenario",
                        step + 1
                    )));
                }
            }
        }
        world.finish(&mut stage);
        Ok(Replay {
            history: world.record.history(&stage),
            violations: judge::violations(&stage, &world.record),
            story: stage.story.unwrap_or_default(),
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = self.0.iter().rposition(|&choice| choice != 0).unwrap_or(0);
        let choices = self.0.iter().take(needed + 1).map(usize::to_string);
        f.write_str(&Vec::from_iter(choices).join("."))
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = text.trim().split_terminator('.').map(str::parse);
        let malformed = |_| Error::invalid("a schedule is numbers between dots, such as 0.2.1");
        choices
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(malformed)
    }
}

/// A schedule, and the check that it fails. Displays as its story.
#[derive(Clone, Debug)]
pub struct Counterexample {
    pub(super) search: Search,
    pub(super) schedule: Schedule,
    pub(super) faults: Vec<Fault>,
    pub(super) violation: Violation,
}

impl Counterexample {
    /// What is wrong.
    pub fn violation(&self) -> &Violation {
        &self.violation
    }

    /// What the clients do.
    pub fn scenario(&self) -> &Scenario {
        &self.search.scenario
    }

    /// The faults that it takes.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// The choices that lead to it.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// What happens, step by step.
    pub fn story(&self) -> Vec<String> {
        let replay = self.schedule.replay(self.search.subject, self.scenario());
        replay.map_or_else(|error| vec![error.to_string()], |replay| replay.story)
    }

    /// The shell command that runs it again.
    pub fn command(&self) -> String {
        let (subject, schedule) = (self.search.subject, &self.schedule);
        let scenario = self.scenario().to_string().replace('\'', r"'\''");
        format!(
            "counter-check explore --subject {subject} --scenario '{scenario}' --replay {schedule}"
        )
    }

    pub(super) fn size(&self) -> (usize, usize) {
        (self.faults.len(), self.schedule.0.len())
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Violation { check, summary, .. } = &self.violation;
        writeln!(
            f,
            "{} fails \"{}\": {summary}",
            self.search.subject,
            check.name()
        )?;
        for (number, line) in (1..).zip(self.story()) {
            writeln!(f, "{number:4}. {line}")?;
        }
        write!(f, "  replay: {}", self.command())
    }
}
