//! A view of the counters and an index on one name's values, which exist only if the user asks.

use std::time::Duration;

use counter_core::{
    Error, ErrorKind, Result, Scan, Selection,
    commit::{Failure, Step, retrying},
    protocol::{Scheme, TokioClock, timeout},
};
use tokio::time::{Instant, sleep};

use crate::{
    SqlStore,
    link::{Link, rows},
    pool::Pool,
    scan::{counters_of, top_statement},
    tables::Layout,
};

const LONGEST_BUILD: Duration = Duration::from_secs(60 * 60);
/// MySQL's writers queue up behind a change that waits for its lock, so they get time between tries.
const PAUSE_FOR_WRITERS: Duration = Duration::from_secs(2);
/// With the longest table prefix, such a name still fits PostgreSQL's 63 bytes.
const READABLE_NAME_BYTES: usize = 19;

impl SqlStore {
    /// Makes the view `counter_counts` (with the store's table prefix), for joins with your own
    /// tables. It has a row for each counter that exists, with the columns `name`, `period`, `id`,
    /// `value`, `integer_id` and `text_id`. Safe to repeat.
    ///
    /// # Errors
    /// If the account may not make it, or the database fails.
    pub async fn create_view(&self) -> Result<()> {
        self.change(Change::Run(self.view_sql().0)).await
    }

    /// Drops that view, if it is there.
    pub async fn drop_view(&self) -> Result<()> {
        self.change(Change::Run(self.view_sql().1)).await
    }

    /// The statements that make and drop the view, for those who run their own migrations.
    pub fn view_sql(&self) -> (String, String) {
        view(self.pool().layout())
    }

    /// Makes an index on the values of one name, so that [`top`](counter_core::Counters::top) and
    /// queries on the [view](Self::create_view) read only the rows that they return. Safe to repeat.
    ///
    /// The index makes writes cost more, on PostgreSQL those of other names too. MySQL has one
    /// index for all names. Writes go on while it is built, except on SQLite.
    ///
    /// # Errors
    /// If the account may not make it, the database fails, or it takes more than an hour.
    pub async fn create_index(&self, name: &str) -> Result<()> {
        let index = Index::new(self.pool().layout(), name)?;
        self.change(Change::Create(index)).await
    }

    /// Drops that index, if it is there. On MySQL all names lose it.
    pub async fn drop_index(&self, name: &str) -> Result<()> {
        let index = Index::new(self.pool().layout(), name)?;
        self.change(Change::Drop(index)).await
    }

    /// The statements that make and drop the index. Neither may run inside a transaction.
    ///
    /// # Errors
    /// If the name breaks the [limits](counter_core::limits).
    pub fn index_sql(&self, name: &str) -> Result<(String, String)> {
        Index::new(self.pool().layout(), name).map(|it| (it.create, it.drop))
    }

    /// The statement of a `top`, for tests of its plan. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn protocol_top_statement(&self, scan: &Scan) -> String {
        top_statement(self.pool().layout(), scan)
    }

    async fn change(&self, change: Change) -> Result<()> {
        self.check_open()?;
        let made = timeout(
            &TokioClock::default(),
            LONGEST_BUILD,
            change.make(self.pool()),
        )
        .await;
        self.note(made.unwrap_or_else(|| {
            let message = "the change took more than an hour; it is safe to repeat";
            Err(Error::new(ErrorKind::OutcomeUnknown, message))
        }))
    }
}

/// Only an id in an integer's one spelling has an `integer_id`, so `007` joins no row of 7. Each
/// `CASE` keeps the next cast from failing.
fn view(layout: &Layout) -> (String, String) {
    let ([view, values], least, most) = (layout.tables(["counts", "values"]), i64::MIN, i64::MAX);
    let (create, integer, text) = match layout.dialect.scheme {
        Scheme::Postgres => (
            "CREATE OR REPLACE VIEW",
            format!(
                "CASE WHEN id ~ '^(0|-?[1-9][0-9]{{0,18}})$' THEN\n        \
                 CASE WHEN id::numeric BETWEEN {least} AND {most} THEN id::bigint END END"
            ),
            // Under our own collation, a join could not use the index of the application's column.
            "id COLLATE \"default\"",
        ),
        Scheme::Mysql => (
            "CREATE OR REPLACE ALGORITHM = MERGE SQL SECURITY INVOKER VIEW",
            format!(
                "CASE WHEN HEX(id) REGEXP '^(30|(2D)?3[1-9](3[0-9]){{0,18}})$' THEN\n        \
                 CASE WHEN CAST(id AS DECIMAL(19)) BETWEEN {least} AND {most} THEN CAST(id AS SIGNED) END END"
            ),
            // Bytes compare with text of any collation.
            "id",
        ),
        _ => (
            "CREATE VIEW IF NOT EXISTS",
            "CASE WHEN CAST(CAST(id AS INTEGER) AS TEXT) = id THEN CAST(id AS INTEGER) END".into(),
            "id",
        ),
    };
    (
        format!(
            "{create} {view} AS SELECT name, period, id, value,\n    {integer} AS integer_id,\n    \
             {text} AS text_id\nFROM {values} WHERE created_ms IS NOT NULL"
        ),
        format!("DROP VIEW IF EXISTS {view}"),
    )
}

struct Index {
    create: String,
    drop: String,
    /// Gives no row if there is no such index, and otherwise 1, or 0 for one whose build has failed.
    probe: String,
}

impl Index {
    fn new(layout: &Layout, name: &str) -> Result<Self> {
        Selection::new(name).validate()?;
        let (dialect, names, values) = (layout.dialect, &layout.names, layout.names.of("values"));
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        let suffix = match name.len() <= READABLE_NAME_BYTES && name.bytes().all(is_plain) {
            true => format!("top_{name}"),
            false => format!("top{:08x}", crc32fast::hash(name.as_bytes())),
        };
        let (bare, index, only) = (
            names.bare(&suffix),
            names.of(&suffix),
            counters_of(dialect, name),
        );
        Ok(match dialect.scheme {
            Scheme::Postgres => Self {
                create: format!(
                    "CREATE INDEX CONCURRENTLY IF NOT EXISTS {bare} ON {values} (period, value DESC, id) WHERE {only}"
                ),
                drop: format!("DROP INDEX CONCURRENTLY IF EXISTS {index}"),
                probe: format!(
                    "SELECT indisvalid::int::bigint FROM pg_catalog.pg_index WHERE indexrelid = to_regclass({})",
                    dialect.literal(&index)
                ),
            },
            // It has no partial indexes.
            Scheme::Mysql => Self {
                create: format!(
                    "ALTER TABLE {values} ADD INDEX top (name, period, value DESC, id), ALGORITHM = INPLACE, LOCK = NONE"
                ),
                drop: format!(
                    "ALTER TABLE {values} DROP INDEX top, ALGORITHM = INPLACE, LOCK = NONE"
                ),
                probe: format!(
                    "SELECT 1 FROM information_schema.statistics WHERE table_schema = {} \
                     AND table_name = '{}' AND index_name = 'top' LIMIT 1",
                    (names.schema()).map_or("DATABASE()".into(), |it| dialect.literal(it)),
                    names.bare("values")
                ),
            },
            // Without the name among its columns, the primary key would seem the narrower.
            _ => Self {
                create: format!(
                    "CREATE INDEX IF NOT EXISTS {index} ON {values} (name, period, value DESC, id) WHERE {only}"
                ),
                drop: format!("DROP INDEX IF EXISTS {index}"),
                probe: format!(
                    "SELECT 1 FROM sqlite_schema WHERE type = 'index' AND name = '{index}'"
                ),
            },
        })
    }

    async fn is_valid(&self, link: &mut dyn Link) -> Step<Option<bool>> {
        let found = rows::<i64>(link, &self.probe, &[]).await?.pop();
        Ok(found.map(|it| it == 1))
    }
}

enum Change {
    Run(String),
    Create(Index),
    Drop(Index),
}

impl Change {
    async fn make(&self, pool: &Pool) -> Result<()> {
        let (clock, started) = (TokioClock::default(), Instant::now());
        loop {
            let mut session =
                retrying(&clock, pool.deadline(), || pool.lease_in_background()).await?;
            let made = self.attempt(&mut session.link).await;
            // Its timers may have been changed.
            if pool.layout().dialect.is_remote {
                session.link.give_up();
            }
            drop(session);
            match made {
                Ok(()) => return Ok(()),
                Err(Failure::Blocked(_)) if started.elapsed() < pool.deadline() => {
                    sleep(PAUSE_FOR_WRITERS).await
                }
                Err(Failure::Conflict(_)) if started.elapsed() < pool.deadline() => {
                    sleep(Duration::from_millis(5)).await
                }
                Err(failure) => return Err(explain(failure)),
            }
        }
    }

    async fn attempt(&self, link: &mut dyn Link) -> Step<()> {
        let index = match self {
            Self::Run(statement) => return run(link, statement).await,
            Self::Create(index) | Self::Drop(index) => index,
        };
        let (is_wanted, is_valid) = (matches!(self, Self::Create(_)), index.is_valid(link).await?);
        if is_valid == is_wanted.then_some(true) {
            return Ok(());
        }
        allow_long_build(link).await?;
        if is_valid.is_some() {
            run(link, &index.drop).await?;
        }
        match is_wanted {
            true => run(link, &index.create).await,
            false => Ok(()),
        }
    }
}

/// Behind a pooler the session is not ours to change, and has only the role's own timers.
async fn allow_long_build(link: &mut dyn Link) -> Step<()> {
    let (dialect, limit) = (link.dialect(), LONGEST_BUILD.as_millis());
    let script = match (dialect.scheme, dialect.transactions.allow_long_reads) {
        _ if dialect.pooler.is_some() => return Ok(()),
        // A concurrent build waits for older transactions, and keeps no writer waiting meanwhile.
        (Scheme::Postgres, _) => format!("SET statement_timeout = {limit}; SET lock_timeout = 0"),
        (_, Some(script)) => script(limit, &[]),
        (_, None) => return Ok(()),
    };
    run(link, &script).await
}

async fn run(link: &mut dyn Link, statement: &str) -> Step<()> {
    link.execute(&statement.into()).await.map(drop)
}

fn explain(failure: Failure) -> Error {
    let (kind, remedy) = match &failure {
        Failure::Lost(_) => (ErrorKind::OutcomeUnknown, "it is safe to repeat"),
        Failure::Blocked(_) | Failure::Conflict(_) => (
            ErrorKind::NotApplied,
            "another transaction keeps the table in use, so repeat it later",
        ),
        _ => (
            ErrorKind::Invalid,
            "if this account may not make it, have the tables' owner run the SQL that `--dry-run` prints",
        ),
    };
    let error = failure.into_error();
    let message = format!(
        "the change to the database failed: {}; {remedy}",
        error.message()
    );
    Error::new(kind, message).with_source(error)
}
