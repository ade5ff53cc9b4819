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
mod application;
mod arguments;
mod backup;
mod builtin;
mod cache_faults;
mod cell;
mod child;
mod client;
mod deployment;
mod draw;
mod ending;
mod fault;
mod gateway;
mod likes;
mod nemesis;
mod once;
mod plain_redis;
mod report;
mod rig;
mod rollback;
mod store_faults;
mod subject;
mod workload;

use std::{env, error::Error, ffi::OsString, process::ExitCode, time::Duration};

use clap::Parser;
use rustix::time::{ClockId, clock_gettime};

use self::{arguments::Arguments, report::Report, rig::Rig};
pub use self::{
    builtin::subjects,
    subject::{Database, Place, Subject},
};
use crate::history::Time;

type Failure = Box<dyn Error + Send + Sync>;

/// Runs the suite as `counter-check faults` does, with these subjects and this command line.
///
/// Its clients are this program, started again with the same arguments, so call it from `main`
/// before doing anything else, and outside a Tokio runtime.
pub fn main(subjects: &[Subject], arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let ended = match env::var(client::VARIABLE) {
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
    let cells = arguments.cells(subjects)?;
    // Before the run, so that a wrong path does not waste it.
    let outputs = report::Outputs::create(arguments)?;
    let mut rig = Rig::start(&cells)?;
    let mut report = Report::new(arguments, rig.versions()?);
    for (number, cell) in (1..).zip(&cells) {
        let result = cell.run(arguments, &mut rig);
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

/// The clock that the processes of one run share.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct SharedClock(Time);

impl SharedClock {
    fn start() -> Self {
        Self(Self(0).now())
    }

    fn now(self) -> Time {
        let time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        crate::promise::nanoseconds(time).saturating_sub(self.0)
    }
}
