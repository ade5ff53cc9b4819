//! What the subcommands share about the terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use indicatif::{ProgressBar, ProgressStyle};

pub fn print(line: impl Display) -> io::Result<()> {
    unless_pipe_closed(writeln!(io::stdout(), "{line}"))
}

/// A reader such as `head` has seen enough, which changes no verdict.
pub fn unless_pipe_closed(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

/// Shows only on a terminal.
pub fn progress_bar(unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed} {bar:30} {pos}/{len} {msg}");
    let bar = ProgressBar::no_length().with_message(unit);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
