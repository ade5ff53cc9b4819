//! Backs the store's tables up, and later puts them back under the running clients.

use counter_core::Key;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{
    failure::Failure,
    subject::{Database, Place},
};

const TABLES: [&str; 7] = [
    "meta", "values", "members", "tokens", "writers", "holds", "sweep",
];

pub struct Backup<'a> {
    database: Database,
    url: &'a str,
    live: &'a str,
    saved: String,
}

impl<'a> Backup<'a> {
    pub async fn take(database: Database, place: &'a Place) -> Result<Self, Failure> {
        let (url, live) = (place.database_url(), place.prefix());
        let saved = format!("{live}b_");
        let backup = Self {
            database,
            url,
            live,
            saved,
        };
        let saved = &backup.saved;
        let create = TABLES.map(|it| {
            format!(
                "CREATE TABLE IF NOT EXISTS {saved}{it} AS SELECT * FROM {live}{it} WHERE 1 = 0;"
            )
        });
        let script = create.concat() + &backup.copying(live, saved, "");
        backup.run(script).await?;
        Ok(backup)
    }

    /// Returns the units that this took from each counter.
    pub async fn restore(self) -> Result<Vec<(Key, i64)>, Failure> {
        let (now, then) = (
            format!("{}values", self.live),
            format!("{}values", self.saved),
        );
        let differences = format!(
            "SELECT name, period, id, {now}.value - COALESCE({then}.value, 0) \
             FROM {now} LEFT JOIN {then} USING (name, period, id);"
        );
        self.run(self.copying(&self.saved, self.live, &differences))
            .await
    }

    /// One transaction that has every table to itself, so that it sees and makes one moment.
    fn copying(&self, from: &str, to: &str, first: &str) -> String {
        let all = |suffix: &str| {
            let both = TABLES.map(|it| format!("{from}{it}{suffix}, {to}{it}{suffix}"));
            both.join(", ")
        };
        let (begin, with_ids) = match self.database {
            Database::Sqlite => ("BEGIN IMMEDIATE".to_owned(), ""),
            database if database.is_postgres() => (
                format!("BEGIN; LOCK {}", all("")),
                "OVERRIDING SYSTEM VALUE",
            ),
            _ => (
                format!("SET autocommit = 0; LOCK TABLES {}", all(" WRITE")),
                "",
            ),
        };
        let copies = TABLES.map(|it| {
            format!(
                "DELETE FROM {to}{it}; INSERT INTO {to}{it} {with_ids} SELECT * FROM {from}{it};"
            )
        });
        format!("{begin}; {first} {} COMMIT", copies.concat())
    }

    async fn run(&self, script: String) -> Result<Vec<(Key, i64)>, Failure> {
        macro_rules! rows_from {
            ($driver:ty) => {{
                let mut connection = <$driver>::connect(self.url).await?;
                let rows = sqlx::raw_sql(AssertSqlSafe(script))
                    .fetch_all(&mut connection)
                    .await?;
                let counters = rows.iter().map(|row| {
                    let [name, period, id]: [&str; 3] = [0, 1, 2].map(|at| row.get_unchecked(at));
                    Ok((Key::from_parts(name, period, id)?, row.get_unchecked(3)))
                });
                counters.collect()
            }};
        }
        match self.database {
            Database::Sqlite => rows_from!(SqliteConnection),
            database if database.is_postgres() => rows_from!(PgConnection),
            Database::Mariadb => rows_from!(MySqlConnection),
            _ => Err("only a SQL database has tables to back up".into()),
        }
    }
}
