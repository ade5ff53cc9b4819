//! Finds rows of members that are to be forgotten, and clears deleted ones out of a SQLite file.

use std::time::Duration;

use counter_core::{
    Error, ErrorKind, Result, Selection,
    commit::{Failure, LONGEST_SEARCH, Step},
    limits::MEMBER_BYTES,
    protocol::{Scheme, TokioClock, timeout},
    rules::Member,
};
use tokio::time::{Instant, sleep};

use crate::{
    dialect::Input,
    link::{Link, row, rows},
    pool::{Lease, Pool},
    statement::{KEY_INPUTS, Statement},
    wire::Cell,
};

/// The application's tables whose rows `VACUUM` would number anew: those with no key and no index.
const UNKEYED_TABLES: &str = "SELECT t.name FROM pragma_table_list t WHERE t.schema = 'main' AND t.type = 'table' \
     AND t.name NOT GLOB 'sqlite_*' AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name)) \
     AND NOT EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)";

/// An index on members would slow every join down, so this reads them all.
pub(crate) async fn find_member(
    pool: &Pool,
    member: &str,
    name: Option<&str>,
    limit: usize,
) -> Step<Vec<Member>> {
    let layout = pool.layout();
    let find = Statement::for_one(
        layout.dialect,
        &[Input::Text(MEMBER_BYTES), KEY_INPUTS[0]],
        |given| {
            let [member, only] = given.cells();
            let is_named = name
                .map(|_| format!("AND name = {only}"))
                .unwrap_or_default();
            format!(
                "SELECT name, period, id, generation, member_id FROM {} WHERE member_id = {member} {is_named} LIMIT {limit}",
                layout.names.of("members")
            )
        },
    );
    let cells = [member, name.unwrap_or_default()].map(Cell::Text);
    let mut session = pool.long_snapshot(LONGEST_SEARCH).await?;
    let found = find.run_once(&mut session.link, &cells).await?;
    pool.end_long_snapshot(session).await.map(|()| found)
}

pub(crate) async fn members_in(
    pool: &Pool,
    selection: &Selection,
    limit: usize,
) -> Step<Vec<Member>> {
    let (layout, (name, period, _)) = (pool.layout(), selection.parts());
    let find = Statement::for_one(layout.dialect, &KEY_INPUTS[..2], |given| {
        format!(
            "SELECT name, period, id, generation, member_id FROM {} t WHERE {} ORDER BY id LIMIT {limit}",
            layout.names.of("members"),
            given.matches(&["name", "period"])
        )
    });
    find.run_once(
        &mut pool.lease_in_background().await?.link,
        &[name, period].map(Cell::Text),
    )
    .await
}

/// Deleted rows stay in free pages, in the unused parts of others, and in the log. Only writing the
/// file anew is certain to leave them out. The files of a server are beyond our reach.
pub(crate) async fn scrub(pool: &Pool) -> Step<()> {
    if pool.layout().dialect.scheme != Scheme::Sqlite {
        return Ok(());
    }
    let rewritten = timeout(&TokioClock::default(), LONGEST_SEARCH, rewrite(pool)).await;
    let rewritten = rewritten.unwrap_or_else(|| Err(Error::invalid("it took more than an hour")));
    rewritten.map_err(|error| {
        let message = format!("the member is forgotten, but the file may keep traces, as it could not be rewritten ({}). \
 If your tables use collations or functions of your own, run VACUUM and then \
 PRAGMA wal_checkpoint(TRUNCATE) on a connection that has them", error.message());
        Failure::Rejected(Error::new(ErrorKind::OutcomeUnknown, message).with_source(error))
    })
}

/// `VACUUM` keeps the rowids of a table that has an index, so each gets an empty one meanwhile.
async fn rewrite(pool: &Pool) -> Result<()> {
    let [index, members] = ["keeps_rowids_", "members"].map(|it| pool.layout().names.bare(it));
    let vacuumed = async {
        let mut file = File::open(pool).await?;
        // `ANALYZE` keeps samples of each table's keys.
        if !file
            .names("SELECT name FROM sqlite_schema WHERE name = 'sqlite_stat4'")
            .await?
            .is_empty()
        {
            file.run(&format!(
                "DELETE FROM sqlite_stat4 WHERE tbl = '{members}' COLLATE NOCASE"
            ))
            .await?;
        }
        for table in file.names(UNKEYED_TABLES).await? {
            let (index, table) = (quoted(&format!("{index}{table}")), quoted(&table));
            file.run(&format!(
                "CREATE INDEX IF NOT EXISTS {index} ON {table} ((0 + 0)) WHERE 0"
            ))
            .await?;
        }
        file.run("VACUUM").await
    };
    // A failure may have cost the connection, so the indexes go by another.
    let (vacuumed, mut file) = (vacuumed.await, File::open(pool).await?);
    let ours =
        format!("SELECT name FROM sqlite_schema WHERE type = 'index' AND name GLOB '{index}*'");
    for index in file.names(&ours).await? {
        file.run(&format!("DROP INDEX IF EXISTS {}", quoted(&index)))
            .await?;
    }
    vacuumed?;
    file.empty_log().await
}

struct File {
    link: Lease,
    /// How long each step waits for other connections.
    patience: Duration,
}

impl File {
    async fn open(pool: &Pool) -> Result<Self> {
        let session = pool
            .lease_in_background()
            .await
            .map_err(Failure::into_error)?;
        Ok(Self {
            link: session.link,
            patience: pool.deadline(),
        })
    }

    async fn names(&mut self, sql: &str) -> Result<Vec<String>> {
        rows(&mut self.link, sql, &[])
            .await
            .map_err(Failure::into_error)
    }

    async fn run(&mut self, statement: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            match self.link.execute(&statement.into()).await {
                Err(Failure::Conflict(_)) if started.elapsed() < self.patience => {
                    sleep(Duration::from_millis(1)).await
                }
                done => return done.map(drop).map_err(Failure::into_error),
            }
        }
    }

    async fn empty_log(&mut self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < self.patience {
            match row::<(i64, i64, i64)>(&mut self.link, "PRAGMA wal_checkpoint(TRUNCATE)").await {
                Ok((0, ..)) => return Ok(()),
                Ok(_) | Err(Failure::Conflict(_)) => sleep(Duration::from_millis(10)).await,
                Err(failure) => return Err(failure.into_error()),
            }
        }
        Err(Error::invalid(
            "another connection keeps a transaction open",
        ))
    }
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
