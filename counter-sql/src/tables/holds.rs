//! The units of capped counters that each writer holds.

use std::collections::BTreeMap;

use counter_core::{Key, commit::Step, settle::WriterId};

use super::layout::{Layout, Table, key_columns};
use crate::{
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
    PRIMARY KEY (writer, name, period, id)
){};\n",
            names.of("holds"),
            dialect.definitions.options
        )
    },
};

const HOLD_KEY: [&str; 4] = ["name", "period", "id", "writer"];

pub(super) struct Holds {
    of_writer: Statement<(Key, i64)>,
    on_keys: Statement<(Key, i64)>,
    write: Statement,
    delete: Statement,
}

impl Holds {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, holds) = (layout.dialect, layout.names.of("holds"));
        let select = "SELECT t.name, t.period, t.id, t.units FROM";
        let of_writer =
            |given: &Given| format!("{select} {holds} t WHERE {}", given.matches(&["writer"]));
        let on_keys = |given: &Given| {
            format!(
                "{select} {}",
                given.looked_up_in(&holds, &given.matches(&HOLD_KEY))
            )
        };
        let write = |given: &Given| {
            let (rows, [units]) = (
                format!("SELECT {} {}", given.list(5), given.from()),
                dialect.inserted(["units"]),
            );
            dialect.upsert(
                &holds,
                &HOLD_KEY,
                "units",
                &rows,
                &format!("units = {units}"),
            )
        };
        Self {
            of_writer: Statement::for_one(dialect, &[Int], of_writer),
            on_keys: Statement::for_many(dialect, &keyed(&[Int]), on_keys),
            write: Statement::for_any(dialect, &keyed(&[Int, Int]), write),
            delete: Statement::delete(dialect, &keyed(&[Int]), &holds, &HOLD_KEY),
        }
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        writer: WriterId,
        keys: Option<&[Key]>,
    ) -> Step<BTreeMap<Key, i64>> {
        let writer = writer.get().cast_signed();
        let rows = match keys {
            Some(keys) => {
                let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [writer])));
                self.on_keys.run(link, &cells).await
            }
            None => self.of_writer.run_once(link, &[Cell::Int(writer)]).await,
        };
        rows.map(BTreeMap::from_iter)
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        holds: &[(WriterId, Key, i64)],
    ) -> Step<()> {
        let (mut kept, mut ended) = (Vec::new(), Vec::new());
        for (writer, key, units) in holds {
            let writer = writer.get().cast_signed();
            match units {
                0 => ended.extend(key_with(key, [writer])),
                _ => kept.extend(key_with(key, [writer, *units])),
            }
        }
        self.write.run(link, &kept).await?;
        self.delete.run(link, &ended).await.map(drop)
    }
}
