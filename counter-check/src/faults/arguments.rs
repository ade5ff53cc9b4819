//! The command line, and the cells that it selects.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{
    cell::Cell,
    exec::{self, program::Program},
    failure::Failure,
    fault::Fault,
    schedule::Schedule,
    subject::{Database, Subject},
    workload::Workload,
};
use crate::names;

const RATES: RangeInclusive<i64> = 100..=32_000;
const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(600);
/// A history of this many calls takes about 10 GB to check.
const MOST_CALLS: f64 = 20e6;

/// Runs client processes on real servers, injects faults, and judges the recorded histories.
///
/// With no arguments it runs the subjects that need no server. It starts every server that it uses,
/// on loopback. Exits with 0 if every shipped store kept its promise, every fault fired and
/// every recipe was caught, 1 if not, and 2 if it could not run.
#[derive(clap::Parser)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Every subject, database and fault. Needs PostgreSQL, MariaDB and Redis installed.
    #[arg(long)]
    pub all: bool,
    /// Only these subjects, such as sql,cache,written-alone,recipe-b.
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    subject: Vec<String>,
    /// Only these of sqlite, postgres, postgres-pooled, mariadb, redis, redis-sentinel and redis-cluster [default: sqlite].
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = database)]
    database: Vec<Database>,
    /// Only these workloads [default: all that a subject can do, side by side].
    #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "NAMES")]
    workload: Vec<Workload>,
    /// Only these faults, each in a run of its own. The fault `mixed` has several kinds in one.
    #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "NAMES")]
    fault: Vec<Fault>,
    /// Seeds the workloads and the schedule of faults.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How long faults go on in each run.
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = duration)]
    pub duration: Duration,
    /// The most hit-count calls a second from each process.
    #[arg(long, default_value_t = 4000, value_parser = clap::value_parser!(u32).range(RATES))]
    pub rate: u32,
    /// Print the report as JSON instead of a table.
    #[arg(long)]
    pub json: bool,
    /// Also write the figures as CSV.
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Also write one self-contained HTML page.
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Keep each run's history in this folder, for `counter-check history`.
    #[arg(long, value_name = "DIR")]
    pub histories: Option<PathBuf>,
    /// Keep each run's schedule of faults in this folder, for --replay.
    #[arg(long, value_name = "DIR")]
    pub schedules: Option<PathBuf>,
    /// Make the run of a kept schedule again.
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["all", "subject", "database", "workload", "fault", "seed", "rate"])]
    replay: Option<PathBuf>,
    /// Leave out each step of the replay that its broken promise does not need, and write the rest here.
    #[arg(long, value_name = "FILE", requires = "replay", conflicts_with_all = ["histories", "schedules"])]
    pub shrink: Option<PathBuf>,
    #[command(flatten)]
    pub program: Option<Program>,
}

fn database(name: &str) -> counter_core::Result<Database> {
    names::find("database", name, Database::all(), |it| it.name())
}

fn duration(text: &str) -> Result<Duration, Failure> {
    let duration = counter_core::protocol::duration::parse(text)?;
    let is_sane = DURATIONS.contains(&duration);
    Ok(is_sane
        .then_some(duration)
        .ok_or("it must be from 500ms to 10m")?)
}

fn is_too_long(duration: Duration, rate: u32) -> bool {
    duration.as_secs_f64() * f64::from(rate) * 3.0 > MOST_CALLS
}

impl Arguments {
    /// Whether nothing was chosen, so that only what needs no server runs.
    pub fn is_default(&self) -> bool {
        !self.all
            && self.replay.is_none()
            && self.program.is_none()
            && self.subject.is_empty()
            && self.database.is_empty()
            && self.fault.is_empty()
    }

    pub fn cells(&self, subjects: &[Subject]) -> Result<Vec<Cell>, Failure> {
        if let Some(path) = &self.replay {
            let cell = self.replayed(Schedule::read(path)?, subjects);
            return Ok(vec![
                cell.map_err(|why| format!("{}: {why}", path.display()))?,
            ]);
        }
        if is_too_long(self.duration, self.rate) {
            return Err("a run would pass 20 million calls; lower --rate or --duration".into());
        }
        let program = self.program.as_ref();
        let program = program.map(|it| exec::subject(it, &self.workload));
        if let Some(subject) = &program
            && !self
                .workload
                .iter()
                .all(|it| subject.workloads.contains(it))
        {
            return Err("--exec runs only the workloads hits and capped".into());
        }
        let subjects = program.as_ref().map_or(subjects, std::slice::from_ref);
        let named = |name: &String| names::find("subject", name, subjects, |it| it.name.clone());
        let chosen: Vec<&Subject> = match self.subject.is_empty() {
            true => subjects.iter().collect(),
            false => self.subject.iter().map(named).collect::<Result<_, _>>()?,
        };
        let mut cells = Vec::new();
        for subject in chosen {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-';
            if !subject.name.starts_with(char::is_alphabetic) || !subject.name.chars().all(is_plain)
            {
                let name = &subject.name;
                return Err(format!("the name {name:?} must be letters, digits and -").into());
            }
            let mut workloads = subject.workloads.clone();
            workloads.retain(|it| self.workload.is_empty() || self.workload.contains(it));
            if workloads.is_empty() || (self.is_default() && subject.has_redis) {
                continue;
            }
            for database in self.databases(subject) {
                for fault in self.faults(subject, database) {
                    let mut workloads = workloads.clone();
                    workloads.retain(|it| fault.suits(*it) && database.suits(*it));
                    cells.extend((!workloads.is_empty()).then(|| Cell {
                        subject: subject.clone(),
                        database,
                        workloads,
                        fault,
                        seed: self.seed,
                        rate: self.rate,
                        duration: self.duration,
                        steps: None,
                    }));
                }
            }
        }
        self.check_all_are_used(&cells)?;
        Ok(cells)
    }

    /// A file never names a command to run, so a program's schedule needs `--exec` again.
    fn replayed(&self, schedule: Schedule, subjects: &[Subject]) -> Result<Cell, Failure> {
        let Schedule {
            database,
            workloads,
            fault,
            seed,
            rate,
            steps,
            ..
        } = schedule;
        let program = (self.program.as_ref()).map(|it| exec::subject(it, &workloads));
        if program.is_some() != (schedule.subject == exec::NAME) {
            return Err(
                "a schedule goes with --exec only if its run had --exec, and then needs it".into(),
            );
        }
        let subjects = program.as_ref().map_or(subjects, std::slice::from_ref);
        let subject = names::find("subject", &schedule.subject, subjects, |it| it.name.clone())?;
        let can_run = |it: &Workload| {
            subject.workloads.contains(it) && fault.suits(*it) && database.suits(*it)
        };
        if !subject.databases.contains(&database)
            || !subject.can_meet(fault, database)
            || workloads.is_empty()
            || !workloads.iter().all(can_run)
        {
            return Err("its subject, database, workloads and fault do not go together".into());
        }
        let times = steps
            .iter()
            .map(|it| u64::from(it.after_ms) + u64::from(it.hold_ms));
        let length = self.duration.max(Duration::from_millis(times.sum()));
        if !RATES.contains(&rate.into()) || is_too_long(length, rate) {
            return Err(
                "its rate must be from 100 to 32000, and make at most 20 million calls".into(),
            );
        }
        let cell = Cell {
            subject: subject.clone(),
            database,
            workloads,
            fault,
            seed,
            rate,
            duration: self.duration,
            steps: None,
        };
        let (kinds, clients) = (cell.kinds(), 1..=subject.processes);
        match steps
            .iter()
            .position(|it| !kinds.contains(&it.fault) || !clients.contains(&it.client))
        {
            Some(at) => {
                Err(format!("step {} has a fault or a client that the run lacks", at + 1).into())
            }
            None => Ok(Cell {
                steps: Some(steps),
                ..cell
            }),
        }
    }

    fn databases(&self, subject: &Subject) -> Vec<Database> {
        let mut databases = subject.databases.clone();
        if !self.database.is_empty() {
            databases.retain(|it| self.database.contains(it));
        } else if !self.all && (self.subject.is_empty() || databases.contains(&Database::Sqlite)) {
            databases.retain(|it| *it == Database::Sqlite);
        }
        databases
    }

    fn faults(&self, subject: &Subject, database: Database) -> Vec<Fault> {
        let faults = if self.fault.is_empty() {
            &subject.usual_faults
        } else {
            &self.fault
        };
        let is_skipped = |it| it == Fault::Calm && self.is_default() && !subject.is_recipe;
        let faults = faults.iter().copied().filter(move |&it| !is_skipped(it));
        faults
            .filter(move |fault| subject.can_meet(*fault, database))
            .collect()
    }

    /// Something that was asked for must not pass by never running.
    fn check_all_are_used(&self, cells: &[Cell]) -> Result<(), Failure> {
        let is_used = |is_in: &dyn Fn(&Cell) -> bool| cells.iter().any(is_in);
        let fault = (self.fault.iter()).find(|it| !is_used(&|cell| cell.fault == **it));
        let subject = (self.subject.iter())
            .find(|it| !is_used(&|cell| cell.subject.name.eq_ignore_ascii_case(it.trim())));
        let unused = fault.map(|it| it.name()).or(subject.cloned());
        match unused.or_else(|| cells.is_empty().then(|| "every subject".into())) {
            None => Ok(()),
            Some(name) => Err(format!(
                "{name} does not go with the rest of what is chosen: faults of a server need \
                 a --database other than sqlite, those named redis-* need a cache, a failover needs \
                 redis-sentinel or redis-cluster, reshard needs redis-cluster, cancel-statements needs \
                 a SQL server, kill-pooler and postgres-failover need postgres-pooled, mariadb-failover \
                 needs mariadb, a fault of the disk needs files on it, and the draw and the likes need sql \
                 or the cache without a pooler"
            )
            .into()),
        }
    }
}
