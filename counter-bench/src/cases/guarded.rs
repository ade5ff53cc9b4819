//! Caps, members and tokens against the shortest correct SQL, on loopback and far from the server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use counter_check::servers::{Proxy, unique_prefix};
use counter_store::{Batch, Config, Counters, Key, SqlStore};
use futures_util::future::try_join_all;

use crate::{
    bench::{Bench, Database, keys},
    comparison::{Case, Rounds, alternate},
    hand_written::Pool,
    hand_written_calls::{CAP, Call, HandWrittenCalls},
    load::{Operation, Tally, drive},
    on_pool,
};

/// The timer rounds this up, to between 1 and 2 ms.
pub(super) const FAR: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    tasks: usize,
    stores: usize,
    keys: usize,
    is_in_callers: bool,
    /// Near and far, on PostgreSQL and then on MariaDB.
    targets: [[f64; 2]; 2],
}

const LONE: Load = Load {
    name: "lone",
    tasks: 1,
    stores: 1,
    keys: 1,
    is_in_callers: false,
    targets: [[0.7, 0.85], [0.65, 0.8]],
};

const LOADS: [Load; 5] = [
    LONE,
    Load {
        name: "spread",
        tasks: 8,
        keys: 10_000,
        targets: [[1.0; 2]; 2],
        ..LONE
    },
    Load {
        name: "stores",
        tasks: 16,
        stores: 4,
        targets: [[1.0; 2]; 2],
        ..LONE
    },
    Load {
        name: "hot",
        tasks: 256,
        targets: [[10.0; 2]; 2],
        ..LONE
    },
    Load {
        name: "in-tx",
        tasks: 10,
        is_in_callers: true,
        ..LONE
    },
];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for load in LOADS {
        for (db, targets) in [Database::Postgres, Database::Mariadb]
            .into_iter()
            .zip(load.targets)
        {
            for (distance, target) in ["near", "far"].into_iter().zip(targets) {
                cases.extend(Call::ALL.map(|call| {
                    let name = format!("calls-{}/{db}/{distance}/{call}", load.name);
                    let run = async move |bench: &Bench| {
                        compare(bench, db, distance == "far", load, call).await
                    };
                    Case::new(
                        name,
                        "one statement, or the shortest transaction",
                        target,
                        run,
                    )
                }));
            }
        }
    }
    cases
}

/// Makes one kind of call on one of the keys, each time for a new member or token.
#[derive(Clone)]
struct Caller<S> {
    side: S,
    call: Call,
    keys: Arc<[Key]>,
    calls_made: Arc<AtomicU64>,
    /// The application's, if the call is to be in a transaction of its own.
    pool: Option<Pool>,
}

impl<S> Caller<S> {
    fn next(&self, choice: usize) -> (&Key, String) {
        let number = self.calls_made.fetch_add(1, Relaxed);
        (
            &self.keys[choice % self.keys.len()],
            format!("user:{number}"),
        )
    }
}

impl Operation for Caller<(Counters, SqlStore)> {
    async fn run(&self, choice: usize) -> Result<()> {
        let (key, unique) = self.next(choice);
        let batch = match self.call {
            Call::Add => Batch::new().add(key, 1),
            Call::Capped => Batch::new().add_capped(key, 1, CAP),
            Call::Join => Batch::new().join(key, unique),
            Call::Token => Batch::new().add(key, 1).token(unique),
        };
        let is_applied = match &self.pool {
            None => self.side.0.apply(batch).await?.is_applied(),
            Some(pool) => on_pool!(pool, pool => {
                let mut transaction = pool.begin().await?;
                let receipt = self.side.1.apply_in(&mut transaction, batch).await?;
                transaction.commit().await?;
                receipt.outcome().is_applied()
            }),
        };
        ensure!(is_applied, "a call was refused");
        Ok(())
    }
}

impl Operation for Caller<HandWrittenCalls> {
    async fn run(&self, choice: usize) -> Result<()> {
        let (key, unique) = self.next(choice);
        self.side
            .run(self.call, key.id(), &unique, self.pool.is_some())
            .await
    }
}

/// Splits the tasks evenly over the callers.
pub(super) async fn drive_all(
    tasks: usize,
    time: Duration,
    callers: &[impl Operation],
) -> Result<Tally> {
    let each = callers
        .iter()
        .map(|it| drive(tasks / callers.len(), time, it));
    let tallies = try_join_all(each).await?;
    Ok(Tally {
        operations: tallies.iter().map(|it| it.operations).sum(),
        elapsed: tallies
            .iter()
            .map(|it| it.elapsed)
            .max()
            .unwrap_or_default(),
    })
}

async fn compare(
    bench: &Bench,
    db: Database,
    is_far: bool,
    load: Load,
    call: Call,
) -> Result<Rounds> {
    let direct = bench.database(db)?;
    let proxy = is_far.then(|| Proxy::to(&direct)).transpose()?;
    let url = proxy.as_ref().map_or(direct, Proxy::url);
    let (keys, calls_made): (Arc<[Key]>, Arc<AtomicU64>) =
        (keys(load.keys)?.into(), Arc::default());
    let (config, table) = (
        Config::new(&url).table_prefix(unique_prefix()),
        unique_prefix(),
    );
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..load.stores {
        let hand_written = HandWrittenCalls::open(db, &url, &table).await?;
        let pool = load.is_in_callers.then(|| hand_written.pool.clone());
        ours.push(Caller {
            side: config.clone().open_with_sql().await?,
            call,
            keys: keys.clone(),
            calls_made: calls_made.clone(),
            pool: pool.clone(),
        });
        theirs.push(Caller {
            side: hand_written,
            call,
            keys: keys.clone(),
            calls_made: calls_made.clone(),
            pool,
        });
    }
    proxy.iter().for_each(|it| it.delay_replies(FAR));
    let rounds = alternate(
        bench,
        async |time| drive_all(load.tasks, time, &ours).await,
        async |time| drive_all(load.tasks, time, &theirs).await,
    );
    let rounds = rounds.await?;
    let total = ours[0].side.0.get_many(&keys).await?.iter().sum();
    let rounds = rounds.check_totals(total, theirs[0].side.total().await?)?;
    for (ours, theirs) in ours.iter().zip(&theirs) {
        ours.side.0.close().await?;
        on_pool!(&theirs.side.pool, pool => pool.close().await);
    }
    Ok(rounds)
}
