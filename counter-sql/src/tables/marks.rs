//! What each consumer of a feed knows of each counter. An `offer` of 0 means that it has the value.

use std::collections::BTreeMap;

use counter_core::{
    Consumer, Key,
    commit::Step,
    feed::{FeedChange, Mark, Stretch, Window},
    limits::CONSUMER_BYTES,
};

use super::layout::{Layout, Table, key_columns};
use crate::{
    columns::{Columns, Cursor},
    dialect::Input::{Int, Text},
    link::Link,
    statement::{Given, Statement, key_with, keyed},
    wire::Cell,
};

pub(crate) const TABLE: Table = Table {
    suffix: "marks",
    int_column: "offer",
    definition: |dialect, names| {
        let (key, types) = (key_columns(dialect), &dialect.definitions);
        let (int, consumer) = (types.int, (types.text)(CONSUMER_BYTES));
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    {key},
    consumer {consumer},
    offer {int} NOT NULL,
    value {int} NOT NULL,
    PRIMARY KEY (name, consumer, period, id)
){};\n",
            names.of("marks"),
            types.options
        )
    },
};

const MARK_KEY: [&str; 4] = ["name", "period", "id", "consumer"];

impl Columns for Mark {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        Ok(match row.take()? {
            (0, value) => Self::Acknowledged(value),
            (offer, _) => Self::Offered(offer),
        })
    }
}

/// The first rows after a key: in its own period, and in the later ones. Not every server finds both
/// by one range of its index.
struct After<R>([Statement<(Key, R)>; 2]);

impl<R: Columns> After<R> {
    fn new(
        layout: &Layout,
        table: &str,
        columns: &str,
        condition: impl Fn(&str) -> String,
    ) -> Self {
        Self([true, false].map(|is_own_period| {
            Statement::for_one(layout.dialect, &keyed(&[Text(CONSUMER_BYTES), Int]), |given| {
                let [name, period, id, consumer, limit] = given.cells();
                let rows = match is_own_period {
                    true => format!("period = {period} AND id > {id} ORDER BY id"),
                    false => format!("period > {period} ORDER BY period, id"),
                };
                let (table, condition) = (layout.names.of(table), condition(consumer));
                format!("SELECT name, period, id, {columns} FROM {table} WHERE name = {name} AND {condition} AND {rows} LIMIT {limit}")
            })
        }))
    }

    async fn read(
        &self,
        link: &mut dyn Link,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Vec<(Key, R)>> {
        let mut rows = Vec::new();
        for statement in &self.0[..if stretch.is_one_period { 1 } else { 2 }] {
            if rows.len() < limit {
                let texts = [
                    consumer.name(),
                    &stretch.period,
                    &stretch.after,
                    consumer.id(),
                ]
                .map(Cell::Text);
                let cells = [&texts[..], &[Cell::Int((limit - rows.len()) as i64)]].concat();
                rows.extend(statement.run_once(link, &cells).await?);
            }
        }
        Ok(rows)
    }
}

pub(crate) struct Marks {
    values_after: After<i64>,
    marks_after: After<Mark>,
    find: Statement<(Key, Mark)>,
    write: Statement,
    delete: Statement,
}

impl Marks {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, table) = (layout.dialect, layout.names.of("marks"));
        let inputs = keyed(&[Text(CONSUMER_BYTES), Int, Int]);
        let find = |given: &Given| {
            let from = given.looked_up_in(&table, &given.matches(&MARK_KEY));
            format!("SELECT t.name, t.period, t.id, t.offer, t.value FROM {from}")
        };
        let write = |given: &Given| {
            let [offer, value] = dialect.inserted(["offer", "value"]);
            let rows = format!("SELECT {} {}", given.list(6), given.from());
            dialect.upsert(
                &table,
                &MARK_KEY,
                "offer, value",
                &rows,
                &format!("offer = {offer}, value = {value}"),
            )
        };
        Self {
            values_after: After::new(layout, "values", "value", |_| {
                "created_ms IS NOT NULL".into()
            }),
            marks_after: After::new(layout, "marks", "offer, value", |consumer| {
                format!("consumer = {consumer}")
            }),
            find: Statement::for_many(dialect, &inputs[..4], find),
            write: Statement::for_many(dialect, &inputs, write),
            delete: Statement::delete(dialect, &inputs[..4], &table, &MARK_KEY),
        }
    }

    pub(crate) async fn window(
        &self,
        link: &mut dyn Link,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Window> {
        Ok(Window {
            values: self
                .values_after
                .read(link, consumer, stretch, limit)
                .await?,
            marks: self
                .marks_after
                .read(link, consumer, stretch, limit)
                .await?,
        })
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        consumer: &Consumer,
        keys: &[Key],
    ) -> Step<BTreeMap<Key, Mark>> {
        let cells = Vec::from_iter(keys.iter().flat_map(|key| cells_of(consumer, key)));
        self.find.run(link, &cells).await.map(BTreeMap::from_iter)
    }

    pub(super) async fn store(&self, link: &mut dyn Link, change: &FeedChange) -> Step<()> {
        let (mut kept, mut deleted) = (Vec::new(), Vec::new());
        for (key, mark) in &change.marks {
            let key = cells_of(&change.consumer, key);
            match *mark {
                Some(Mark::Offered(number)) => {
                    kept.extend(key.chain([number.cast_signed(), 0].map(Cell::Int)))
                }
                Some(Mark::Acknowledged(value)) => {
                    kept.extend(key.chain([0, value].map(Cell::Int)))
                }
                None => deleted.extend(key),
            }
        }
        self.write.run(link, &kept).await?;
        self.delete.run(link, &deleted).await.map(drop)
    }
}

fn cells_of<'a>(consumer: &'a Consumer, key: &'a Key) -> impl Iterator<Item = Cell<'a>> {
    key_with(key, []).chain([Cell::Text(consumer.id())])
}
