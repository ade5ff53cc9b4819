//! A prize draw. Each entry's row and its counters commit in one transaction, and the entrants
//! from before there were counters are backfilled while people enter.
//!
//! ```sh
//! cargo run --example draw --features sqlite
//! COUNTER_DB=postgres://… COUNTER_CACHE=redis://… cargo run --example draw --features sqlite,postgres,redis
//! cargo run --example draw --features sea-orm-sqlite -- sea-orm 7
//! ```
//!
//! The arguments are the driver and the draw's number. Kill a draw at any moment, and start it
//! again under its number: it goes on, and its counters still match its rows.

#[cfg(any(
    feature = "sea-orm-mysql",
    feature = "sea-orm-postgres",
    feature = "sea-orm-sqlite"
))]
#[path = "draw/with_sea_orm.rs"]
mod with_sea_orm;
#[path = "draw/with_sqlx.rs"]
mod with_sqlx;

use std::{env, error::Error, time::SystemTime};

use counter_store::{
    Batch, Config, Counters, Key, MinorUnits, Reason, Receipt, Recount, Selection, SqlStore,
};
use futures_util::future::try_join3;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULT_URL: &str = "sqlite://draw.db";
/// Stock and payout in cents.
const PRIZES: [(i64, i64); 2] = [(2, 10_000), (10, 550)];
const EARLY_ENTRANTS: usize = 40;
const ENTRANTS: usize = 200;
const PAGE: usize = 5;

/// All that the draw asks of a driver. Its statements hold only numbers, so they need no parameters.
trait Database {
    async fn run(&self, statement: String) -> Result<()>;

    /// Applies the batch and, unless that is refused, inserts the row, in one transaction.
    async fn count_and_insert(
        &self,
        sql: &SqlStore,
        batch: Batch,
        insert: String,
    ) -> Result<Receipt>;
}

struct Draw {
    id: i64,
    counters: Counters,
    sql: SqlStore,
}

fn guest(person: usize) -> String {
    format!("guest-{person}")
}

impl Draw {
    async fn hold(&self, database: impl Database) -> Result<()> {
        self.adopt(&database).await?;
        // Everybody tries twice.
        let crowd = || self.enter_everybody(&database);
        try_join3(crowd(), crowd(), self.reconcile()).await?;
        self.print_totals().await?;
        self.print_winners().await?;
        self.erase(&database, 45).await?;
        self.print_winners().await?;
        println!("audit: {} corrections", self.reconcile().await?);
        Ok(self.counters.close().await?)
    }

    /// Makes the rows of a time without counters, and imports their people, who must not enter again.
    async fn adopt(&self, database: &impl Database) -> Result<()> {
        let (id, early) = (self.id, 0..EARLY_ENTRANTS);
        let columns =
            "draw BIGINT, person BIGINT, prize BIGINT, cents BIGINT, UNIQUE (draw, person)";
        let rows = Vec::from_iter(
            early
                .clone()
                .map(|person| format!("({id}, {person}, NULL, 0)")),
        );
        for statement in [
            format!("CREATE TABLE IF NOT EXISTS draw_tickets ({columns})"),
            format!("DELETE FROM draw_tickets WHERE draw = {id} AND person < {EARLY_ENTRANTS}"),
            format!("INSERT INTO draw_tickets VALUES {}", rows.join(", ")),
        ] {
            database.run(statement).await?;
        }
        let (entrants, early) = (self.key("entrants")?, Vec::from_iter(early.map(guest)));
        self.counters.import_members(&entrants, &early).await?;
        Ok(())
    }

    /// Every fifth person is drawn for a prize, and wins it if there is stock left.
    async fn enter_everybody(&self, database: &impl Database) -> Result<()> {
        for person in 0..ENTRANTS {
            let prize = (person % 5 == 0).then_some(person % PRIZES.len());
            if self.enter(database, person, prize).await? == Some(Reason::Cap) {
                self.enter(database, person, None).await?;
            }
        }
        Ok(())
    }

    /// Tells why, if the entry is refused.
    async fn enter(
        &self,
        database: &impl Database,
        person: usize,
        prize: Option<usize>,
    ) -> Result<Option<Reason>> {
        let mut batch = Batch::new().join(&self.key("entrants")?, guest(person));
        let mut winnings = "NULL, 0".to_owned();
        if let Some(prize) = prize {
            let (stock, cents) = PRIZES[prize];
            batch = batch
                .add_capped(&self.taken(prize)?, 1, stock)
                .join(&self.key("winners")?, guest(person))
                .add(&self.key("payout")?, cents);
            winnings = format!("{prize}, {cents}");
        }
        let insert = format!(
            "INSERT INTO draw_tickets VALUES ({}, {person}, {winnings})",
            self.id
        );
        let receipt = database.count_and_insert(&self.sql, batch, insert).await?;
        let refusal = receipt.outcome().reason();
        self.counters.refresh(receipt).await?;
        Ok(refusal)
    }

    async fn print_totals(&self) -> Result<()> {
        let keys = [
            self.key("entrants")?,
            self.key("winners")?,
            self.key("payout")?,
        ];
        let values = self.counters.get_many(&keys).await?;
        let payout = MinorUnits::new(2)?.format(values[2]);
        println!(
            "{} entrants, {} winners, {payout} paid",
            values[0], values[1]
        );
        let prizes = Selection::new("taken").with_prefix(format!("{}/", self.id));
        for (taken, (stock, _)) in self.counters.list(&prizes).await?.iter().zip(PRIZES) {
            println!("{} of {stock} taken", taken.value());
        }
        Ok(())
    }

    async fn print_winners(&self) -> Result<()> {
        let (winners, mut last) = (self.key("winners")?, None);
        loop {
            let page = self.counters.members_page(&winners, last.as_deref(), PAGE);
            let mut page = page.await?;
            if page.is_empty() {
                return Ok(());
            }
            println!("winners: {}", page.join(" "));
            last = page.pop();
        }
    }

    /// Forgets who somebody was, in every draw. Their tickets stay, so the totals do too.
    async fn erase(&self, database: &impl Database, person: usize) -> Result<()> {
        let update = format!("UPDATE draw_tickets SET person = NULL WHERE person = {person}");
        database.run(update).await?;
        let erased = self.counters.erase_member(&guest(person), None).await?;
        println!("erased {} from {erased} counters", guest(person));
        Ok(())
    }

    /// Sets every counter right from the rows, and tells how many were wrong.
    async fn reconcile(&self) -> Result<usize> {
        let mut totals = vec![
            (self.key("entrants")?, "COUNT(*)".to_owned()),
            (self.key("winners")?, "COUNT(prize)".to_owned()),
            (self.key("payout")?, "SUM(cents)".to_owned()),
        ];
        for prize in 0..PRIZES.len() {
            totals.push((
                self.taken(prize)?,
                format!("COUNT(CASE prize WHEN {prize} THEN 1 END)"),
            ));
        }
        let mut corrections = 0;
        for (key, total) in totals {
            let query = format!("SELECT {total} FROM draw_tickets WHERE draw = {}", self.id);
            if let [correction] = &*self.sql.reconcile(&Recount::of_key(&key, query)).await? {
                let by = correction.after() - correction.before();
                println!("corrected {} by {by}", key.name());
                self.counters.store().refresh(&[key]).await?;
                corrections += 1;
            }
        }
        Ok(corrections)
    }

    fn key(&self, name: &str) -> Result<Key> {
        Ok(Key::new(name, self.id)?)
    }

    fn taken(&self, prize: usize) -> Result<Key> {
        Ok(Key::new("taken", format!("{}/{prize}", self.id))?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let driver = env::args().nth(1).unwrap_or("sqlx".into());
    let id = match env::args().nth(2) {
        Some(number) => number
            .parse()
            .map_err(|_| "the second argument must be the draw's number")?,
        None => SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64,
    };
    let (counters, sql) = Config::from_env_or(DEFAULT_URL)?.open_with_sql().await?;
    let draw = Draw { id, counters, sql };

    let url = env::var("COUNTER_DB").ok().filter(|url| !url.is_empty());
    let url = url.as_deref().unwrap_or(DEFAULT_URL);
    match (&*driver, url.split(':').next().unwrap_or_default()) {
        ("sqlx", "sqlite") => draw.hold(sqlx::SqlitePool::connect(url).await?).await,
        #[cfg(feature = "postgres")]
        ("sqlx", "postgres" | "postgresql") => draw.hold(sqlx::PgPool::connect(url).await?).await,
        #[cfg(feature = "mysql")]
        ("sqlx", "mysql" | "mariadb") => draw.hold(sqlx::MySqlPool::connect(url).await?).await,
        #[cfg(any(feature = "sea-orm-mysql", feature = "sea-orm-postgres", feature = "sea-orm-sqlite"))]
        ("sea-orm", _) => draw.hold(sea_orm::Database::connect(url).await?).await,
        (_, scheme) => Err(format!(
            "this build has no driver {driver:?} for {scheme}; try sqlx, or sea-orm with its feature"
        ).into()),
    }
}
