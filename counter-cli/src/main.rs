//! The `counter` command.

mod arguments;
mod bars;
mod batch;
mod bottom;
mod count;
mod doctor;
mod failure;
mod ids;
mod journal;
mod listing;
mod one;
mod operate;
mod options;
mod output;
mod over_time;
mod period;
mod popularity;
mod reconcile;
#[cfg(feature = "redis")]
mod redis;
mod reservations;
mod retry;
mod secrets;
mod stderr;
mod store;
mod text;
mod throttle;
mod transfer;
mod usage;
mod writers;

use std::{io::Write, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;
use serde_json::json;

use arguments::{Arguments, Command, StoreCommand};
use failure::Partial;
use options::Stack;
use output::{Output, Report};
use store::{Purpose, Store};

const REFUSED: u8 = 3;

#[tokio::main]
async fn main() -> ExitCode {
    let (arguments, stack) = match usage::parse() {
        Ok(parsed) => parsed,
        Err(status) => return status,
    };
    stderr::start_logging();
    let (mut output, mut errors) = (Output::new(arguments.json), Vec::new());
    let ran = run(arguments.command, stack.as_ref(), &mut output, &mut errors).await;
    // A failed close comes last, as it outweighs whatever the command itself has to say.
    let report = ran.map_err(|error| errors.insert(0, error)).ok();
    if let Some(refusal) = report.as_ref().and_then(|report| report.refusal.as_ref()) {
        stderr::say(format_args!("refused: {refusal}"));
    }
    let mut status = ExitCode::SUCCESS;
    if let Some(report) = report.filter(|_| errors.is_empty()) {
        stderr::end_progress();
        let printed = (report.print(&mut output)).and_then(|()| output.raw().flush());
        match report.refusal {
            Some(_) => status = ExitCode::from(REFUSED),
            None => errors.extend(
                printed
                    .context("the work is done, but its result cannot be printed")
                    .err(),
            ),
        }
    }
    errors.retain(|error| !failure::is_broken_pipe(error));
    if !errors.is_empty() {
        status = ExitCode::FAILURE;
        // The exit status and stderr tell of the failure even if stdout cannot.
        let _ = output.only_json(failure::report(&errors));
    }
    stderr::drain();
    status
}

/// A close that fails, after a command that may have failed too, is added to `closing`.
async fn run(
    command: Command,
    stack: Option<&Stack>,
    output: &mut Output,
    closing: &mut Vec<anyhow::Error>,
) -> Result<Report> {
    #[cfg(feature = "redis")]
    if let Some(stack) = stack.filter(|it| it.database.is_redis()) {
        redis::check(&command, stack).await?;
    }
    let stack = || stack.context("this command takes no store");
    match command {
        Command::Schema => {
            let schema = stack()?.database.sql().schema()?;
            output.raw().write_all(schema.as_bytes())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "counter", &mut script);
            output.raw().write_all(&script)?;
        }
        Command::Doctor => return doctor::examine(&stack()?.database, output).await,
        Command::Migrate { dry_run } => {
            return doctor::migrate(&stack()?.database, dry_run, output).await;
        }
        Command::Restore { file } => {
            return transfer::restore(&stack()?.database, &file).await;
        }
        Command::Journal { folder } => return journal::show(&folder, output),
        Command::OnStore(mut command) => {
            if let StoreCommand::Apply { file, batch } = &mut command {
                *batch = batch::read(file.as_deref())?;
            }
            let purpose = command.purpose();
            let drains = journal::needs_draining(&command, stack()?)?;
            let store = stack()?.open(&purpose).await?;
            let result = run_on(&store, command, stack()?, drains, output).await;
            if let Err(error) = store.counters.close().await {
                // The command's adds may be stored in part, or wait in a journal.
                let (message, changed) = (
                    format!("cannot close the store: {error}"),
                    purpose != Purpose::Read,
                );
                let failure = Partial::new(message, error.kind(), changed, json!({}));
                closing.push(failure.handing_back(&error).into());
            }
            return result;
        }
    }
    Ok(Report::default())
}

async fn run_on(
    store: &Store,
    command: StoreCommand,
    options: &Stack,
    drains: bool,
    output: &mut Output,
) -> Result<Report> {
    if drains {
        journal::drain_first(store, options, &command).await?;
    }
    if command.replaces_values() && !options.no_wait {
        store.wait_for_live_writers().await?;
    }
    let counters = &store.counters;
    match command {
        StoreCommand::One(command) => one::run(counters, command, output).await,
        StoreCommand::List {
            counters: many,
            units,
            range,
        } => listing::list(counters, &many, &range, &units, output).await,
        StoreCommand::Time(command) => over_time::run(counters, command, output).await,
        StoreCommand::Top(top) => listing::top(counters, &top, output).await,
        StoreCommand::Id(command) => ids::run(counters, command, output).await,
        StoreCommand::Reservation(command) => reservations::run(counters, command, output).await,
        StoreCommand::Throttle(options) => throttle::run(counters, options).await,
        StoreCommand::Apply { batch, .. } => batch::apply(counters, batch).await,
        StoreCommand::View(addition) => popularity::view(store.sql()?, &addition).await,
        StoreCommand::Index { name, addition } => {
            popularity::index(store.sql()?, &name, &addition).await
        }
        StoreCommand::Members(one) => listing::members(counters, &one.key()?, output).await,
        StoreCommand::Count(count) => count::run(store, count).await,
        StoreCommand::Export(export) => transfer::export(store, &export, output).await,
        StoreCommand::Import(import) => transfer::import(store, &import, output).await,
        StoreCommand::Reconcile(options) => reconcile::run(store, options, output).await,
        StoreCommand::Dump { anyway } => transfer::dump(store, anyway, output).await,
        StoreCommand::Flush => Ok(counters.barrier().await.map(|()| Report::default())?),
        StoreCommand::Drain { anyway } => journal::drain(store, options, anyway).await,
        StoreCommand::Token { token } => one::look_up(counters, &token).await,
        StoreCommand::Purge(purge) => operate::purge(store, purge).await,
        StoreCommand::Maintain => operate::maintain(counters).await,
        StoreCommand::Status => store.bottom.status().await,
        StoreCommand::Writers { action } => writers::run(counters, action, output).await,
    }
}
