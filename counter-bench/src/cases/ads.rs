//! An ad server's impression, with and without escrow: a campaign's two caps, and a user's.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use counter_check::servers::{Proxy, unique_prefix};
use counter_store::{Batch, Config, Counters, JournalMode, Key, WriteBehindConfig};

use super::guarded::{FAR, drive_all};
use crate::{
    bench::{Bench, Database},
    comparison::{Case, Rounds, alternate},
    hand_written_calls::CAP,
    load::Operation,
};

const STORES: usize = 4;
const TASKS: usize = 64;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for db in [Database::Postgres, Database::Mariadb] {
        cases.extend(["near", "far"].map(|distance| {
            let run = async move |bench: &Bench| compare(bench, db, distance == "far").await;
            Case::new(format!("ads/{db}/{distance}"), "our SQL store", None, run)
        }));
    }
    cases
}

#[derive(Clone)]
struct Server {
    counters: Counters,
    users: Arc<AtomicU64>,
}

fn campaign() -> Result<[Key; 2]> {
    Ok([
        Key::new("campaign", "today")?,
        Key::new("campaign", "ever")?,
    ])
}

impl Operation for Server {
    async fn run(&self, _: usize) -> Result<()> {
        let ([today, ever], user) = (
            campaign()?,
            Key::new("seen", self.users.fetch_add(1, Relaxed))?,
        );
        let batch = Batch::new()
            .add_capped(&today, 1, CAP)
            .add_capped(&ever, 1, CAP);
        let outcome = self.counters.apply(batch.add_capped(&user, 1, 3)).await?;
        ensure!(outcome.is_applied(), "an impression was refused");
        Ok(())
    }
}

async fn open(config: Config) -> Result<Vec<Server>> {
    let (config, users, mut servers) = (
        config.table_prefix(unique_prefix()),
        Arc::default(),
        Vec::new(),
    );
    for _ in 0..STORES {
        let (counters, users) = (config.clone().open().await?, Arc::clone(&users));
        servers.push(Server { counters, users });
    }
    Ok(servers)
}

async fn close(servers: &[Server]) -> Result<i64> {
    for server in &servers[1..] {
        server.counters.close().await?;
    }
    let total = servers[0].counters.store().refresh(&campaign()?).await?[0].value();
    servers[0].counters.close().await?;
    Ok(total)
}

async fn compare(bench: &Bench, db: Database, is_far: bool) -> Result<Rounds> {
    let direct = bench.database(db)?;
    let proxy = is_far.then(|| Proxy::to(&direct)).transpose()?;
    let config = Config::new(proxy.as_ref().map_or(direct, Proxy::url));
    let escrow = WriteBehindConfig::new()
        .escrow("campaign", 10_000)
        .journal_mode(JournalMode::None);
    let (ours, theirs) = (
        open(config.clone().write_behind(escrow)).await?,
        open(config).await?,
    );
    proxy.iter().for_each(|it| it.delay_replies(FAR));
    let rounds = alternate(
        bench,
        async |time| drive_all(TASKS, time, &ours).await,
        async |time| drive_all(TASKS, time, &theirs).await,
    );
    (rounds.await?).check_totals(close(&ours).await?, close(&theirs).await?)
}
