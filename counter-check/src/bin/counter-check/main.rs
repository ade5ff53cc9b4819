//! The `counter-check` command.

mod history;
mod servers;

use std::process::ExitCode;

use clap::Parser;

/// Holds counter stores to their promises.
#[derive(Parser)]
#[command(name = "counter-check", version)]
enum Command {
    History(history::Args),
    Servers(servers::Args),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::History(args) => history::run(args),
        Command::Servers(args) => servers::run(args),
    }
}
