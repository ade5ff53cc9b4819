//! Says what is wrong with the command line, or with the variables that stand in for its options.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, error::ErrorKind};

use crate::{arguments::Arguments, options::Stack, secrets};

const USAGE: u8 = 2;

/// Prints the help, or what is wrong, and then gives the exit status. A command that needs no store
/// gets none.
pub fn parse() -> Result<(Arguments, Option<Stack>), ExitCode> {
    try_parse().map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let message = secrets::hide_in_usage(&error.render().to_string());
        let _ = io::stderr().write_all(message.as_bytes());
        ExitCode::from(USAGE)
    })
}

fn try_parse() -> Result<(Arguments, Option<Stack>), clap::Error> {
    let arguments = Arguments::try_parse()?;
    let stack = (arguments.command.uses_store_options()).then(|| arguments.store.read());
    let refusal = |why: counter_store::Error| {
        clap::Error::raw(ErrorKind::ValueValidation, format!("{}\n", why.message()))
    };
    Ok((arguments, stack.transpose().map_err(refusal)?))
}
