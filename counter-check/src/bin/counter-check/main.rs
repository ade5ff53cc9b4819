//! The `counter-check` command.

mod explore;
mod history;
mod output;
mod servers;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;
use counter_check::faults;

/// Holds counter stores to their promises.
#[derive(Parser)]
#[command(name = "counter-check", version)]
enum Command {
    Explore(explore::Args),
    /// Runs client processes on real servers, injects faults, and judges the recorded histories.
    #[command(disable_help_flag = true)]
    Faults {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    History(history::Args),
    Servers(servers::Args),
}

fn main() -> ExitCode {
    let ended = match Command::parse() {
        Command::Explore(args) => explore::run(&args),
        Command::Faults { arguments } => {
            let name = OsString::from("counter-check faults");
            return faults::main(&faults::subjects(), [name].into_iter().chain(arguments));
        }
        Command::History(args) => history::run(&args),
        Command::Servers(args) => return servers::run(args),
    };
    ended.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}
