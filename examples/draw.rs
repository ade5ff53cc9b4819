//! A prize draw. Each entry's row and its counters commit in one transaction, and the entrants
//! from before there were counters are backfilled while people enter.
//!
//! ```sh
//! cargo run --example draw --features sqlite
//! COUNTER_DB=postgres://… COUNTER_CACHE=redis://… cargo run --example draw --features sqlite,postgres,redis
//! ```

use std::{error::Error, time::SystemTime};

use counter_store::{
    Batch, Config, Counters, Key, MinorUnits, Reason, Receipt, Recount, Selection, SqlStore,
};
use futures_util::future::{try_join, try_join_all};
use sqlx::{AssertSqlSafe, Pool, QueryBuilder};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULT_URL: &str = "sqlite://draw.db";
/// Stock and payout in cents.
const PRIZES: [(i64, i64); 2] = [(2, 10_000), (10, 550)];
const EARLY_ENTRANTS: i64 = 40;
const ENTRANTS: i64 = 200;

/// An application has one of these. The example takes whichever its URL names.
enum Database {
    #[cfg(feature = "sqlite")]
    Sqlite(Pool<sqlx::Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(Pool<sqlx::Postgres>),
    #[cfg(feature = "mysql")]
    Mysql(Pool<sqlx::MySql>),
}

macro_rules! on_pool {
    ($database:expr, $pool:ident => $body:expr) => {
        match $database {
            #[cfg(feature = "sqlite")]
            Database::Sqlite($pool) => $body,
            #[cfg(feature = "postgres")]
            Database::Postgres($pool) => $body,
            #[cfg(feature = "mysql")]
            Database::Mysql($pool) => $body,
        }
    };
}

struct Draw {
    id: i64,
    database: Database,
    counters: Counters,
    sql: SqlStore,
}

impl Draw {
    /// Every fifth person is drawn for a prize, and wins it if there is stock left.
    async fn enter(&self, person: i64) -> Result<()> {
        let prize = (person % 5 == 0).then_some(person as usize % PRIZES.len());
        if self.try_to_enter(person, prize).await? == Some(Reason::Cap) {
            self.try_to_enter(person, None).await?;
        }
        Ok(())
    }

    async fn try_to_enter(&self, person: i64, prize: Option<usize>) -> Result<Option<Reason>> {
        let mut batch = Batch::new().join(&self.key("entrants")?, person.to_string());
        if let Some(prize) = prize {
            let (stock, cents) = PRIZES[prize];
            batch = batch
                .add_capped(
                    &Key::new("taken", format!("{}/{prize}", self.id))?,
                    1,
                    stock,
                )
                .add(&self.key("winners")?, 1)
                .add(&self.key("payout")?, cents);
        }
        let cents = prize.map_or(0, |prize| PRIZES[prize].1);
        let receipt: Receipt = on_pool!(&self.database, pool => {
            let mut transaction = pool.begin().await?;
            let receipt = self.sql.apply_in(&mut transaction, batch).await?;
            if receipt.outcome().is_applied() {
                let mut insert = QueryBuilder::new("INSERT INTO draw_entries ");
                insert.push_values([()], |mut row, ()| {
                    row.push_bind(self.id).push_bind(person);
                    row.push_bind(prize.map(|prize| prize as i64)).push_bind(cents);
                });
                insert.build().execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            receipt
        });
        let refusal = receipt.outcome().reason();
        self.counters.refresh(receipt).await?;
        Ok(refusal)
    }

    /// Sets every counter right from the rows, and tells how many were wrong.
    async fn reconcile(&self) -> Result<usize> {
        let rows = format!("FROM draw_entries WHERE draw = {}", self.id);
        let of_key = |name, total| {
            Result::Ok(Recount::of_key(
                &self.key(name)?,
                format!("SELECT {total} {rows}"),
            ))
        };
        let mut recounts = vec![
            of_key("entrants", "COUNT(*)")?,
            of_key("winners", "COUNT(prize)")?,
            of_key("payout", "SUM(cents)")?,
        ];
        for prize in 0..PRIZES.len() {
            let taken = Key::new("taken", format!("{}/{prize}", self.id))?;
            let query = format!("SELECT COUNT(*) {rows} AND prize = {prize}");
            recounts.push(Recount::of_key(&taken, query));
        }
        let mut corrections = 0;
        for recount in &recounts {
            for correction in self.sql.reconcile(recount).await? {
                let by = correction.after() - correction.before();
                println!("corrected {} by {by}", correction.key().name());
                self.counters
                    .store()
                    .refresh(&[correction.key().clone()])
                    .await?;
                corrections += 1;
            }
        }
        Ok(corrections)
    }

    fn key(&self, name: &str) -> Result<Key> {
        Ok(Key::new(name, self.id)?)
    }

    async fn execute(&self, sql: String) -> Result<()> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        Ok(on_pool!(&self.database, pool => sql.execute(pool).await.map(drop))?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (counters, sql) = Config::from_env_or(DEFAULT_URL)?.open_with_sql().await?;
    let url = std::env::var("COUNTER_DB")
        .ok()
        .filter(|url| !url.is_empty());
    let database = match url.as_deref().unwrap_or(DEFAULT_URL) {
        #[cfg(feature = "sqlite")]
        url if url.starts_with("sqlite") => Database::Sqlite(Pool::connect(url).await?),
        #[cfg(feature = "postgres")]
        url if url.starts_with("postgres") => Database::Postgres(Pool::connect(url).await?),
        #[cfg(feature = "mysql")]
        url if url.starts_with('m') => Database::Mysql(Pool::connect(url).await?),
        _ => return Err("the draw needs a SQL database".into()),
    };
    let id = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
    let draw = Draw {
        id,
        database,
        counters,
        sql,
    };

    // The application as it was: rows, and no counters.
    let columns =
        "draw BIGINT, person BIGINT, prize BIGINT, cents BIGINT, PRIMARY KEY (draw, person)";
    draw.execute(format!(
        "CREATE TABLE IF NOT EXISTS draw_entries ({columns})"
    ))
    .await?;
    let early = Vec::from_iter((0..EARLY_ENTRANTS).map(|person| person.to_string()));
    let rows = Vec::from_iter(
        early
            .iter()
            .map(|person| format!("({id}, {person}, NULL, 0)")),
    );
    draw.execute(format!(
        "INSERT INTO draw_entries VALUES {}",
        rows.join(", ")
    ))
    .await?;

    // Members first, so that nobody from before can enter again. Then everybody tries twice.
    draw.counters
        .import_members(&draw.key("entrants")?, &early)
        .await?;
    let crowd = async |_| {
        for person in 0..ENTRANTS {
            draw.enter(person).await?;
        }
        Ok(())
    };
    try_join(try_join_all([(); 2].map(crowd)), draw.reconcile()).await?;

    let keys = [
        draw.key("entrants")?,
        draw.key("winners")?,
        draw.key("payout")?,
    ];
    let values = draw.counters.get_many(&keys).await?;
    let payout = MinorUnits::new(2)?.format(values[2]);
    println!(
        "{} entrants, {} winners, {payout} paid",
        values[0], values[1]
    );
    let prizes = Selection::new("taken").with_prefix(format!("{id}/"));
    for (taken, (stock, _)) in draw.counters.list(&prizes).await?.iter().zip(PRIZES) {
        println!("{} of {stock} taken", taken.value());
    }
    println!("audit: {} corrections", draw.reconcile().await?);
    Ok(draw.counters.close().await?)
}
