//! What a large store takes in Redis, and for how long each kind of call keeps the server to itself.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use counter_check::servers::{Kind, Server, ServerConfig};
use counter_store::{Batch, Config, JournalMode, Key, Period, Selection, WriteBehindConfig};
use redis::Value;
use serde::Serialize;

#[derive(Serialize)]
pub struct Step {
    call: &'static str,
    seconds: String,
    longest_command_ms: u64,
    /// The growth of the server's memory, for each counter or member that the step has added.
    bytes_each: Option<u64>,
}

struct Meter {
    server: Server,
    steps: Vec<Step>,
}

impl Meter {
    async fn step<T>(
        &mut self,
        call: &'static str,
        adds: Option<usize>,
        work: impl Future<Output = counter_store::Result<T>>,
    ) -> Result<T> {
        let memory = || anyhow::Ok(self.server.info("used_memory")?.parse::<u64>()?);
        self.server.tell(&["SLOWLOG", "RESET"])?;
        let (before, started) = (memory()?, Instant::now());
        let answer = work.await?;
        let seconds = format!("{:.2}", started.elapsed().as_secs_f64());
        let slow: Vec<Vec<Value>> = self.server.ask(&["SLOWLOG", "GET", "-1"])?;
        let microseconds = slow
            .iter()
            .filter_map(|it| redis::from_redis_value_ref::<u64>(it.get(2)?).ok());
        let grown = memory()?.saturating_sub(before);
        eprintln!("{call}: {seconds} s");
        self.steps.push(Step {
            call,
            seconds,
            longest_command_ms: microseconds.max().unwrap_or(0).div_ceil(1_000),
            bytes_each: adds.map(|count| grown / count.max(1) as u64),
        });
        Ok(answer)
    }
}

pub async fn run(count: usize) -> Result<Vec<Step>> {
    let server = (ServerConfig::new(Kind::Redis).setting("save", ""))
        .setting("slowlog-log-slower-than", 1_000)
        .setting("slowlog-max-len", 100_000);
    let (server, steps) = (server.start()?, Vec::new());
    let config = Config::new(format!("{}?volatile=true", server.url()));
    // Otherwise its rounds would be counted among the other steps.
    let config = config.maintenance_interval(Duration::from_secs(86_400));
    let (store, mut meter) = (config.open().await?, Meter { server, steps });
    let (day, members) = ([Period::new("day")?], count / 10);
    let (all, draw) = (
        Selection::new("views"),
        Key::new("entrants", 1)?.in_period(&day[0]),
    );

    let fill = async {
        let buffer = WriteBehindConfig::new().journal_mode(JournalMode::None);
        let buffered = config.clone().write_behind(buffer).open().await?;
        for id in 0..count {
            buffered
                .record(
                    &Key::new("views", format_args!("post:{id}"))?,
                    1 + id as i64,
                )
                .await?;
        }
        buffered.flush().await?;
        buffered.close().await
    };
    meter.step("flush new counters", Some(count), fill).await?;
    let join = async {
        for first in (0..members).step_by(1_000) {
            let some = first..members.min(first + 1_000);
            let joins = some.fold(Batch::new(), |all, it| {
                all.join(&draw, format!("user:{it}"))
            });
            drop(store.apply(joins).await?);
        }
        Ok(())
    };
    meter.step("join one counter", Some(members), join).await?;

    let page = store.list_page(&all, Some("post:5"), 1_000);
    meter.step("a page of list", None, page).await?;
    let top = meter.step("top", None, store.top(&all, 10)).await?;
    ensure!(
        top.first().map_or(0, |it| it.value()) == count as i64,
        "the top is wrong"
    );
    meter.step("names", None, store.names()).await?;
    let distinct = meter
        .step("distinct", None, store.distinct(&draw, &day))
        .await?;
    ensure!(distinct == members as u64, "the members are miscounted");
    meter
        .step("erase a member", None, store.erase_member("user:0", None))
        .await?;
    meter
        .step("remove that counter", None, store.remove(&draw))
        .await?;
    let purged = meter.step("purge", None, store.purge(&all)).await?;
    ensure!(purged == count as u64, "the purge missed some");
    let clear = async {
        while store.maintain().await?.unfinished {}
        Ok(())
    };
    meter.step("maintenance afterwards", None, clear).await?;
    Ok(meter.steps)
}
