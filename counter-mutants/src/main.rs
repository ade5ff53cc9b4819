//! Measures how many of cargo-mutants' bugs the tests catch. `scripts/mutants` runs it.
//!
//! cargo-mutants itself builds the project once for each mutant, and then runs every test. This builds
//! it once with a switch for each, and runs only the tests that reach that switch.

mod command;
mod record;
mod report;
mod sample;
mod tree;
mod trials;
mod weave;

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use record::{Entry, Record};
use trials::Tests;

/// Measures how many of cargo-mutants' bugs the tests catch
#[derive(Parser)]
struct Arguments {
    /// How many mutants to take, including those that will not build
    #[arg(long, default_value_t = 400)]
    sample: usize,
    /// Chooses the sample
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The seconds of tests after which a mutant counts as missed
    #[arg(long, default_value_t = 120)]
    patience: u64,
    /// How many tests run at a time
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Leave out the tests and test programs that have one of these words in their names
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    skip: Vec<String>,
    /// Keep the findings of the last run, which must have had the same sample, and try only what is new
    #[arg(long)]
    resume: bool,
    /// Stop when the mutants are built
    #[arg(long)]
    no_run: bool,
    /// Where the copy of the project and the findings are kept
    #[arg(long, default_value = "target/mutants")]
    folder: PathBuf,
    /// An argument for the `cargo test` that builds the tests
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true)]
    cargo: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    fs::create_dir_all(&arguments.folder)?;
    let folder = arguments.folder.canonicalize()?;
    let record = Record::open(&folder.join("findings.jsonl"), arguments.resume)?;
    let (mutants, all) = sample::take(arguments.sample, arguments.seed)?;
    let built = tree::build(&folder, &mutants, &arguments.cargo, &record)?;
    if arguments.no_run {
        return Ok(ExitCode::SUCCESS);
    }
    let tests = trials::list(&built.programs, &arguments.skip)?;
    record.keep_only(|test| tests.contains_key(test));
    let switched = Vec::from_iter(built.switched.iter().copied());
    // The tests have process groups of their own, which Ctrl-C does not reach.
    tokio::select! {
        measured = measure(&arguments, &tests, &switched, &record) => measured?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted; --resume goes on from here"),
    }
    Ok(report::print(&mutants, all, &built.switched, &record))
}

async fn measure(
    arguments: &Arguments,
    tests: &Tests<'_>,
    mutants: &[u32],
    record: &Record,
) -> Result<()> {
    let jobs = usize::from(arguments.jobs);
    let is_new = |(name, _): &(&String, _)| !record.findings().baselines.contains_key(*name);
    let new = Vec::from_iter(tests.iter().filter(is_new));
    eprintln!("running {} tests with no mutant", new.len());
    (stream::iter(new).map(Ok))
        .try_for_each_concurrent(jobs, |(name, test)| async move {
            let (run, test) = (test.baseline().await?, name.clone());
            record.add(Entry::Baseline { test, run })
        })
        .await?;
    // A short round first shows which tests are good at catching.
    for patience in [arguments.patience / 20, arguments.patience] {
        eprintln!("trying up to {patience} s of tests on each mutant");
        let hunt = |id: &u32| trials::hunt(*id, tests, Duration::from_secs(patience), record);
        let hunts = stream::iter(mutants).map(hunt).buffer_unordered(jobs);
        hunts.try_collect::<()>().await?;
    }
    Ok(())
}
