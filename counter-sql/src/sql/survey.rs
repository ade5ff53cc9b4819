//! What an operator asks about a whole store.

use counter_core::{Period, Selection, StoreId};

use super::{
    Dialect, Pool,
    scan::last_id,
    schema::Tables,
    session::Link,
    statement::{KEY_INPUTS, Statement},
    wire::{Cell, Record, malformed},
};
use crate::protocol::{Session, Step};

const SILENT_MS: u32 = 10 * 60 * 1000;

/// A store's identity and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SqlStatus {
    /// The version of the tables' format.
    pub format: u64,
    /// The identity that caches and journals are tied to.
    pub store_id: StoreId,
    /// Counters that have a value.
    pub counters: u64,
    /// Rows of absent counters, which maintenance deletes.
    pub tombstones: u64,
    /// Members, with those that maintenance has yet to delete.
    pub members: u64,
    /// Tokens, likewise.
    pub tokens: u64,
    /// Write-behind writers that have neither closed nor been retired.
    pub writers: u64,
    /// Those of them not heard from for ten minutes: cut off or dead.
    pub silent_writers: u64,
}

pub(super) struct SurveyStatements {
    first_from_name: Statement,
    first_after_name: Statement,
    first_after_period: Statement,
    any_member: Statement,
    counter_sizes: Statement,
    other_sizes: Statement,
}

impl SurveyStatements {
    pub(super) fn new(dialect: Dialect, tables: &Tables) -> Self {
        let Tables {
            meta,
            values,
            members,
            tokens,
            writers,
            ..
        } = tables;
        let [name, period, id] = KEY_INPUTS;
        // One step down the primary key for each selection, however many counters it has.
        let first = |inputs: &[_], condition: &str, order: &str| {
            let text = format!(
                "SELECT name, period FROM {values} WHERE {condition} AND created_ms IS NOT NULL \
                 ORDER BY {order} LIMIT 1"
            );
            Statement::new(dialect, inputs, &text).returning(2, 0)
        };
        let any_member = format!(
            "SELECT m.generation FROM {members} m JOIN {values} t ON t.name = m.name \
             AND t.period = m.period AND t.id = m.id AND t.generation = m.generation \
             WHERE m.name = <0> AND m.period = <1> AND m.id >= <2> AND m.id <= <3> LIMIT 1"
        );
        let counter_sizes = format!("SELECT COUNT(created_ms), COUNT(*) FROM {values}");
        let live_writers = format!("SELECT COUNT(*) FROM {writers} WHERE retired = 0");
        let other_sizes = format!(
            "SELECT format, (SELECT COUNT(*) FROM {members}), (SELECT COUNT(*) FROM {tokens}), \
             ({live_writers}), ({live_writers} AND seen_ms < {} - {SILENT_MS}) FROM {meta}",
            dialect.now()
        );
        Self {
            first_from_name: first(&[name], "name >= <0>", "name, period"),
            first_after_name: first(&[name], "name > <0>", "name, period"),
            // With the name in its order too, MariaDB would sort all the later rows at each step.
            first_after_period: first(&[name, period], "name = <0> AND period > <1>", "period"),
            any_member: Statement::new(dialect, &[name, period, id, id], &any_member),
            counter_sizes: Statement::new(dialect, &[], &counter_sizes).returning(0, 2),
            other_sizes: Statement::new(dialect, &[], &other_sizes).returning(0, 5),
        }
    }
}

/// The first name and period after `last` that has counters.
pub(crate) async fn next_selection(
    pool: &Pool,
    only: Option<&str>,
    last: Option<&Selection>,
) -> Step<Option<Selection>> {
    let statements = &pool.statements().survey;
    let searches = match last.map(Selection::parts) {
        None => vec![(&statements.first_from_name, vec![only.unwrap_or_default()])],
        Some((name, period, _)) => vec![
            (&statements.first_after_period, vec![name, period]),
            (&statements.first_after_name, vec![name]),
        ],
    };
    let mut session = pool.snapshot().await?;
    let mut found = None;
    for (statement, texts) in searches {
        let cells = Vec::from_iter(texts.into_iter().map(Cell::Text));
        if found.is_none() {
            found = statement.run_once(session.link.wire(), &cells).await?.pop();
        }
    }
    session.rollback().await?;
    let wanted = found.filter(|record| only.is_none_or(|name| name == record.texts[0]));
    wanted.as_ref().map(selection).transpose()
}

fn selection(record: &Record) -> Step<Selection> {
    let all = Selection::new(&record.texts[0]);
    match &*record.texts[1] {
        "" => Ok(all),
        label => Ok(all.in_period(&Period::new(label).map_err(|_| malformed("period"))?)),
    }
}

pub(crate) async fn has_members(pool: &Pool, selection: &Selection) -> Step<bool> {
    let (name, period, prefix) = selection.parts();
    let last = last_id(prefix);
    let cells = [name, period, prefix, &last].map(Cell::Text);
    let mut session = pool.snapshot().await?;
    let any_member = &pool.statements().survey.any_member;
    let found = any_member.run_once(session.link.wire(), &cells).await?;
    session.rollback().await.map(|()| !found.is_empty())
}

pub(crate) async fn status(pool: &Pool, store_id: StoreId) -> Step<SqlStatus> {
    let statements = &pool.statements().survey;
    let mut session = pool.snapshot().await?;
    let mut numbers = [[0; 6]; 2];
    for (row, statement) in
        (numbers.iter_mut()).zip([&statements.counter_sizes, &statements.other_sizes])
    {
        let record = statement.run_once(session.link.wire(), &[]).await?.pop();
        *row = (record.ok_or_else(|| malformed("meta table"))?.ints).map(i64::cast_unsigned);
    }
    session.rollback().await?;
    let [
        [counters, rows, ..],
        [format, members, tokens, writers, silent_writers, _],
    ] = numbers;
    Ok(SqlStatus {
        format,
        store_id,
        counters,
        tombstones: rows - counters,
        members,
        tokens,
        writers,
        silent_writers,
    })
}
