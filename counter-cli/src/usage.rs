//! Parses the command line, and refuses an environment that is empty or contradicts it.

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use clap::{ArgMatches, CommandFactory, FromArgMatches, error::ErrorKind, parser::ValueSource};

use crate::{arguments::Arguments, secrets};

const USAGE: u8 = 2;
/// The library reads this one, and the command runs in the environment of its programs.
const ESCROW: &str = "COUNTER_ESCROW";

/// Prints the help, or what is wrong, and then gives the exit status.
pub fn parse() -> Result<Arguments, ExitCode> {
    try_parse().map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let message = secrets::hide_in_usage(&error.render().to_string());
        let _ = io::stderr().write_all(message.as_bytes());
        ExitCode::from(USAGE)
    })
}

fn try_parse() -> Result<Arguments, clap::Error> {
    // The parser's own complaint about an empty variable would name an option that nobody typed.
    let mut empty = Vec::new();
    let command = Arguments::command().mut_args(|option| match option.get_env() {
        Some(name) if env::var_os(name).is_some_and(|value| value.is_empty()) => {
            empty.push((option.get_id().clone(), name.display().to_string()));
            option.env(None)
        }
        _ => option,
    });
    let matches = command.try_get_matches()?;
    let mut arguments = Arguments::from_arg_matches(&matches)?;
    if arguments.command.uses_store_options() {
        let source = |option: &str| matches.value_source(option);
        empty.retain(|(option, _)| source(option.as_str()) != Some(ValueSource::CommandLine));
        if let Some((_, name)) = empty.first() {
            return Err(refusal(format!(
                "{name} is empty; give it a value, or unset it"
            )));
        }
        check_write_behind(&matches)?;
        arguments.store.journal_is_typed = source("journal") == Some(ValueSource::CommandLine);
    }
    Ok(arguments)
}

fn check_write_behind(matches: &ArgMatches) -> Result<(), clap::Error> {
    let escrow = env::var_os(ESCROW);
    if escrow.as_ref().is_some_and(|value| value.is_empty()) {
        return Err(refusal(format!(
            "{ESCROW} is empty; give it a value, or unset it"
        )));
    }
    let is_off = matches.value_source("write_behind") == Some(ValueSource::EnvVariable)
        && !matches.get_flag("write_behind");
    let command = Arguments::command();
    let needing = ["journal", "journal_mode", "escrow"];
    let mut needing =
        (command.get_arguments()).filter(|it| needing.contains(&it.get_id().as_str()));
    let given = needing.find_map(|it| match matches.value_source(it.get_id().as_str())? {
        ValueSource::CommandLine => Some(format!("--{}", it.get_long()?)),
        ValueSource::EnvVariable => Some(it.get_env()?.display().to_string()),
        _ => None,
    });
    match given
        .or(escrow.map(|_| ESCROW.to_owned()))
        .filter(|_| is_off)
    {
        Some(name) => Err(refusal(format!(
            "COUNTER_WRITE_BEHIND turns write-behind off, and {name} needs it; remove one of them"
        ))),
        None => Ok(()),
    }
}

fn refusal(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, message + "\n")
}
