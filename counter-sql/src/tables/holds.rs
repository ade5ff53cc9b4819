//! The units of capped counters that each writer holds.

use std::collections::BTreeMap;

use counter_core::{
    Key,
    commit::{Step, Wait},
    rules::Hold,
    settle::WriterId,
};

use super::{
    layout::{Layout, Table, key_columns},
    locker::ByWait,
};
use crate::{
    columns::{Columns, Cursor},
    dialect::Input::Int,
    link::Link,
    statement::{Given, Statement, key_with, keyed},
    wire::Cell,
};

pub(super) const TABLE: Table = Table {
    suffix: "holds",
    int_column: "units",
    definition: |dialect, names| {
        let (key, int) = (key_columns(dialect), dialect.definitions.int);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    writer {int} NOT NULL,
    {key},
    units {int} NOT NULL,
    drawn {int},
    PRIMARY KEY (writer, name, period, id)
){};\n",
            names.of("holds"),
            dialect.definitions.options
        )
    },
};

/// The key of a hold's row, in the order of an input row.
pub(crate) const HOLD_KEY: [&str; 4] = ["name", "period", "id", "writer"];

impl Columns for Hold {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (units, drawn) = row.take()?;
        Ok(Self { units, drawn })
    }
}

/// Stores holds, each given as its key, its units, and the drawn units or else -1.
pub(crate) fn write(layout: &Layout, given: &Given) -> String {
    let ([.., drawn], dialect) = (given.cells::<6>(), layout.dialect);
    let rows = format!(
        "SELECT {}, NULLIF({drawn}, -1) {}",
        given.list(5),
        given.from()
    );
    let [units, drawn] = dialect.inserted(["units", "drawn"]);
    let assignments = format!("units = {units}, drawn = {drawn}");
    dialect.upsert(
        &layout.names.of("holds"),
        &HOLD_KEY,
        "units, drawn",
        &rows,
        &assignments,
    )
}

pub(super) struct Holds {
    of_writer: Statement<(Key, Hold)>,
    lock: ByWait<Statement<(Key, Hold)>>,
    write: Statement,
    delete: Statement,
}

impl Holds {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, holds) = (layout.dialect, layout.names.of("holds"));
        let columns = "t.name, t.period, t.id, t.units, t.drawn";
        let of_writer = |given: &Given| {
            format!(
                "SELECT {columns} FROM {holds} t WHERE {}",
                given.matches(&["writer"])
            )
        };
        let lock = |wait, given: &Given| {
            let (limit, from) = (
                (dialect.locks.limit_wait)(wait),
                given.looked_up_in(&holds, &given.matches(&HOLD_KEY)),
            );
            format!(
                "{} SELECT {} {columns} FROM {from} ORDER BY t.name, t.period, t.id {} {}",
                limit.before, limit.after_select, dialect.locks.for_update_of_table, limit.after
            )
        };
        Self {
            of_writer: Statement::for_one(dialect, &[Int], of_writer),
            lock: ByWait::new(|wait| {
                Statement::for_many(dialect, &keyed(&[Int]), |it| lock(wait, it))
            }),
            write: Statement::for_any(dialect, &keyed(&[Int; 3]), |it| write(layout, it)),
            delete: Statement::delete(dialect, &keyed(&[Int]), &holds, &HOLD_KEY),
        }
    }

    pub(super) async fn of_writer(
        &self,
        link: &mut dyn Link,
        writer: WriterId,
    ) -> Step<BTreeMap<Key, Hold>> {
        let writer = [Cell::Int(writer.get().cast_signed())];
        self.of_writer
            .run_once(link, &writer)
            .await
            .map(BTreeMap::from_iter)
    }

    pub(super) async fn lock(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        writer: WriterId,
        keys: &[Key],
    ) -> Step<BTreeMap<Key, Hold>> {
        let writer = writer.get().cast_signed();
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [writer])));
        self.lock
            .get(wait)
            .run(link, &cells)
            .await
            .map(BTreeMap::from_iter)
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        holds: &[(WriterId, Key, Hold)],
    ) -> Step<()> {
        let (mut kept, mut ended) = (Vec::new(), Vec::new());
        for (writer, key, Hold { units, drawn }) in holds {
            let writer = writer.get().cast_signed();
            match units {
                0 => ended.extend(key_with(key, [writer])),
                _ => kept.extend(key_with(key, [writer, *units, drawn.unwrap_or(-1)])),
            }
        }
        self.write.run(link, &kept).await?;
        self.delete.run(link, &ended).await.map(drop)
    }
}
