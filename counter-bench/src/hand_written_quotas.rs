//! Reservations and a token bucket as a good engineer writes them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use counter_check::servers::unique_prefix;
use sqlx::{AssertSqlSafe, Row};

use crate::{
    bench::Database, hand_written::Pool, hand_written_calls::CAP, load::Operation, on_pool,
};

/// What each reservation sets aside. Its commit counts 1.
pub const ESTIMATE: i64 = 3;
pub const TTL: Duration = Duration::from_secs(3600);
/// So fast that the bucket is full again between commits, and its time has to be raised to the present.
pub const UNITS_A_SECOND: u64 = 1_000_000;
/// No run empties it.
pub const BURST: u64 = 1_000 * UNITS_A_SECOND;

const ID: &str = "ann";

fn now() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?)
}

fn text_and_options(database: Database) -> (&'static str, &'static str) {
    match database {
        Database::Postgres => ("text COLLATE \"C\"", "WITH (fillfactor = 50)"),
        _ => ("VARBINARY(255)", ""),
    }
}

/// Reserves, and then commits. It keeps no record of an ended reservation, which is less than we do.
#[derive(Clone)]
pub struct HandWrittenBudget {
    pub pool: Pool,
    budgets: Arc<str>,
    /// The statements of each transaction. The budget's row comes last, so its lock is held briefly.
    reserve: Arc<[Arc<str>]>,
    commit: Arc<[Arc<str>]>,
    reservations_made: Arc<AtomicU64>,
}

impl HandWrittenBudget {
    /// `is_one_statement` joins each transaction's two statements by `WITH`, which only PostgreSQL can.
    pub async fn create(database: Database, url: &str, is_one_statement: bool) -> Result<Self> {
        let (pool, prefix) = (Pool::connect(database, url).await?, unique_prefix());
        let [budgets, open] = ["budgets", "open"].map(|it| format!("{prefix}{it}"));
        let (text, options) = text_and_options(database);
        pool.execute(format!(
            "CREATE TABLE {budgets} (id {text} PRIMARY KEY, value BIGINT NOT NULL, held BIGINT NOT NULL) {options}; \
             CREATE TABLE {open} (id {text}, reservation {text}, amount BIGINT NOT NULL, due BIGINT NOT NULL, \
                 PRIMARY KEY (id, reservation)); \
             CREATE INDEX {open}_due ON {open} (due); \
             INSERT INTO {budgets} VALUES ('{ID}', 0, 0)"
        ))
        .await?;
        let [id, reservation, due] = [1, 2, 3].map(|it| pool.parameter(it));
        let hold = format!(
            "UPDATE {budgets} SET held = held + {ESTIMATE} WHERE id = {id} AND value + held + {ESTIMATE} <= {CAP}"
        );
        let count = format!(
            "UPDATE {budgets} SET held = held - {ESTIMATE}, value = value + 1 WHERE id = {id}"
        );
        let insert = format!("INSERT INTO {open} SELECT {id}, {reservation}, {ESTIMATE}, {due}");
        let delete = format!("DELETE FROM {open} WHERE id = {id} AND reservation = {reservation}");
        let (reserve, commit) = match is_one_statement {
            false => (vec![insert, hold], vec![delete, count]),
            true => (
                vec![format!(
                    "WITH held AS ({hold} RETURNING 1) {insert} FROM held"
                )],
                vec![format!(
                    "WITH ended AS ({delete} RETURNING 1) {count} AND EXISTS (SELECT FROM ended)"
                )],
            ),
        };
        Ok(Self {
            pool,
            budgets: budgets.into(),
            reserve: reserve.into_iter().map(Arc::from).collect(),
            commit: commit.into_iter().map(Arc::from).collect(),
            reservations_made: Arc::default(),
        })
    }

    /// The first statement takes the id, the reservation and any due time; a second takes the id.
    async fn transact(&self, sql: &[Arc<str>], reservation: &str, due: Option<i64>) -> Result<()> {
        let changed = on_pool!(&self.pool, pool => {
            let mut first = sqlx::query(AssertSqlSafe(sql[0].clone())).bind(ID).bind(reservation);
            if let Some(due) = due {
                first = first.bind(due);
            }
            match sql.get(1) {
                None => first.execute(pool).await?.rows_affected(),
                Some(second) => {
                    let second = sqlx::query(AssertSqlSafe(second.clone())).bind(ID);
                    let mut transaction = pool.begin().await?;
                    let changed = first.execute(&mut *transaction).await?.rows_affected()
                        + second.execute(&mut *transaction).await?.rows_affected();
                    transaction.commit().await?;
                    changed
                }
            }
        });
        ensure!(changed == sql.len() as u64, "the baseline was refused");
        Ok(())
    }

    pub async fn total(&self) -> Result<i64> {
        self.pool.sum_of_values(&self.budgets).await
    }
}

impl Operation for HandWrittenBudget {
    async fn run(&self, _: usize) -> Result<()> {
        let reservation = format!("{:032x}", self.reservations_made.fetch_add(1, Relaxed));
        let due = (now()? + TTL).as_millis() as i64;
        self.transact(&self.reserve, &reservation, Some(due))
            .await?;
        self.transact(&self.commit, &reservation, None).await
    }
}

/// One upsert takes a unit, and returns the time from which the caller can tell what remains.
#[derive(Clone)]
pub struct HandWrittenBucket {
    pub pool: Pool,
    table: Arc<str>,
    upsert: Arc<str>,
}

impl HandWrittenBucket {
    pub async fn create(database: Database, url: &str) -> Result<Self> {
        let pool = Pool::connect(database, url).await?;
        let (table, (text, options)) = (unique_prefix() + "buckets", text_and_options(database));
        // `value` counts the checks, for the final total, as a counter's version does on our side.
        let columns =
            format!("id {text} PRIMARY KEY, full_at BIGINT NOT NULL, value BIGINT NOT NULL");
        (pool.execute(format!("CREATE TABLE {table} ({columns}) {options}"))).await?;
        let unit = 1_000_000_000 / UNITS_A_SECOND;
        let slack = (BURST - 1) * unit;
        let upsert = match database {
            Database::Postgres => format!(
                "INSERT INTO {table} AS t VALUES ($1, $2 + {unit}, 1) ON CONFLICT (id) DO UPDATE \
                 SET full_at = GREATEST(t.full_at, $2) + {unit}, value = t.value + 1 \
                 WHERE t.full_at <= $2 + {slack} RETURNING full_at"
            ),
            // A refusal would be an error, as NULL is not allowed.
            _ => format!(
                "INSERT INTO {table} VALUES (?, ? + {unit}, 1) ON DUPLICATE KEY UPDATE value = value + 1, \
                 full_at = IF(full_at + {unit} <= VALUES(full_at) + {slack}, \
                     GREATEST(full_at + {unit}, VALUES(full_at)), NULL) RETURNING full_at"
            ),
        };
        Ok(Self {
            pool,
            table: table.into(),
            upsert: upsert.into(),
        })
    }

    pub async fn total(&self) -> Result<i64> {
        self.pool.sum_of_values(&self.table).await
    }
}

impl Operation for HandWrittenBucket {
    async fn run(&self, _: usize) -> Result<()> {
        let (sql, now) = (AssertSqlSafe(self.upsert.clone()), now()?.as_nanos() as i64);
        let full_at: Option<i64> = on_pool!(&self.pool, pool => {
            let rows = sqlx::query(sql).bind(ID).bind(now).fetch_all(pool).await?;
            rows.first().map(|row| row.try_get(0)).transpose()?
        });
        ensure!(full_at > Some(now), "the baseline was refused");
        Ok(())
    }
}
