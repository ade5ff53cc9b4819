//! Caps, members and tokens as a good engineer writes them, with the fewest round trips.

use std::{fmt, sync::Arc};

use anyhow::{Result, bail, ensure};
use sqlx::{AssertSqlSafe, MySqlConnection, PgConnection};

use crate::{bench::Database, hand_written::Pool};

/// No run reaches it.
pub const CAP: i64 = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Add,
    Capped,
    Join,
    Token,
}

impl Call {
    pub const ALL: [Self; 4] = [Self::Add, Self::Capped, Self::Join, Self::Token];

    fn has_row_of_its_own(self) -> bool {
        matches!(self, Self::Join | Self::Token)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["add", "capped", "join", "token"][*self as usize])
    }
}

#[derive(Clone)]
pub struct HandWrittenCalls {
    pub pool: Pool,
    counts: Arc<str>,
    /// For each call, the statement that counts.
    upserts: [Arc<str>; 4],
    /// On MariaDB, which has no inserts in a `WITH`: those of a member and of a token.
    inserts: [Arc<str>; 2],
}

impl HandWrittenCalls {
    /// Makes the tables that start with `prefix`, unless they exist.
    pub async fn open(database: Database, url: &str, prefix: &str) -> Result<Self> {
        let pool = Pool::connect(database, url).await?;
        let [counts, members, tokens] =
            ["counts", "members", "tokens"].map(|it| format!("{prefix}{it}"));
        let (text, options) = match database {
            Database::Postgres => ("text COLLATE \"C\"", "WITH (fillfactor = 50)"),
            _ => ("VARBINARY(255)", ""),
        };
        let create = "CREATE TABLE IF NOT EXISTS";
        pool.execute(format!(
            "{create} {counts} (id {text} PRIMARY KEY, value BIGINT NOT NULL) {options}; \
             {create} {members} (id {text}, member {text}, PRIMARY KEY (id, member)); \
             {create} {tokens} (token {text} PRIMARY KEY, id {text})"
        ))
        .await?;
        let upserts = match database {
            Database::Postgres => {
                let add = format!("ON CONFLICT (id) DO UPDATE SET value = {counts}.value + 1");
                let once = |table: &str, row: &str| {
                    format!(
                        "WITH new AS (INSERT INTO {table} VALUES ({row}) ON CONFLICT DO NOTHING RETURNING id) \
                         INSERT INTO {counts} SELECT id, 1 FROM new {add} RETURNING value"
                    )
                };
                let insert = format!("INSERT INTO {counts} VALUES ($1, 1) {add}");
                [
                    format!("{insert} RETURNING value"),
                    format!("{insert} WHERE {counts}.value < {CAP} RETURNING value"),
                    once(&members, "$1, $2"),
                    once(&tokens, "$2, $1"),
                ]
            }
            _ => {
                let insert =
                    format!("INSERT INTO {counts} VALUES (?, 1) ON DUPLICATE KEY UPDATE value =");
                let add = format!("{insert} value + 1 RETURNING value");
                // A refusal would be an error, as NULL is not allowed.
                let capped = format!("{insert} IF(value < {CAP}, value + 1, NULL) RETURNING value");
                [add.clone(), capped, add.clone(), add]
            }
        };
        let inserts = [(members, "member"), (tokens, "token")].map(|(table, column)| {
            format!("INSERT IGNORE INTO {table} (id, {column}) VALUES (?, ?)").into()
        });
        Ok(Self {
            pool,
            counts: counts.into(),
            upserts: upserts.map(Arc::from),
            inserts,
        })
    }

    /// Counts 1 for `id`. `unique` is the member or the token.
    pub async fn run(
        &self,
        call: Call,
        id: &str,
        unique: &str,
        is_in_transaction: bool,
    ) -> Result<()> {
        match &self.pool {
            Pool::Postgres(pool) if is_in_transaction => {
                let mut transaction = pool.begin().await?;
                self.on_postgres(&mut transaction, call, id, unique).await?;
                Ok(transaction.commit().await?)
            }
            Pool::Postgres(pool) => {
                self.on_postgres(&mut *pool.acquire().await?, call, id, unique)
                    .await
            }
            Pool::Mariadb(pool) if is_in_transaction || call.has_row_of_its_own() => {
                let mut transaction = pool.begin().await?;
                self.on_mariadb(&mut transaction, call, id, unique).await?;
                Ok(transaction.commit().await?)
            }
            Pool::Mariadb(pool) => {
                self.on_mariadb(&mut *pool.acquire().await?, call, id, unique)
                    .await
            }
            Pool::Sqlite(_) => bail!("these calls are compared on servers only"),
        }
    }

    async fn on_postgres(
        &self,
        on: &mut PgConnection,
        call: Call,
        id: &str,
        unique: &str,
    ) -> Result<()> {
        let mut upsert = sqlx::query(AssertSqlSafe(self.upserts[call as usize].clone())).bind(id);
        if call.has_row_of_its_own() {
            upsert = upsert.bind(unique);
        }
        ensure!(
            upsert.fetch_all(on).await?.len() == 1,
            "the baseline was refused"
        );
        Ok(())
    }

    async fn on_mariadb(
        &self,
        on: &mut MySqlConnection,
        call: Call,
        id: &str,
        unique: &str,
    ) -> Result<()> {
        if call.has_row_of_its_own() {
            let insert = AssertSqlSafe(self.inserts[usize::from(call == Call::Token)].clone());
            let inserted = sqlx::query(insert)
                .bind(id)
                .bind(unique)
                .execute(&mut *on)
                .await?;
            ensure!(inserted.rows_affected() == 1, "the baseline was refused");
        }
        let upsert = sqlx::query(AssertSqlSafe(self.upserts[call as usize].clone()));
        Ok(upsert.bind(id).fetch_all(on).await.map(drop)?)
    }

    pub async fn total(&self) -> Result<i64> {
        self.pool.sum_of_values(&self.counts).await
    }
}
