//! The suite's result, as a table, JSON, CSV or a page.

mod page;
mod plot;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{Failure, analysis::Verdicts, arguments::Arguments, builtin};
use crate::{history::Time, table::table};

#[derive(Serialize)]
pub struct Report {
    seed: u64,
    versions: BTreeMap<&'static str, String>,
    settings: BTreeMap<&'static str, String>,
    #[serde(rename = "runs")]
    pub cells: Vec<Verdicts>,
    /// Why runs could not be made.
    pub errors: Vec<String>,
}

/// Each column's name in CSV, and its shorter one on a terminal, if it is shown there.
const COLUMNS: [(&str, Option<&str>); 23] = [
    ("subject", Some("subject")),
    ("database", Some("database")),
    ("fault", Some("fault")),
    ("promise", Some("promise")),
    ("faults_fired", Some("fired")),
    ("linearizable", Some("lin")),
    ("bounds", Some("bounds")),
    ("stale", Some("stale")),
    ("crash_loss", Some("crash")),
    ("final", Some("final")),
    ("lost", Some("lost")),
    ("doubled", Some("doubled")),
    ("overspent", Some("over")),
    ("undelivered", Some("under")),
    ("calls", None),
    ("answered_percent", Some("answered%")),
    ("staleness_p50_ms", None),
    ("staleness_p99_ms", None),
    ("staleness_max_ms", Some("lag ms")),
    ("recovery_max_ms", Some("recovery ms")),
    ("latency_p50_ms", Some("p50 ms")),
    ("latency_p99_ms", Some("p99 ms")),
    ("cache_hits", None),
];

fn milliseconds(time: Time) -> String {
    match time as f64 / 1e6 {
        long @ 100.0.. => format!("{long:.0}"),
        short if time == 0 || short >= 1.0 => format!("{short:.1}"),
        tiny => format!("{tiny:.3}"),
    }
}

/// One text for each of the [`COLUMNS`].
fn row(run: &Verdicts) -> Vec<String> {
    let (figures, lag, latency) = (run.figures, run.staleness_ns, run.latency_ns);
    let mut row = vec![
        run.subject.clone(),
        run.database.name().into(),
        run.fault.name(),
    ];
    row.extend([run.result().into(), run.faults_fired.to_string()]);
    row.extend(run.rungs.iter().map(|rung| rung.verdict.into()));
    let units = [
        figures.lost,
        figures.doubled,
        figures.overspent,
        run.undelivered,
    ];
    row.extend(units.map(|units| units.to_string()));
    let answered = 100.0 * figures.answered as f64 / figures.calls.max(1) as f64;
    row.extend([figures.calls.to_string(), format!("{answered:.1}")]);
    let times = [
        lag.p50,
        lag.p99,
        lag.max,
        run.recovery_ns.max,
        latency.p50,
        latency.p99,
    ];
    row.extend(times.map(milliseconds));
    row.push(run.cache_hits.to_string());
    row
}

/// The part of a [`row`] that a terminal shows.
fn short_row(run: &Verdicts) -> impl Iterator<Item = String> {
    let shown = row(run).into_iter().zip(COLUMNS);
    shown.filter_map(|(text, (_, short))| short.map(|_| text))
}

impl Report {
    pub fn new(arguments: &Arguments, versions: BTreeMap<&'static str, String>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let build = if cfg!(debug_assertions) {
            "debug"
        } else {
            "release"
        };
        let settings = [
            ("duration", format!("{:?}", arguments.duration)),
            ("rate", arguments.rate.to_string()),
            ("deadline", format!("{:?}", builtin::DEADLINE)),
            ("ttl", format!("{:?}", builtin::TTL)),
            ("redis_timeout", format!("{:?}", builtin::REDIS_TIMEOUT)),
            ("flush_interval", format!("{:?}", builtin::FLUSH_INTERVAL)),
            ("largest_hold", builtin::LARGEST_HOLD.to_string()),
            ("cores", cores.to_string()),
            ("build", build.into()),
        ];
        Self {
            seed: arguments.seed,
            versions,
            settings: settings.into(),
            cells: Vec::new(),
            errors: Vec::new(),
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

    fn conclusion(&self) -> String {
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
        format!(
            "{} runs, {calls} calls, {faults} faults fired. {verdict}.",
            self.cells.len()
        )
    }

    fn text(&self) -> String {
        let head = COLUMNS.iter().filter_map(|(_, short)| *short);
        let mut text = table(head, self.cells.iter().map(|run| short_row(run).collect()));
        for run in self.cells.iter().filter(|run| !run.passes()) {
            for promise in &run.promises {
                let tell = |summary| format!("{} {}: {summary}\n", run.run, promise.check);
                text.extend(promise.summary.as_ref().map(tell));
            }
        }
        text + &self.conclusion()
    }
}

pub struct Outputs {
    csv: Option<File>,
    page: Option<File>,
    json: bool,
    is_default: bool,
}

impl Outputs {
    pub fn create(arguments: &Arguments) -> Result<Self, Failure> {
        let naming = |path: &Path, error| format!("cannot write {}: {error}", path.display());
        if let Some(folder) = &arguments.histories {
            fs::create_dir_all(folder).map_err(|error| naming(folder, error))?;
        }
        let create = |path: &PathBuf| File::create(path).map_err(|error| naming(path, error));
        Ok(Self {
            csv: arguments.csv.as_ref().map(create).transpose()?,
            page: arguments.report.as_ref().map(create).transpose()?,
            json: arguments.json,
            is_default: arguments.is_default(),
        })
    }

    pub fn write(self, report: &Report) -> Result<(), Failure> {
        if let Some(file) = self.csv {
            let mut csv = csv::Writer::from_writer(file);
            csv.write_record(COLUMNS.map(|(name, _)| name))?;
            (report.cells.iter()).try_for_each(|run| csv.write_record(row(run)))?;
            csv.flush()?;
        }
        if let Some(mut file) = self.page {
            file.write_all(page::page(report).into_string().as_bytes())?;
        }
        if self.json {
            let mut json = serde_json::to_value(report)?;
            json["passes"] = report.passes().into();
            writeln!(io::stdout(), "{json:#}")?;
        } else {
            writeln!(io::stdout(), "{}", report.text())?;
        }
        if self.is_default {
            eprintln!(
                "These needed no server. With PostgreSQL, MariaDB and Redis installed, --all runs the rest."
            );
        }
        Ok(())
    }
}
