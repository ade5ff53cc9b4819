//! How the counters and the work divide among a Cluster's primaries.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use counter_check::servers::{ClusterConfig, Kind, Server, ServerConfig};
use counter_store::{Counters, JournalMode, Key, WriteBehind, WriteBehindConfig};
use serde::Serialize;

use crate::{
    bench::{keys, total},
    load::{Operation, drive},
};

const KEYS: usize = 200_000;
/// So many callers make groups of a few dozen adds in each partition, as a busy service does.
const TASKS: usize = 2_048;

#[derive(Serialize)]
pub struct Shares {
    primaries: usize,
    /// The lowest and the highest share, where an even one is 1.
    keys: String,
    cpu: String,
    /// Of all primaries together.
    cpu_microseconds_an_add: String,
    /// The same, for each key in a flush of write-behind.
    cpu_microseconds_a_flushed_key: String,
}

#[derive(Clone)]
struct Add(Counters, Arc<[Key]>);

impl Operation for Add {
    async fn run(&self, choice: usize) -> Result<()> {
        Ok(self.0.record(&self.1[choice % KEYS], 1).await?)
    }
}

pub async fn run(time: Duration) -> Result<Vec<Shares>> {
    let mut rows = Vec::new();
    for primaries in [1, 3, 6] {
        let cluster = ClusterConfig::new(ServerConfig::store(Kind::Redis));
        let cluster = cluster.primaries(primaries).replicas(0).start()?;
        let each = |figure: fn(&Server) -> Result<f64>| -> Result<Vec<f64>> {
            cluster.nodes().iter().map(figure).collect()
        };
        let cpu_since = |before: Vec<f64>| -> Result<Vec<f64>> {
            Ok((each(cpu_seconds)?.iter().zip(before))
                .map(|(now, then)| now - then)
                .collect())
        };
        let direct = Add(
            counter_store::connect(&cluster.url()).await?,
            keys(KEYS)?.into(),
        );
        let buffer = WriteBehindConfig::new().journal_mode(JournalMode::None);
        let buffered = Counters::new(WriteBehind::open(direct.0.clone(), buffer).await?);
        let flush_all = async || {
            for key in &*direct.1 {
                buffered.record(key, 1).await?;
            }
            buffered.flush().await
        };
        flush_all().await?;
        let before = each(cpu_seconds)?;
        flush_all().await?;
        let (flushing, before) = (cpu_since(before)?, each(cpu_seconds)?);
        let adds = drive(TASKS, time, &direct).await?.operations;
        let adding = cpu_since(before)?;
        ensure!(
            total(&direct.0).await? as u64 == adds + 2 * KEYS as u64,
            "a total is wrong"
        );
        let for_each =
            |cpu: &[f64], count: f64| format!("{:.1}", cpu.iter().sum::<f64>() * 1e6 / count);
        rows.push(Shares {
            primaries,
            keys: spread(&each(rows_of)?),
            cpu: spread(&adding),
            cpu_microseconds_an_add: for_each(&adding, adds as f64),
            cpu_microseconds_a_flushed_key: for_each(&flushing, KEYS as f64),
        });
        buffered.close().await?;
    }
    Ok(rows)
}

fn cpu_seconds(node: &Server) -> Result<f64> {
    Ok(node.info("used_cpu_user")?.parse::<f64>()? + node.info("used_cpu_sys")?.parse::<f64>()?)
}

fn rows_of(node: &Server) -> Result<f64> {
    let names: Vec<String> = node.ask(&["KEYS", "*:rows"])?;
    names
        .iter()
        .map(|name| Ok(node.ask::<f64>(&["HLEN", name])?))
        .sum()
}

fn spread(figures: &[f64]) -> String {
    let even = figures.iter().sum::<f64>() / figures.len() as f64;
    let shares = || figures.iter().map(|it| it / even);
    format!(
        "{:.2}-{:.2}",
        shares().fold(f64::MAX, f64::min),
        shares().fold(0.0, f64::max)
    )
}
