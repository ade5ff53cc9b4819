//! Four processes on one hot key, and the statements that reach the database. It uses MariaDB,
//! which counts them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use counter_check::servers::{Kind, unique_prefix};
use counter_store::{Config, Counters, Key};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::{
    backend::{LARGEST_HOLD, trusting},
    bench::{Bench, Database, total},
    hand_written::Pool,
    load::{Operation, drive},
};

const PROCESSES: usize = 4;
const TASKS: usize = 64;
const STATEMENTS: &str = "SELECT CAST(VARIABLE_VALUE AS SIGNED) \
    FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'QUESTIONS'";

#[derive(Serialize)]
pub struct Row {
    backend: &'static str,
    reads_percent: usize,
    calls_per_second: u64,
    statements_per_second: u64,
}

pub async fn run(bench: &Bench, time: Duration) -> Result<Vec<Row>> {
    let url = bench.database(Database::Mariadb)?;
    let pool = Pool::connect(Database::Mariadb, &url).await?;
    let mut rows = Vec::new();
    for (backend, variable, setting, reads_percent) in [
        ("sql", "COUNTER_CACHE", String::new(), 0),
        ("sql", "COUNTER_CACHE", String::new(), 99),
        ("cache", "COUNTER_CACHE", bench.url(Kind::Redis)?, 0),
        ("cache", "COUNTER_CACHE", bench.url(Kind::Redis)?, 99),
        ("write-behind", "COUNTER_WRITE_BEHIND", "1".into(), 0),
        ("write-behind", "COUNTER_WRITE_BEHIND", "1".into(), 99),
        (
            "escrow",
            "COUNTER_ESCROW",
            format!("views={LARGEST_HOLD}"),
            0,
        ),
    ] {
        eprintln!("{backend}, {reads_percent}% reads");
        let prefix = unique_prefix();
        let stored = Config::new(&url).table_prefix(&prefix).open().await?;
        let before = pool.number(STATEMENTS.into()).await?;
        let worker = async |_| {
            let (reads, time) = (reads_percent.to_string(), time.as_millis().to_string());
            let mut command = super::again(&["one-process", &reads, &time])?;
            command.env("COUNTER_DB", &url).env(variable, &setting);
            command.env("COUNTER_TABLE_PREFIX", &prefix);
            if variable != "COUNTER_CACHE" {
                command.env("COUNTER_JOURNAL_MODE", "none");
            }
            super::answer::<(f64, i64)>(command).await
        };
        let answers = try_join_all((0..PROCESSES).map(worker)).await?;
        let statements = pool.number(STATEMENTS.into()).await? - before;
        let writes: i64 = answers.iter().map(|(_, writes)| writes).sum();
        ensure!(
            total(&stored).await? == writes,
            "{backend} stored a wrong total"
        );
        stored.close().await?;
        rows.push(Row {
            backend,
            reads_percent,
            calls_per_second: answers.iter().map(|(rate, _)| rate).sum::<f64>() as u64,
            statements_per_second: (statements as f64 / time.as_secs_f64()) as u64,
        });
    }
    Ok(rows)
}

struct Mix {
    counters: Counters,
    key: Key,
    reads_percent: usize,
    is_capped: bool,
    writes: AtomicI64,
}

impl Operation for Arc<Mix> {
    async fn run(&self, choice: usize) -> Result<()> {
        // A server's tasks also wait for other things, which lets the flusher run.
        if (choice >> 8).is_multiple_of(256) {
            tokio::task::yield_now().await;
        }
        if choice % 100 < self.reads_percent {
            return Ok(self.counters.get(&self.key).await.map(drop)?);
        }
        match self.is_capped {
            true => drop(self.counters.add_capped(&self.key, 1, i64::MAX).await?),
            false => self.counters.record(&self.key, 1).await?,
        }
        self.writes.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// The rate of calls, and the number of writes, on the store that the environment names.
pub async fn one_process(reads_percent: usize, time: Duration) -> Result<(f64, i64)> {
    let mix = Arc::new(Mix {
        counters: trusting(Config::from_env()?.open().await?).await?,
        key: Key::new("views", 0)?,
        reads_percent,
        is_capped: std::env::var_os("COUNTER_ESCROW").is_some(),
        writes: AtomicI64::new(0),
    });
    let rate = drive(TASKS, time, &mix).await?.rate();
    mix.counters.close().await?;
    Ok((rate, mix.writes.load(Relaxed)))
}
