//! A fresh store on each database, and an application's own connection to it.

use std::time::Duration;

use counter_check::{
    servers::{Kind, shared_url, unique_prefix},
    suite::{Process, Subject},
};
use counter_core::{Batch, Counters, Key, Outcome, Result};
use counter_sql::{SqlConfig, SqlStore};
use sqlx::{AssertSqlSafe, Connection, Row};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
    Mysql,
}

/// Makes a test of each function for each of the databases named. `postgres` runs through PgBouncer
/// too, and `mysql` on Oracle's MySQL too.
macro_rules! on_databases {
    ($tests:tt on $($database:ident),+) => { $(crate::databases::on_databases!(@$database $tests);)+ };
    (@sqlite [$($test:ident),+ $(,)?]) => {
        mod sqlite { $(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() { super::$test(crate::databases::Place::sqlite()).await }
        )+ }
    };
    (@postgres $tests:tt) => {
        crate::databases::on_databases!(@on postgres, Postgres, "needs PostgreSQL", $tests);
        crate::databases::on_databases!(@on pgbouncer, PgBouncer, "needs PgBouncer", $tests);
    };
    (@mysql $tests:tt) => {
        crate::databases::on_databases!(@on mysql, Mysql, "needs MariaDB or MySQL", $tests);
        crate::databases::on_databases!(@on oracle_mysql, OracleMysql, "needs Oracle's MySQL", $tests);
    };
    (@on $module:ident, $kind:ident, $why:literal, [$($test:ident),+ $(,)?]) => {
        mod $module { $(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = $why]
            async fn $test() {
                super::$test(crate::databases::Place::shared(counter_check::servers::Kind::$kind)).await
            }
        )+ }
    };
}
pub(crate) use on_databases;

/// Where a test keeps its tables.
pub struct Place {
    pub database: Database,
    /// For the store.
    pub url: String,
    /// For the application, past any pooler.
    pub direct: String,
    pub prefix: String,
    pub folder: TempDir,
}

impl Place {
    pub fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
        Self {
            folder,
            ..Self::at(&url)
        }
    }

    pub fn shared(kind: Kind) -> Self {
        match kind {
            Kind::PgBouncer => Self {
                direct: shared_url(Kind::Postgres),
                ..Self::at(&shared_url(kind))
            },
            _ => Self::at(&shared_url(kind)),
        }
    }

    pub fn at(url: &str) -> Self {
        let database = match url.split_once(':').unwrap().0 {
            "sqlite" => Database::Sqlite,
            "mysql" | "mariadb" => Database::Mysql,
            _ => Database::Postgres,
        };
        Self {
            database,
            url: url.to_owned(),
            direct: url.to_owned(),
            prefix: unique_prefix(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// The deadline is long, so that a busy test machine fails no call.
    pub fn config_via(&self, url: &str) -> SqlConfig {
        SqlConfig::new(url)
            .table_prefix(&self.prefix)
            .deadline(Duration::from_secs(60))
    }

    pub fn config(&self) -> SqlConfig {
        self.config_via(&self.url)
    }

    pub async fn open(&self) -> (SqlStore, Counters) {
        open(self.config()).await
    }

    /// A connection of the application's.
    pub async fn application(&self) -> Application {
        let (url, prefix) = (&self.direct, self.prefix.clone());
        let link = match self.database {
            Database::Sqlite => Link::Sqlite(sqlx::SqliteConnection::connect(url).await.unwrap()),
            Database::Postgres => Link::Postgres(sqlx::PgConnection::connect(url).await.unwrap()),
            Database::Mysql => Link::Mysql(sqlx::MySqlConnection::connect(url).await.unwrap()),
        };
        Application { link, prefix }
    }

    /// Starts a transaction at the server's default isolation.
    pub async fn begin(&self) -> Transaction {
        let (url, prefix) = (&self.direct, self.prefix.clone());
        let open = match self.database {
            Database::Sqlite => Open::Sqlite(begin(url).await),
            Database::Postgres => Open::Postgres(begin(url).await),
            Database::Mysql => Open::Mysql(begin(url).await),
        };
        Transaction { open, prefix }
    }

    pub async fn count(&self, table: &str) -> i64 {
        let sql = format!("SELECT COUNT(*) FROM @{table}");
        self.application().await.number(&sql).await
    }
}

async fn begin<DB: sqlx::Database>(url: &str) -> sqlx::Transaction<'static, DB> {
    sqlx::Pool::connect_lazy(url)
        .unwrap()
        .begin()
        .await
        .unwrap()
}

pub async fn open(config: SqlConfig) -> (SqlStore, Counters) {
    let store = SqlStore::open(config).await.unwrap();
    (store.clone(), Counters::new(store))
}

pub async fn subject(place: Place) -> Subject {
    let config = place.config();
    let opener = move |process: Process| {
        let config = config.clone();
        async move { Ok(process.link(Counters::new(SqlStore::open(config).await?))) }
    };
    Subject::new(opener).keep(place)
}

/// Why the store does not open.
pub async fn refusal(config: SqlConfig) -> String {
    SqlStore::open(config)
        .await
        .unwrap_err()
        .message()
        .to_owned()
}

/// Waits until `is_so`, and fails the test if that takes a minute.
pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let started = std::time::Instant::now();
    while !is_so().await {
        assert!(started.elapsed() < Duration::from_secs(60), "never: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The URL with one more option.
pub fn with_option(url: &str, option: &str) -> String {
    format!("{url}{}{option}", if url.contains('?') { '&' } else { '?' })
}

/// The URL with another `user` or `user:password`.
pub fn as_user(url: &str, login: &str) -> String {
    let (scheme, _) = url.split_once("://").unwrap();
    format!("{scheme}://{login}@{}", url.rsplit_once('@').unwrap().1)
}

pub fn key(id: impl std::fmt::Display) -> Key {
    Key::new("n", id).unwrap()
}

/// In the SQL given to these, `@` stands for the table prefix, and `~` for `@`.
pub struct Application {
    link: Link,
    prefix: String,
}

enum Link {
    Sqlite(sqlx::SqliteConnection),
    Postgres(sqlx::PgConnection),
    Mysql(sqlx::MySqlConnection),
}

pub struct Transaction {
    open: Open,
    prefix: String,
}

enum Open {
    Sqlite(sqlx::Transaction<'static, sqlx::Sqlite>),
    Postgres(sqlx::Transaction<'static, sqlx::Postgres>),
    Mysql(sqlx::Transaction<'static, sqlx::MySql>),
}

macro_rules! either {
    ($kind:ident, $value:expr, $name:ident => $body:expr) => {
        match $value {
            $kind::Sqlite($name) => $body,
            $kind::Postgres($name) => $body,
            $kind::Mysql($name) => $body,
        }
    };
}

fn expand(sql: &str, prefix: &str) -> String {
    sql.replace('@', prefix).replace('~', "@")
}

impl Application {
    pub async fn run(&mut self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(expand(sql, &self.prefix)));
        either!(Link, &mut self.link, link => sql.execute(link).await.map(drop)).unwrap();
    }

    pub async fn number(&mut self, sql: &str) -> i64 {
        let sql = sqlx::raw_sql(AssertSqlSafe(expand(sql, &self.prefix)));
        either!(Link, &mut self.link, link => sql.fetch_one(link).await.unwrap().get_unchecked(0))
    }
}

impl Transaction {
    pub async fn run(&mut self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(expand(sql, &self.prefix)));
        either!(Open, &mut self.open, open => sql.execute(&mut **open).await.map(drop)).unwrap();
    }

    pub async fn apply(&mut self, store: &SqlStore, batch: Batch) -> Result<Outcome> {
        let receipt = either!(Open, &mut self.open, open => store.apply_in(open, batch).await)?;
        Ok(receipt.outcome().clone())
    }

    pub async fn record(&mut self, store: &SqlStore, key: &Key, delta: i64) -> Result<()> {
        either!(Open, &mut self.open, open => store.record_in(open, key, delta).await)
    }

    pub async fn get(&mut self, store: &SqlStore, key: &Key) -> Result<i64> {
        either!(Open, &mut self.open, open => store.get_in(open, key).await)
    }

    pub async fn commit(self) {
        either!(Open, self.open, open => open.commit().await).unwrap();
    }

    pub async fn rollback(self) {
        either!(Open, self.open, open => open.rollback().await).unwrap();
    }
}
