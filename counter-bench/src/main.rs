//! The `counter-bench` command.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use counter_bench::{bench::Bench, cases, comparison::Row};

/// Measures counter-store. It starts its own servers, unless COUNTER_TEST_POSTGRES_URL,
/// COUNTER_TEST_MYSQL_URL or COUNTER_TEST_REDIS_URL names one.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure each case and its baseline in turn; a ratio above 1 means that we are faster
    Compare(Compare),
}

#[derive(Args)]
struct Compare {
    /// Print an array of objects instead of a table
    #[arg(long)]
    json: bool,
    /// Only the cases whose names start with this; may be repeated
    #[arg(long, value_name = "PREFIX")]
    only: Vec<String>,
    /// Rounds of each case, after a warm-up
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// How long each side runs in a round
    #[arg(long, default_value = "500", value_name = "MILLISECONDS")]
    round_time: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so its figures mean nothing; use --release");
    }
    match Arguments::parse().command {
        Command::Compare(options) => compare(options).await,
    }
}

async fn compare(options: Compare) -> Result<()> {
    let mut cases = cases::all();
    for prefix in &options.only {
        let known = cases.iter().any(|case| case.name.starts_with(prefix));
        let names = || Vec::from_iter(cases.iter().map(|case| &*case.name)).join(", ");
        ensure!(
            known,
            "no case starts with {prefix:?}; there are {}",
            names()
        );
    }
    let wanted = |name: &str| options.only.iter().any(|prefix| name.starts_with(prefix));
    cases.retain(|case| options.only.is_empty() || wanted(&case.name));

    let round_time = Duration::from_millis(options.round_time);
    let bench = Bench::new(options.rounds.get(), round_time)?;
    let mut rows = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, cases.len(), case.name);
        let row = case.measure(&bench).await;
        rows.push(row.with_context(|| format!("the case {} failed", case.name))?);
    }
    match options.json {
        true => println!("{}", serde_json::to_string_pretty(&rows)?),
        false => print_table(&rows),
    }
    Ok(())
}

fn print_table(rows: &[Row]) {
    let line = |[case, ratio, spread, target, ours, theirs, baseline]: [&str; 7]| {
        println!(
            "{case:24} {ratio:>7} {spread:>15} {target:>13} {ours:>11} {theirs:>11}  {baseline}"
        );
    };
    line([
        "case",
        "ratio",
        "spread",
        "target",
        "ours/s",
        "baseline/s",
        "baseline",
    ]);
    for row in rows {
        let target = row
            .target
            .map_or(String::new(), |target| match row.ratio < target {
                true => format!("MISSED {target}"),
                false => target.to_string(),
            });
        line([
            &row.case,
            &format!("{:.2}", row.ratio),
            &format!("{:.2}-{:.2}", row.lowest_ratio, row.highest_ratio),
            &target,
            &format!("{:.0}", row.ours_per_second),
            &format!("{:.0}", row.baseline_per_second),
            &row.baseline,
        ]);
    }
}
