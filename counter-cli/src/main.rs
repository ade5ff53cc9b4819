//! The `counter` command.

mod arguments;
mod count;
mod listing;
mod one;
mod operate;
mod output;
mod store;
mod transfer;
mod writers;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use arguments::{Arguments, Command, StoreCommand};
use output::{Output, Report};
use store::Store;

const REFUSED: u8 = 3;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let warnings = warnings.without_time().with_target(false);
    warnings.with_writer(io::stderr).init();
    match run(arguments).await {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(refusal)) => {
            eprintln!("counter: refused: {refusal}");
            ExitCode::from(REFUSED)
        }
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("counter: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// Returns the reason if the store refused.
async fn run(arguments: Arguments) -> Result<Option<String>> {
    let mut output = Output::new(arguments.json);
    let mut report = Report::default();
    match arguments.command {
        Command::Schema => write!(
            output.raw(),
            "{}",
            arguments.store.config(None).sql().schema()?
        )?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "counter", &mut script);
            output.raw().write_all(&script)?;
        }
        Command::OnStore(command) => {
            let store = arguments.store.open(command.name_added_to()).await?;
            let result = run_on(&store, command, &mut output).await;
            let closed = store.counters.close().await;
            if let (Err(error), Err(_)) = (&result, &closed) {
                eprintln!("counter: {}", describe(error));
            }
            closed
                .inspect_err(hand_back)
                .context("cannot close the store")?;
            report = result?;
        }
    }
    let printed = (report.print(&mut output)).and_then(|()| output.raw().flush());
    if report.refusal.is_none() {
        printed?;
    }
    Ok(report.refusal)
}

async fn run_on(store: &Store, command: StoreCommand, output: &mut Output) -> Result<Report> {
    let counters = &store.counters;
    match command {
        StoreCommand::One(command) => one::run(counters, command).await,
        StoreCommand::List(many) => listing::list(counters, &many.selection()?, output).await,
        StoreCommand::Top {
            counters: many,
            count,
        } => listing::top(counters, &many.selection()?, count, output).await,
        StoreCommand::Count(count) => count::run(store, count).await,
        StoreCommand::Export { name, period } => {
            transfer::export(store, name.as_deref(), period.as_deref(), output).await
        }
        StoreCommand::Import { file } => transfer::import(counters, &file).await,
        StoreCommand::Reconcile { counters, query } => {
            operate::reconcile(store, &counters.selection()?, query, output).await
        }
        StoreCommand::Purge(purge) => operate::purge(store, purge).await,
        StoreCommand::Maintain => operate::maintain(counters).await,
        StoreCommand::Status => operate::status(store).await,
        StoreCommand::Writers { action } => writers::run(counters, action, output).await,
    }
}

/// Lists the counts that a failed close leaves in nobody's hands.
fn hand_back(error: &counter_store::Error) {
    for (state, deltas) in [
        ("not stored", error.unsent()),
        ("in doubt", error.in_doubt()),
    ] {
        for (key, delta) in deltas {
            eprintln!("counter: {state}: {key} {delta:+}");
        }
    }
}

/// The causes down to the store's error, whose message already holds its driver's.
fn describe(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        causes.push(cause.to_string());
        if cause.is::<counter_store::Error>() {
            break;
        }
    }
    causes.join(": ")
}

/// The reader has all that it wants, as in `counter list views | head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
