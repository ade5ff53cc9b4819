//! Removes a range of counters as a batch and then maintenance would, but with no tombstone between.

use counter_core::{
    Error, ErrorKind, Purged, Result, Selection,
    commit::{Failure, Session, Step, Wait, retrying},
    protocol::{TokioClock, timeout},
};

use crate::{
    columns::Columns,
    failures::malformed,
    link::Link,
    maintain::{lock_floor, raise},
    pool::{Lease, Pool},
    scan::last_id,
    session::SqlSession,
    statement::{KEY_INPUTS, Statement},
    tables::Layout,
    wire::Cell,
};

/// The most counters, and the most members, that one step deletes. New rows wait meanwhile.
const STEP_ROWS: usize = 5_000;

/// The ids of one name and period from `first` to `last`, apart from `after`.
#[derive(Clone, Copy)]
struct Range<'a> {
    layout: &'a Layout,
    name: &'a str,
    period: &'a str,
    after: &'a str,
    first: &'a str,
    last: &'a str,
}

impl Range<'_> {
    /// Runs the statement that `text` makes of the clauses which find a table's rows in the range.
    async fn run<R: Columns>(
        &self,
        link: &mut dyn Link,
        table: &str,
        text: impl Fn(String) -> String,
    ) -> Step<Vec<R>> {
        let ([name, period, id], table) = (KEY_INPUTS, self.layout.names.of(table));
        let statement =
            Statement::for_one(self.layout.dialect, &[name, period, id, id, id], |given| {
                let [name, period, first, last, after] = given.cells();
                text(format!(
                    "FROM {table} WHERE name = {name} AND period = {period} \
                 AND id >= {first} AND id <= {last} AND id != {after}"
                ))
            });
        let cells = [self.name, self.period, self.first, self.last, self.after];
        statement.run_once(link, &cells.map(Cell::Text)).await
    }

    /// The id of the last row that one step can take from this table, unless it can take all.
    async fn end_of_step(&self, link: &mut dyn Link, table: &str) -> Step<Option<String>> {
        let text = |rows| format!("SELECT id {rows} ORDER BY id LIMIT 1 OFFSET {STEP_ROWS}");
        Ok(self.run(link, table, text).await?.pop())
    }
}

/// `None` if a lock, a hold or too many members are in the way.
pub(crate) async fn purge_some(
    pool: &Pool,
    clock: &TokioClock,
    selection: &Selection,
    after: &str,
) -> Result<Option<Purged>> {
    let prepare = || delete_some(pool, selection, after);
    let Some((mut session, purged)) = retrying(clock, pool.deadline(), prepare).await? else {
        return Ok(None);
    };
    // It is not tried again, as another try would not find these counters, and so would tell too few.
    let error = match timeout(clock, pool.deadline(), session.commit()).await {
        Some(Ok(())) => return Ok(Some(purged)),
        Some(Err(Failure::Conflict(_))) => return Ok(None),
        Some(Err(failure)) => failure.into_error(),
        None => Error::invalid("the database did not confirm a step of the purge in time"),
    };
    Err(error.with_kind(ErrorKind::OutcomeUnknown))
}

/// Returns the transaction that is to be committed.
async fn delete_some(
    pool: &Pool,
    selection: &Selection,
    after: &str,
) -> Step<Option<(SqlSession<Lease>, Purged)>> {
    let ((name, period, prefix), mut session) = (selection.parts(), pool.lease().await?);
    let whole = Range {
        layout: pool.layout(),
        name,
        period,
        after,
        first: prefix.max(after),
        last: &last_id(prefix),
    };
    let last_id = whole.end_of_step(&mut session.link, "values").await?;
    let last = last_id.as_deref().unwrap_or(whole.last);
    match delete(&mut session, Range { last, ..whole }).await {
        Ok(Some(counters)) => Ok(Some((session, Purged { counters, last_id }))),
        Ok(None) | Err(Failure::Blocked(_) | Failure::Conflict(_)) => {
            session.rollback().await.map(|()| None)
        }
        Err(failure) => Err(failure),
    }
}

/// Returns how many of the rows were counters that exist.
async fn delete(session: &mut SqlSession<Lease>, range: Range<'_>) -> Step<Option<u64>> {
    let (layout, locks) = (range.layout, &range.layout.dialect.locks);
    // No row can be made from here on. Others lock their rows before the floor, so we wait for none.
    lock_floor(session, layout).await?;
    session.begin(Wait::Never).await?;
    let (link, limit) = (&mut session.link, (locks.limit_wait)(Wait::Never));
    let survey = |rows| {
        format!(
            "{} SELECT COUNT(created_ms), MAX(version), MAX(held), {} \
             FROM (SELECT created_ms, version, held {rows} {} {}) locked",
            limit.before, layout.dialect.now, locks.for_update, limit.after
        )
    };
    let found: Option<(u64, Option<i64>, Option<i64>, i64)> =
        range.run(link, "values", survey).await?.pop();
    let (counters, version, held, now) = found.ok_or_else(|| malformed("set of rows"))?;
    let Some(version) = version else {
        return Ok(Some(0));
    };
    if held != Some(0) || range.end_of_step(link, "members").await?.is_some() {
        return Ok(None);
    }
    for table in ["values", "members", "sweep"] {
        let delete = |rows| format!("{} DELETE {rows}", limit.before);
        range.run::<()>(link, table, delete).await?;
    }
    raise(link, layout, "version_floor", version.saturating_add(1)).await?;
    raise(link, layout, "removals_forgotten_ms", now).await?;
    Ok(Some(counters))
}
