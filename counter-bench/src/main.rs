//! The `counter-bench` command.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};
use comfy_table::{Table, presets};
use counter_bench::{
    bench::{Bench, Database},
    cases,
    chart::chart,
    comparison::Row,
    measure::{growth, latency, processes, redis_growth, redis_shares},
};
use serde::Serialize;

/// Measures counter-store. It starts its own servers, unless COUNTER_TEST_POSTGRES_URL,
/// COUNTER_TEST_MYSQL_URL or COUNTER_TEST_REDIS_URL names one.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print an array of objects instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Measure each case and its baseline in turn; a ratio above 1 means that we are faster
    Compare(Compare),
    /// Percentiles for each backend at 2,000 calls a second
    Latency(Timed),
    /// Four processes on one hot key, and the statements that reach MariaDB
    Processes(Timed),
    /// Memory, flush, get, top, purge and journal recovery for 1, 10, 100... keys
    Growth {
        #[arg(long, default_value = "sqlite")]
        database: Database,
        /// The largest number of keys
        #[arg(long, default_value_t = 10_000_000)]
        keys: usize,
    },
    /// Each primary's share of the counters and of the CPU time, in Clusters of 1, 3 and 6
    RedisShares(Timed),
    /// Redis's memory, and its longest command during each kind of call, in a large store
    RedisGrowth {
        /// How many counters; one of them also gets a tenth as many members
        #[arg(long, default_value_t = 10_000_000)]
        keys: usize,
    },
    #[command(hide = true)]
    OneSize {
        database: Database,
        keys: NonZeroUsize,
    },
    #[command(hide = true)]
    OneProcess { reads_percent: usize, time: u64 },
}

#[derive(Args)]
struct Timed {
    /// How long each row runs
    #[arg(long, default_value = "5000", value_name = "MILLISECONDS", value_parser = value_parser!(u64).range(1..=3_600_000))]
    time: u64,
}

#[derive(Args)]
struct Compare {
    /// Only the cases whose names start with this; may be repeated
    #[arg(long, value_name = "PREFIX")]
    only: Vec<String>,
    /// Rounds of each case, after a warm-up
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// How long each side runs in a round
    #[arg(long, default_value = "500", value_name = "MILLISECONDS", value_parser = value_parser!(u64).range(1..=3_600_000))]
    round_time: u64,
    /// Also draw the ratios as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { command, json } = Arguments::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so its figures mean nothing; use --release");
    }
    let (bench, time) = (Bench::new(1, Duration::ZERO)?, Duration::from_millis);
    match command {
        Command::Compare(options) => match compare(options).await? {
            rows if json => print(&rows, true),
            rows => print(&Vec::from_iter(rows.iter().map(rounded)), false),
        },
        Command::Latency(it) => print(&latency::run(&bench, time(it.time)).await?, json),
        Command::Processes(it) => print(&processes::run(&bench, time(it.time)).await?, json),
        Command::Growth { database, keys } => print(&growth::run(database, keys).await?, json),
        Command::RedisShares(it) => print(&redis_shares::run(time(it.time)).await?, json),
        Command::RedisGrowth { keys } => print(&redis_growth::run(keys).await?, json),
        Command::OneSize { database, keys } => {
            print_json(&growth::one_size(&bench, database, keys.get()).await?)
        }
        Command::OneProcess {
            reads_percent,
            time: ms,
        } => print_json(&processes::one_process(reads_percent, time(ms)).await?),
    }
}

async fn compare(options: Compare) -> Result<Vec<Row>> {
    let mut cases = cases::all();
    let left_out = match cfg!(feature = "peers") {
        true => "",
        false => "; quota-peer, record-peer, record-distkit and escrow need --features peers",
    };
    for prefix in &options.only {
        let known = cases.iter().any(|case| case.name.starts_with(prefix));
        let names = Vec::from_iter(cases.iter().map(|case| &*case.name)).join(", ");
        ensure!(
            known,
            "no case starts with {prefix:?}; there are {names}{left_out}"
        );
    }
    let wanted = |name: &str| options.only.iter().any(|prefix| name.starts_with(prefix));
    cases.retain(|case| options.only.is_empty() || wanted(&case.name));
    eprintln!("{} cases{left_out}", cases.len());

    let round_time = Duration::from_millis(options.round_time);
    let bench = Bench::new(options.rounds.get(), round_time)?;
    let mut rows = Vec::new();
    for (number, case) in (1..).zip(&cases) {
        let row = case.measure(&bench).await;
        let row = row.with_context(|| format!("the case {} failed", case.name))?;
        eprintln!("[{number}/{}] {} {:.2}", cases.len(), row.case, row.ratio);
        rows.push(row);
    }
    if let Some(path) = options.chart {
        let written = std::fs::write(&path, chart(&rows));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(rows)
}

#[derive(Serialize)]
struct Rounded<'a> {
    case: &'a str,
    ratio: String,
    spread: String,
    target: Option<String>,
    ours_per_second: u64,
    baseline_per_second: u64,
    baseline: &'a str,
}

fn rounded(row: &Row) -> Rounded<'_> {
    let missed = |target| if row.ratio < target { ", missed" } else { "" };
    Rounded {
        case: &row.case,
        ratio: format!("{:.2}", row.ratio),
        spread: format!("{:.2}-{:.2}", row.lowest_ratio, row.highest_ratio),
        target: row.target.map(|it| format!("{it}{}", missed(it))),
        ours_per_second: row.ours_per_second as u64,
        baseline_per_second: row.baseline_per_second as u64,
        baseline: &row.baseline,
    }
}

fn print_json(value: &impl Serialize) -> Result<()> {
    println!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

fn print(rows: &[impl Serialize], as_json: bool) -> Result<()> {
    if as_json {
        return print_json(&rows);
    }
    // Through CSV, which keeps the order of a struct's fields.
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    let bytes = writer.into_inner()?;
    let (mut reader, mut table) = (csv::Reader::from_reader(&bytes[..]), Table::new());
    table
        .load_preset(presets::ASCII_MARKDOWN)
        .set_header(reader.headers()?);
    for record in reader.records() {
        table.add_row(&record?);
    }
    println!("{table}");
    Ok(())
}
