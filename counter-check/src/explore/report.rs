//! What a survey found: the matrix of stores and rungs, the bounds, and the counterexamples.

use std::fmt;

use serde_json::{Value, json};

use super::{Counterexample, Fault, Findings, Search, Subject};
use crate::{history::Check, table::table};

pub(super) struct Searched {
    pub search: Search,
    pub flaw: Option<Check>,
    pub exhaustive: Option<Findings>,
    pub random: Option<Findings>,
}

impl Searched {
    fn is_finished(&self) -> bool {
        self.exhaustive.as_ref().is_none_or(|it| it.finished)
    }

    fn counterexamples(&self) -> impl Iterator<Item = &Counterexample> {
        let findings = self.exhaustive.iter().chain(&self.random);
        findings.flat_map(|findings| &findings.counterexamples)
    }

    /// How the recipe's known flaw showed.
    fn catch(&self) -> Option<&Counterexample> {
        let shows = |it: &&Counterexample| {
            it.violation.breaks_promise && Some(it.violation.check) == self.flaw
        };
        self.counterexamples().find(shows)
    }
}

/// The result of a [`Survey`](super::Survey). Displays as text for a terminal.
pub struct Report {
    seed: u64,
    searched: Vec<Searched>,
    /// The best for each cell of the matrix, and each recipe's catches; minimised.
    counterexamples: Vec<Counterexample>,
    /// Which of those are catches of a known flaw.
    catches: usize,
}

/// A line of the matrix. Write-behind promises more to a process that is alone.
#[derive(Clone, Copy, PartialEq)]
struct Row(Subject, bool);

impl Row {
    fn of(search: &Search) -> Self {
        let is_buffered = search.subject.stack.only_buffers();
        Self(
            search.subject,
            is_buffered && search.scenario.processes() == 1,
        )
    }

    fn name(self) -> String {
        format!("{}{}", self.0, if self.1 { " (alone)" } else { "" })
    }
}

fn columns() -> impl Iterator<Item = &'static str> {
    Check::rungs(0)
        .into_iter()
        .chain([Check::OwnWrites])
        .chain(Check::RULES)
        .map(Check::name)
}

impl Report {
    pub(super) fn new(
        seed: u64,
        searched: Vec<Searched>,
        minimise: impl Fn(&[Counterexample]) -> Vec<Counterexample>,
    ) -> Self {
        let mut chosen = Vec::from_iter(searched.iter().filter_map(Searched::catch).cloned());
        let catches = chosen.len();
        let mut all = Vec::from_iter(searched.iter().flat_map(Searched::counterexamples));
        all.sort_by_key(|it| (it.faults.len(), it.scenario().operations()));
        for found in all {
            let is_same_cell = |old: &Counterexample| {
                Row::of(&old.search) == Row::of(&found.search)
                    && old.violation.is_like(&found.violation)
            };
            if !chosen.iter().any(is_same_cell) {
                chosen.push(found.clone());
            }
        }
        Self {
            seed,
            searched,
            counterexamples: minimise(&chosen),
            catches,
        }
    }

    /// Whether the searches [`finished`](Self::finished), and nothing [`fails`](Self::fails).
    pub fn passes(&self) -> bool {
        self.finished() && !self.fails()
    }

    /// Whether a shipped store broke its promise, or a known flaw of a recipe was not caught.
    pub fn fails(&self) -> bool {
        self.broken_promises().next().is_some() || self.escapes().next().is_some()
    }

    /// Whether every exhaustive search covered all the schedules within its bounds.
    pub fn finished(&self) -> bool {
        self.searched.iter().all(Searched::is_finished)
    }

    /// A minimised schedule for each check that a subject fails, promised or not.
    pub fn counterexamples(&self) -> &[Counterexample] {
        &self.counterexamples
    }

    fn broken_promises(&self) -> impl Iterator<Item = &Counterexample> {
        let all = self.counterexamples.iter();
        all.filter(|it| it.violation.breaks_promise && !it.search.subject.is_recipe())
    }

    fn escapes(&self) -> impl Iterator<Item = &Searched> {
        (self.searched.iter()).filter(|it| it.flaw.is_some() && it.catch().is_none())
    }

    fn rows(&self) -> Vec<(Row, Vec<&Searched>)> {
        let mut rows: Vec<(Row, Vec<&Searched>)> = Vec::new();
        for searched in &self.searched {
            let row = Row::of(&searched.search);
            match rows.iter_mut().find(|(other, _)| *other == row) {
                Some((_, all)) => all.push(searched),
                None => rows.push((row, vec![searched])),
            }
        }
        rows
    }

    /// `holds`, `fails`, `BROKEN` if it was promised, or `unfinished` if it may fail beyond a limit.
    fn cell(searched: &[&Searched], column: &str) -> &'static str {
        let found = searched.iter().flat_map(|it| it.counterexamples());
        let found = found.filter(|it| it.violation.check.name() == column);
        match found.map(|it| it.violation.breaks_promise).max() {
            None if searched.iter().all(|it| it.is_finished()) => "holds",
            None => "unfinished",
            Some(false) => "fails",
            Some(true) => "BROKEN",
        }
    }

    /// The whole report, with each search's bounds and each counterexample's story.
    pub fn to_json(&self) -> String {
        let row = |(row, searched): (Row, Vec<&Searched>)| {
            let cell = |it: &str| (it.into(), Self::cell(&searched, it).to_lowercase().into());
            let checks = Value::Object(columns().map(cell).collect());
            json!({ "subject": row.0.name(), "alone": row.1, "checks": checks })
        };
        let names = |faults: &[Fault]| Vec::from_iter(faults.iter().map(|it| it.name()));
        let findings = |it: &Findings| {
            json!({
                "states": it.states,
                "schedules": it.schedules,
                "histories": it.histories,
                "finished": it.finished,
                "injected": names(&Vec::from_iter(it.faults.iter().copied())),
            })
        };
        let search = |it: &Searched| {
            json!({
                "subject": it.search.subject.name(),
                "scenario": it.search.scenario.to_string(),
                "processes": it.search.scenario.processes(),
                "operations": it.search.scenario.operations(),
                "faults": it.search.faults,
                "pauses": it.search.pauses,
                "kinds": names(&it.search.kinds),
                "exhaustive": it.exhaustive.as_ref().map(findings),
                "random": it.random.as_ref().map(findings),
                "caught": it.flaw.map(|_| it.catch().is_some()),
            })
        };
        let counterexample = |it: &Counterexample| {
            json!({
                "subject": it.search.subject.name(),
                "check": it.violation.check.name(),
                "breaks_promise": it.violation.breaks_promise,
                "summary": it.violation.summary,
                "scenario": it.scenario().to_string(),
                "faults": names(&it.faults),
                "schedule": it.schedule.to_string(),
                "story": it.story(),
                "replay": it.command(),
            })
        };
        let report = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "seed": self.seed,
            "passes": self.passes(),
            "finished": self.finished(),
            "matrix": Value::from_iter(self.rows().into_iter().map(row)),
            "searches": Value::from_iter(self.searched.iter().map(search)),
            "counterexamples": Value::from_iter(self.counterexamples.iter().map(counterexample)),
        });
        format!("{report:#}")
    }
}

fn bounds(row: Row, searched: &[&Searched]) -> Vec<String> {
    let exhaustive = || {
        searched
            .iter()
            .filter_map(|it| Some((&it.search, it.exhaustive.as_ref()?)))
    };
    let most = |of: fn(&Search) -> usize| exhaustive().map(|it| of(it.0)).max().unwrap_or(0);
    let finished = exhaustive().filter(|it| it.1.finished).count();
    let random = searched.iter().flat_map(|it| &it.random);
    vec![
        row.name(),
        format!("{finished} of {}", exhaustive().count()),
        most(|it| it.scenario.processes()).to_string(),
        most(|it| it.scenario.operations()).to_string(),
        most(|it| it.faults).to_string(),
        exhaustive()
            .map(|it| it.1.states)
            .sum::<usize>()
            .to_string(),
        match exhaustive().fold(0.0, |sum, it| sum + it.1.schedules) {
            many @ 1e7.. => format!("{many:.1e}"),
            few => few.to_string(),
        },
        random.fold(0.0, |sum, it| sum + it.schedules).to_string(),
    ]
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for catch in &self.counterexamples[..self.catches] {
            writeln!(f, "CAUGHT: {catch}\n")?;
        }
        for broken in self.broken_promises() {
            writeln!(f, "BROKEN PROMISE: {broken}\n")?;
        }
        for Searched { search, .. } in self.escapes() {
            writeln!(f, "NOT CAUGHT: {} in {}\n", search.subject, search.scenario)?;
        }
        let rows = self.rows();
        let head = [
            "subject",
            "finished",
            "processes",
            "calls",
            "faults",
            "states",
            "schedules",
            "random",
        ];
        writeln!(
            f,
            "Exhaustive searches, their largest bounds, and random schedules beyond them:"
        )?;
        writeln!(
            f,
            "{}",
            table(head, rows.iter().map(|(row, all)| bounds(*row, all)))
        )?;
        let line = |(row, searched): &(Row, Vec<&Searched>)| {
            let cells = columns().map(|column| Self::cell(searched, column).to_owned());
            Vec::from_iter([row.name()].into_iter().chain(cells))
        };
        writeln!(
            f,
            "A check \"fails\" in some schedule; it is BROKEN if it was promised there:"
        )?;
        writeln!(
            f,
            "{}",
            table(
                ["subject"].into_iter().chain(columns()),
                rows.iter().map(line)
            )
        )?;
        f.write_str(match (self.fails(), self.finished()) {
            (false, true) => "PASS: no shipped store broke its promise, and no known flaw escaped.",
            (false, false) => {
                "UNFINISHED: nothing was found, but a search reached its limit of states."
            }
            (true, _) => "FAIL: see above.",
        })
    }
}
