//! The SQL store against a hand-written upsert on the same server.

use std::sync::Arc;

use anyhow::{Result, ensure};
use counter_check::servers::unique_prefix;
use counter_store::{Batch, Config, Counters, Key, SqlStore};
use sqlx::AssertSqlSafe;

use crate::{
    bench::{Bench, Database, keys},
    comparison::{Case, Rounds, alternate},
    hand_written::{HandWritten, Pool},
    load::{Operation, drive},
    on_pool,
};

const UPSERT: &str = "upsert on a pool";
const STORED: i64 = 7;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, tasks, keys, targets) in [
        ("sql-hot", 256, 1, [50.0, 30.0, 12.0]),
        ("sql-spread", 256, 10_000, [15.0, 4.0, 4.0]),
        ("sql-lone", 1, 1, [0.85; 3]),
    ] {
        for (db, target) in Database::ALL.into_iter().zip(targets) {
            let run = async move |bench: &Bench| adds(bench, db, tasks, keys).await;
            cases.push(Case::new(format!("{name}/{db}"), UPSERT, target, run));
        }
    }
    cases.extend(Database::ALL.map(|db| {
        let run = async move |bench: &Bench| reads(bench, db).await;
        Case::new(format!("sql-read/{db}"), "point read on a pool", 10.0, run)
    }));
    cases.extend(Database::ALL.map(|db| {
        let run = async move |bench: &Bench| transactions(bench, db).await;
        let baseline = "insert and upsert in a transaction";
        Case::new(format!("sql-in-tx/{db}"), baseline, 0.8, run)
    }));
    cases
}

/// Adds 1 to one of the keys.
#[derive(Clone)]
pub struct Add<S>(pub S, pub Arc<[Key]>);

impl Operation for Add<Counters> {
    async fn run(&self, choice: usize) -> Result<()> {
        self.0.add(&self.1[choice % self.1.len()], 1).await?;
        Ok(())
    }
}

impl Operation for Add<HandWritten> {
    async fn run(&self, choice: usize) -> Result<()> {
        self.0.add(self.1[choice % self.1.len()].id(), 1).await?;
        Ok(())
    }
}

async fn adds(bench: &Bench, db: Database, tasks: usize, key_count: usize) -> Result<Rounds> {
    let keys: Arc<[Key]> = keys(key_count)?.into();
    let ours = Add(bench.config(db)?.open().await?, keys.clone());
    let theirs = HandWritten::create(db, &bench.database(db)?).await?;
    let theirs = Add(theirs, keys.clone());
    let rounds = alternate(
        bench,
        async |time| drive(tasks, time, &ours).await,
        async |time| drive(tasks, time, &theirs).await,
    )
    .await?;
    let total = ours.0.get_many(&keys).await?.iter().sum();
    rounds.check_totals(total, theirs.0.total().await?)
}

#[derive(Clone)]
struct Get<S>(S, Key);

impl Operation for Get<Counters> {
    async fn run(&self, _: usize) -> Result<()> {
        ensure!(self.0.get(&self.1).await? == STORED, "we read wrongly");
        Ok(())
    }
}

impl Operation for Get<HandWritten> {
    async fn run(&self, _: usize) -> Result<()> {
        let value = self.0.get(self.1.id()).await?;
        ensure!(value == STORED, "the baseline read wrongly");
        Ok(())
    }
}

async fn reads(bench: &Bench, db: Database) -> Result<Rounds> {
    let key = Key::new("views", 0)?;
    let ours = Get(bench.config(db)?.open().await?, key.clone());
    let theirs = HandWritten::create(db, &bench.database(db)?).await?;
    ours.0.add(&key, STORED).await?;
    theirs.add(key.id(), STORED).await?;
    let theirs = Get(theirs, key);
    alternate(
        bench,
        async |time| drive(256, time, &ours).await,
        async |time| drive(256, time, &theirs).await,
    )
    .await
}

/// Inserts an entrant's row and counts it, in one transaction.
#[derive(Clone)]
struct Enter<S> {
    counter: S,
    key: Key,
    pool: Pool,
    table: String,
    insert: Arc<str>,
}

impl<S> Enter<S> {
    async fn new(counter: S, pool: Pool) -> Result<Self> {
        let table = format!("{}entrants", unique_prefix());
        (pool.execute(format!("CREATE TABLE {table} (entrant BIGINT NOT NULL)"))).await?;
        Ok(Self {
            counter,
            key: Key::new("entrants", 1)?,
            insert: format!("INSERT INTO {table} VALUES ({})", pool.parameter(1)).into(),
            pool,
            table,
        })
    }

    async fn rows(&self) -> Result<i64> {
        (self
            .pool
            .number(format!("SELECT COUNT(*) FROM {}", self.table)))
        .await
    }
}

impl Operation for Enter<SqlStore> {
    async fn run(&self, choice: usize) -> Result<()> {
        on_pool!(&self.pool, pool => {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query(AssertSqlSafe(self.insert.clone())).bind(choice as i64);
            insert.execute(&mut *transaction).await?;
            let count = Batch::new().add(&self.key, 1);
            drop(self.counter.apply_in(&mut transaction, count).await?);
            Ok(transaction.commit().await?)
        })
    }
}

impl Operation for Enter<HandWritten> {
    async fn run(&self, choice: usize) -> Result<()> {
        on_pool!(&self.pool, pool => {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query(AssertSqlSafe(self.insert.clone())).bind(choice as i64);
            insert.execute(&mut *transaction).await?;
            let count = sqlx::query(AssertSqlSafe(self.counter.add.clone()));
            count.bind(self.key.id()).bind(1_i64).fetch_all(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
    }
}

async fn transactions(bench: &Bench, db: Database) -> Result<Rounds> {
    let url = bench.database(db)?;
    let config = Config::new(&url).table_prefix(unique_prefix());
    let (counters, store) = config.open_with_sql().await?;
    let ours = Enter::new(store, Pool::connect(db, &url).await?).await?;
    let theirs = HandWritten::create(db, &bench.database(db)?).await?;
    let theirs = Enter::new(theirs.clone(), theirs.pool).await?;
    alternate(
        bench,
        async |time| drive(16, time, &ours).await,
        async |time| drive(16, time, &theirs).await,
    )
    .await?
    .check_totals(ours.rows().await?, theirs.rows().await?)?
    .check_totals(
        counters.get(&ours.key).await?,
        theirs.counter.total().await?,
    )
}
