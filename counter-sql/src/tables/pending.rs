//! Adds that callers' transactions have recorded, and that are not yet folded into their counters.

use counter_core::{
    Key,
    commit::{Backlog, Step},
    rules::Pending,
};

use super::layout::{Layout, Table, key_columns};
use crate::{
    dialect::Input::Int,
    failures::astray,
    link::Link,
    statement::{Given, Statement, key_with, keyed},
    wire::Cell,
};

pub(crate) const TABLE: Table = Table {
    suffix: "pending",
    int_column: "delta",
    definition: |dialect, names| {
        let (key, types) = (key_columns(dialect), &dialect.definitions);
        let (serial, int, options) = (types.serial, types.int, types.options_with_serial);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    seq {serial},
    {key},
    delta {int} NOT NULL,
    recorded_ms {int} NOT NULL
){options};\n",
            names.of("pending")
        )
    },
};

/// The highest number, and a row if there is one.
type Listed = (Option<i64>, Option<i64>, Option<Key>, Option<i64>);

pub(crate) struct PendingAdds {
    /// Where it can, it gives a row if the transaction is open and on this store's database.
    insert: Statement<i64>,
    list: Statement<Listed>,
    find: Statement<(u64, Key, i64)>,
    delete: Statement,
}

impl PendingAdds {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, [pending, meta]) = (layout.dialect, layout.tables(["pending", "meta"]));
        let insert = |given: &Given| {
            let start = format!("INSERT INTO {pending} (name, period, id, delta, recorded_ms)");
            let row = format!("{}, {}", given.list(4), dialect.now);
            let is_open = dialect.adds.is_in_transaction.unwrap_or("true");
            match dialect.inserts.can_return {
                true => format!(
                    "{start} SELECT {row} FROM {meta} WHERE id = 1 AND {} AND {is_open} RETURNING seq",
                    layout.is_this_store()
                ),
                false => format!("{start} VALUES ({row})"),
            }
        };
        let list = |given: &Given| {
            let [after, limit] = given.cells();
            format!(
                "SELECT (SELECT MAX(seq) FROM {pending}), t.seq, t.name, t.period, t.id, t.delta FROM {meta} m \
                 LEFT JOIN (SELECT * FROM {pending} WHERE seq > {after} ORDER BY seq LIMIT {limit}) t ON true \
                 WHERE m.id = 1{}",
                layout.and_guard()
            )
        };
        let find = |given: &Given| {
            let from = given.looked_up_in(&pending, &given.matches(&["seq"]));
            format!("SELECT t.seq, t.name, t.period, t.id, t.delta FROM {from}")
        };
        Self {
            insert: Statement::for_one(dialect, &keyed(&[Int]), insert),
            list: Statement::for_one(dialect, &[Int, Int], list),
            find: Statement::for_many(dialect, &[Int], find),
            delete: Statement::delete(dialect, &[Int], &pending, &["seq"]),
        }
    }

    /// Tells whether the database has confirmed that the row is where it belongs.
    pub(crate) async fn insert(&self, link: &mut dyn Link, key: &Key, delta: i64) -> Step<bool> {
        let cells = Vec::from_iter(key_with(key, [delta]));
        Ok(!self.insert.run_once(link, &cells).await?.is_empty())
    }

    pub(crate) async fn list(
        &self,
        link: &mut dyn Link,
        after: u64,
        limit: usize,
    ) -> Step<Backlog> {
        let cells = [after.cast_signed(), limit as i64].map(Cell::Int);
        let found = self.list.run_once(link, &cells).await?;
        let newest = found
            .first()
            .ok_or_else(astray)?
            .0
            .unwrap_or(0)
            .cast_unsigned();
        let row = |(_, seq, key, delta): Listed| {
            Some(Pending {
                seq: seq?.cast_unsigned(),
                key: key?,
                delta: delta?,
            })
        };
        let mut rows = Vec::from_iter(found.into_iter().filter_map(row));
        rows.sort_unstable();
        Ok(Backlog { rows, newest })
    }

    pub(super) async fn load(&self, link: &mut dyn Link, numbers: &[u64]) -> Step<Vec<Pending>> {
        let rows = self.find.run(link, &cells_of(numbers)).await?.into_iter();
        Ok(rows
            .map(|(seq, key, delta)| Pending { seq, key, delta })
            .collect())
    }

    pub(super) async fn delete(&self, link: &mut dyn Link, numbers: &[u64]) -> Step<()> {
        self.delete.run(link, &cells_of(numbers)).await.map(drop)
    }
}

fn cells_of(numbers: &[u64]) -> Vec<Cell<'static>> {
    Vec::from_iter(numbers.iter().map(|it| Cell::Int(it.cast_signed())))
}
