//! `list` and `top`: a range of the primary key.

use counter_core::{Entry, Error, ErrorKind, Key, Order, Scan, Selection, limits::ID_BYTES};

use super::{
    Dialect, Pool,
    schema::Tables,
    session::Link,
    statement::{Input, KEY_INPUTS, Statement},
    wire::{Cell, Record, Wire, malformed},
};
use crate::protocol::{Failure, Session, Step};

pub(super) struct ScanStatements {
    by_id: Statement,
    by_value: Statement,
}

impl ScanStatements {
    pub(super) fn new(dialect: Dialect, tables: &Tables) -> Self {
        let [name, period, id] = KEY_INPUTS;
        let ordered = |order: &str| {
            // A range, because LIKE has wildcards and on SQLite ignores case.
            let text = format!(
                "SELECT id, value FROM {} WHERE name = <0> AND period = <1> \
                 AND id >= <2> AND id <= <3> AND id != <4> AND created_ms IS NOT NULL \
                 ORDER BY {order} LIMIT <5>",
                tables.values
            );
            Statement::new(dialect, &[name, period, id, id, id, Input::Int], &text).returning(1, 1)
        };
        Self {
            by_id: ordered("id"),
            by_value: ordered("value DESC, id"),
        }
    }
}

pub(crate) async fn scan(pool: &Pool, scan: &Scan) -> Step<Vec<Entry>> {
    let statements = &pool.statements().scans;
    let (statement, after) = match scan.order() {
        Order::Id { after } => (&statements.by_id, after.as_str()),
        Order::ValueDescending => (&statements.by_value, ""),
        order => {
            let error = Error::new(
                ErrorKind::Unsupported,
                format!("no scan in order {order:?}"),
            );
            return Err(Failure::Rejected(error));
        }
    };
    let mut session = pool.snapshot().await?;
    let (wire, limit) = (session.link.wire(), scan.limit() as i64);
    let entries = entries(wire, statement, scan.selection(), after, limit).await?;
    session.rollback().await.map(|()| entries)
}

async fn entries(
    wire: &mut dyn Wire,
    statement: &Statement,
    selection: &Selection,
    after: &str,
    limit: i64,
) -> Step<Vec<Entry>> {
    let (name, period, prefix) = selection.parts();
    let last = last_id(prefix);
    let mut cells = [name, period, prefix.max(after), &last, after]
        .map(Cell::Text)
        .to_vec();
    cells.push(Cell::Int(limit));
    let records = statement.run_once(wire, &cells).await?;
    let entry = |record: &Record| {
        let key = Key::from_parts(name, period, &record.texts[0]).map_err(|_| malformed("id"))?;
        Ok(Entry::new(key, record.ints[0]))
    };
    records.iter().map(entry).collect()
}

/// No id with this prefix is higher.
pub(super) fn last_id(prefix: &str) -> String {
    let padding = (ID_BYTES - prefix.len()).div_ceil(char::MAX.len_utf8());
    prefix.to_owned() + &char::MAX.to_string().repeat(padding)
}
