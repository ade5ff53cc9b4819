//! The consumers of feeds. A row without a lease's time was only made to be locked.

use counter_core::{
    Consumer, ConsumerStatus, Key,
    commit::{Step, Wait},
    feed::{ConsumerRow, FeedChange},
    limits::{CONSUMER_BYTES, ID_BYTES, NAME_BYTES, PERIOD_BYTES},
};

use super::{
    layout::{Layout, Table},
    locker::Locker,
};
use crate::{
    dialect::Input::{self, Int, Text},
    failures::malformed,
    link::Link,
    statement::{Given, Statement},
    wire::Cell,
};

pub(crate) const TABLE: Table = Table {
    suffix: "consumers",
    int_column: "owner",
    definition: |dialect, names| {
        let (types, int) = (&dialect.definitions, dialect.definitions.int);
        let [name, consumer, period, id] =
            [NAME_BYTES, CONSUMER_BYTES, PERIOD_BYTES, ID_BYTES].map(types.text);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    name {name},
    consumer {consumer},
    owner {int} NOT NULL,
    cursor_period {period},
    cursor_id {id},
    lease_ms {int},
    PRIMARY KEY (name, consumer)
){};\n",
            names.of("consumers"),
            types.options
        )
    },
};

const CONSUMER_KEY: [&str; 2] = ["name", "consumer"];
const INPUTS: [Input; 6] = [
    Text(NAME_BYTES),
    Text(CONSUMER_BYTES),
    Int,
    Text(PERIOD_BYTES),
    Text(ID_BYTES),
    Int,
];
const COLUMNS: &str = "owner, cursor_period, cursor_id, lease_ms";

/// The owner, the cursor, and how long the lease still runs.
type Stored = (u64, String, String, Option<i64>);

pub(crate) struct Consumers {
    locker: Locker<(String, String), Stored>,
    write: Statement,
    delete: Statement,
    list: Statement<(String, String, i64)>,
}

impl Consumers {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, table, now) = (
            layout.dialect,
            layout.names.of("consumers"),
            layout.dialect.now,
        );
        let lock = |given: &Given| {
            let blank = format!(
                "SELECT {}, 0, {empty}, {empty} {}",
                given.list(2),
                given.from(),
                empty = dialect.empty_text
            );
            dialect.upsert(
                &table,
                &CONSUMER_KEY,
                "owner, cursor_period, cursor_id",
                &blank,
                &format!("owner = {table}.owner"),
            )
        };
        let write = |given: &Given| {
            let [name, consumer, owner, period, id, life] = given.cells();
            format!(
                "UPDATE {table} SET owner = {owner}, cursor_period = {period}, cursor_id = {id}, lease_ms = {now} + {life} \
                 WHERE name = {name} AND consumer = {consumer}"
            )
        };
        let list = |_: &Given| {
            format!(
                "SELECT name, consumer, lease_ms - {now} FROM {table} WHERE lease_ms IS NOT NULL ORDER BY name, consumer"
            )
        };
        Self {
            locker: Locker::new(
                dialect,
                &INPUTS[..2],
                (&table, &CONSUMER_KEY),
                lock,
                &format!("{COLUMNS} - {now}"),
            ),
            write: Statement::for_one(dialect, &INPUTS, write),
            delete: Statement::delete(dialect, &INPUTS[..2], &table, &CONSUMER_KEY),
            list: Statement::for_one(dialect, &[], list),
        }
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        consumer: &Consumer,
    ) -> Step<Option<ConsumerRow>> {
        let Some((owner, period, id, Some(left))) = self
            .locker
            .lock(link, wait, &cells_of(consumer))
            .await?
            .pop()
        else {
            return Ok(None);
        };
        let cursor = Key::from_parts(consumer.name(), &period, &id).ok();
        Ok(Some(ConsumerRow {
            owner,
            is_leased: owner != 0 && left > 0,
            cursor,
        }))
    }

    pub(super) async fn store(&self, link: &mut dyn Link, change: &FeedChange) -> Step<()> {
        let key = cells_of(&change.consumer);
        if let Some((owner, cursor, life)) = &change.row {
            let (_, period, id) = cursor.as_ref().map(Key::parts).unwrap_or_default();
            let rest = [
                Cell::Int(owner.cast_signed()),
                Cell::Text(period),
                Cell::Text(id),
                Cell::Int(life.as_millis() as i64),
            ];
            self.write
                .run_once(link, &[&key[..], &rest].concat())
                .await?;
        }
        if change.is_deleted {
            self.delete.run(link, &key).await?;
        }
        Ok(())
    }

    pub(crate) async fn list(&self, link: &mut dyn Link) -> Step<Vec<ConsumerStatus>> {
        let describe = |(name, id, left): (String, String, i64)| {
            let consumer = Consumer::new(&name, &id).map_err(|_| malformed("consumer"))?;
            let idle = std::time::Duration::from_millis(left.min(0).unsigned_abs());
            Ok(ConsumerStatus::new(consumer, left > 0, idle))
        };
        self.list
            .run_once(link, &[])
            .await?
            .into_iter()
            .map(describe)
            .collect()
    }
}

fn cells_of(consumer: &Consumer) -> [Cell<'_>; 2] {
    [consumer.name(), consumer.id()].map(Cell::Text)
}
