//! What all the runs of a suite come to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::columns::{COLUMNS, short_row};
use crate::{
    faults::{analysis::Verdicts, builtin::LARGEST_HOLD, cell::Cell, times},
    table::table,
};

#[derive(Serialize)]
pub struct Report {
    pub seed: u64,
    pub versions: BTreeMap<&'static str, String>,
    pub settings: BTreeMap<&'static str, String>,
    #[serde(rename = "runs")]
    pub cells: Vec<Verdicts>,
    /// Why runs could not be made.
    pub errors: Vec<String>,
    /// The runs that this machine cannot make, each with the reason.
    pub skipped: Vec<String>,
}

impl Report {
    /// All the runs of a suite have the settings of its first.
    pub fn new(
        first: &Cell,
        versions: BTreeMap<&'static str, String>,
        skipped: Vec<String>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let build = if cfg!(debug_assertions) {
            "debug"
        } else {
            "release"
        };
        let settings = [
            ("duration", format!("{:?}", first.duration)),
            ("rate", first.rate.to_string()),
            ("deadline", format!("{:?}", times::DEADLINE)),
            ("ttl", format!("{:?}", times::TTL)),
            ("redis_timeout", format!("{:?}", times::REDIS_TIMEOUT)),
            ("flush_interval", format!("{:?}", times::FLUSH_INTERVAL)),
            (
                "shared_escrow_interval",
                format!("{:?}", times::SHARED_ESCROW_INTERVAL),
            ),
            ("largest_hold", LARGEST_HOLD.to_string()),
            ("cores", cores.to_string()),
            ("build", build.into()),
        ];
        let mut settings = BTreeMap::from(settings);
        if first.subject.program.is_some() {
            // The others are those of the shipped stores.
            settings.retain(|name, _| ["duration", "rate", "cores", "build"].contains(name));
        }
        Self {
            seed: first.seed,
            versions,
            settings,
            cells: Vec::new(),
            errors: Vec::new(),
            skipped,
        }
    }

    pub fn passes(&self) -> bool {
        self.errors.is_empty()
            && self.cells.iter().all(Verdicts::passes)
            && self.uncaught().is_empty()
    }

    /// One run may miss a race by chance, so a recipe need only be caught in one of its runs.
    fn uncaught(&self) -> Vec<&str> {
        let subjects = |is_wanted: fn(&Verdicts) -> bool| -> BTreeSet<&str> {
            let runs = self.cells.iter().filter(|it| is_wanted(it));
            runs.map(|it| it.subject.as_str()).collect()
        };
        let caught = subjects(|it| !it.broken().is_empty());
        Vec::from_iter(&subjects(|it| it.should_catch) - &caught)
    }

    pub fn conclusion(&self) -> String {
        let sum = |of: fn(&Verdicts) -> usize| self.cells.iter().map(of).sum::<usize>();
        let (calls, faults) = (sum(|it| it.figures.calls), sum(|it| it.faults_fired));
        let verdict = match sum(|it| usize::from(!it.passes())) {
            0 if !self.errors.is_empty() => {
                format!("FAIL: {} more could not run", self.errors.len())
            }
            0 if !self.passes() => format!("FAIL: no run caught {}", self.uncaught().join(", ")),
            0 => "PASS: every store kept its promise".into(),
            failed => format!("FAIL: {failed} broke a promise or had no fault fire"),
        };
        let skipped = match self.skipped.len() {
            0 => String::new(),
            count => format!(" {count} more were skipped."),
        };
        format!(
            "{} runs, {calls} calls, {faults} faults fired.{skipped} {verdict}.",
            self.cells.len()
        )
    }

    pub fn text(&self) -> String {
        let head = COLUMNS.iter().filter_map(|(_, short)| *short);
        let mut text = table(head, self.cells.iter().map(|run| short_row(run).collect()));
        for run in self.cells.iter().filter(|run| !run.passes()) {
            for promise in &run.promises {
                let tell = |summary| format!("{} {}: {summary}\n", run.run, promise.check);
                text.extend(promise.summary.as_ref().map(tell));
            }
        }
        if !self.cells.iter().all(Verdicts::passes) {
            text += "The same --seed gives the same schedule. Add --schedules DIR to keep it for --replay.\n";
        }
        text.extend(self.skipped.iter().map(|it| format!("skipped: {it}\n")));
        text + &self.conclusion()
    }
}
