//! The fault suite: client processes on real servers, faults on a seeded schedule, and a verdict
//! on each recorded history. It touches only servers and processes that it started. For Unix.
//!
//! A program of your own runs it on another backend:
//!
//! ```no_run
//! use counter_check::faults::{self, Place, Subject};
//! use counter_core::{Counters, Result};
//!
//! async fn open(place: Place) -> Result<Counters> {
//!     // Open your store on `place.database_url()`, or in `place.shared_folder()`.
//! #   unreachable!("{place:?}")
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     faults::main(&[Subject::new("my-store", open)], std::env::args_os())
//! }
//! ```

mod analysis;
mod arguments;
mod backup;
mod builtin;
mod cache_faults;
mod cell;
mod child;
mod client;
mod clock;
mod deployment;
mod disk;
mod ending;
mod evidence;
mod exec;
mod failure;
mod false_clock;
mod fault;
mod judged;
mod load;
mod mariadb_failover;
mod message;
mod nemesis;
mod network_faults;
mod plain_redis;
mod pooler;
mod report;
mod resumption;
mod rig;
mod rollback;
mod schedule;
mod service;
mod shrink;
mod site;
mod sql_faults;
mod stalls;
mod store_faults;
mod subject;
mod times;
mod trial;
mod workload;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use clap::Parser;

use self::{
    analysis::Verdicts, arguments::Arguments, cell::Cell, disk::Disk, failure::Failure,
    fault::Fault, report::Report, rig::Rig,
};
pub use self::{
    builtin::subjects,
    subject::{Database, Place, Subject},
};

/// A schedule fixes no timing, so it is tried this often before it is taken to pass.
const TRIES: usize = 3;

/// Runs the suite as `counter-check faults` does, with these subjects and this command line.
///
/// Its clients are this program, started again with the same arguments, so call it from `main`
/// before doing anything else, and outside a Tokio runtime.
pub fn main(subjects: &[Subject], arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let ended = match env::var(message::VARIABLE) {
        Ok(orders) => client::main(subjects, &orders).map(|()| true),
        Err(_) => run(subjects, &Arguments::parse_from(arguments)),
    };
    match ended {
        Ok(passes) => ExitCode::from(u8::from(!passes)),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(subjects: &[Subject], arguments: &Arguments) -> Result<bool, Failure> {
    let mut cells = arguments.cells(subjects)?;
    // Before the run, so that a wrong path does not waste it.
    let outputs = report::Outputs::create(arguments)?;
    let skipped = skip_what_cannot_run(&mut cells)?;
    let mut rig = Rig::start(&cells)?;
    let mut report = Report::new(&cells[0], rig.versions()?, skipped);
    for (number, cell) in (1..).zip(&cells) {
        let result = match &arguments.shrink {
            Some(path) => shrink_into(path, cell, &mut rig),
            None => run_cell(cell, &mut rig, arguments),
        };
        let headline = result
            .as_ref()
            .map_or_else(|error| format!("error: {error}"), |it| it.headline());
        eprintln!("[{number}/{}] {cell}: {headline}", cells.len());
        match result {
            Ok(result) => report.cells.push(result),
            Err(error) => report.errors.push(format!("{cell}: {error}")),
        }
    }
    outputs.write(&report)?;
    match report.errors.is_empty() {
        true => Ok(report.passes()),
        false => Err(report.errors.join("\n").into()),
    }
}

/// Takes those runs out and tells why, unless no other would be left.
fn skip_what_cannot_run(cells: &mut Vec<Cell>) -> Result<Vec<String>, Failure> {
    let mut skipped = Vec::new();
    for fault in Fault::OF_THE_MACHINE {
        let probe = || match fault {
            Fault::JumpClock | Fault::JumpDatabaseClock => false_clock::library().map(drop),
            _ => Disk::mount().map(drop),
        };
        if let Some(Err(why)) = cells.iter().any(|it| it.fault == fault).then(probe) {
            let runs = cells.extract_if(.., |it| it.fault == fault);
            skipped.extend(runs.map(|cell| format!("{cell}: {why}")));
        }
    }
    match cells.is_empty() {
        true => Err(format!("every run is skipped: {}", skipped.join("; ")).into()),
        false => Ok(skipped),
    }
}

fn run_cell(cell: &Cell, rig: &mut Rig, arguments: &Arguments) -> Result<Verdicts, Failure> {
    let mut tries = 1..TRIES;
    let (verdicts, steps) = loop {
        let (verdicts, steps) = trial::run(cell, rig, arguments.histories.as_deref())?;
        // A run that breaks a promise always stands.
        if !verdicts.should_catch || !verdicts.broken().is_empty() || tries.next().is_none() {
            break (verdicts, steps);
        }
        eprintln!("{cell}: not caught, so it runs again");
    };
    if let Some(folder) = &arguments.schedules {
        (cell.schedule(steps)).write(&folder.join(format!("{cell}.schedule.json")))?;
    }
    Ok(verdicts)
}

/// Writes each shorter schedule that still breaks a promise, and gives the verdicts of the last.
fn shrink_into(path: &Path, cell: &Cell, rig: &mut Rig) -> Result<Verdicts, Failure> {
    let mut last: Option<Verdicts> = None;
    let mut fails = |steps: &[_]| {
        let cell = Cell {
            steps: Some(steps.into()),
            ..cell.clone()
        };
        for _ in 0..TRIES {
            let (verdicts, steps) = trial::run(&cell, rig, None)?;
            eprintln!("{} steps: {}", steps.len(), verdicts.headline());
            let is_same = |check| last.as_ref().is_none_or(|it| it.broken().contains(&check));
            if verdicts.broken().into_iter().any(is_same) {
                last = Some(verdicts);
                return cell.schedule(steps).write(path).map(|()| true);
            }
        }
        Ok(false)
    };
    let steps = cell.steps.clone().unwrap_or_default();
    if fails(&steps)? {
        shrink::shrunk(steps, fails)?;
    }
    last.ok_or_else(|| {
        format!("the schedule broke no promise in {TRIES} runs, so it cannot be shrunk").into()
    })
}
