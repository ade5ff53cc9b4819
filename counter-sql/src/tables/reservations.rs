//! Reservations. `due_ms` is the deadline of one that is open, and otherwise when it may be forgotten.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Key, OnExpiry,
    commit::{Step, Wait},
    limits::RESERVATION_BYTES,
    rules::{ReservationRow, ReservationState},
};

use super::layout::{Layout, Table, key_columns};
use crate::{
    columns::{Columns, Cursor},
    dialect::{
        Dialect, IndexRange,
        Input::{Int, Text},
    },
    failures::malformed,
    link::Link,
    statement::{Given, KEY, KEY_INPUTS, Statement, key_with, keyed},
    wire::Cell,
};

pub(crate) const TABLE: Table = Table {
    suffix: "reservations",
    int_column: "due_ms",
    definition: |dialect, names| {
        let (table, types) = (names.of("reservations"), &dialect.definitions);
        let (key, int, id) = (
            key_columns(dialect),
            types.int,
            (types.text)(RESERVATION_BYTES),
        );
        let [by_time, by_counter] =
            ["reservations_by_time", "reservations_by_counter"].map(|it| names.bare(it));
        let (inline_indexes, indexes) = match types.has_inline_indexes {
            true => (
                ",\n    INDEX by_time (state, due_ms),\n    INDEX by_counter (name, period, id, state, due_ms)",
                String::new(),
            ),
            false => (
                "",
                format!(
                    "CREATE INDEX IF NOT EXISTS {by_time} ON {table} (state, due_ms);\n\
                     CREATE INDEX IF NOT EXISTS {by_counter} ON {table} (name, period, id, due_ms) WHERE state = 0;\n"
                ),
            ),
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {table} (
    {key},
    reservation_id {id},
    amount {int} NOT NULL,
    charges {int} NOT NULL,
    state {int} NOT NULL,
    due_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id, reservation_id){inline_indexes}
){};\n{indexes}",
            types.options
        )
    },
};

pub(crate) const RESERVATION_KEY: [&str; 4] = ["name", "period", "id", "reservation_id"];
/// The columns of the reservation `t` that its [`Name`] and its row are read from.
pub(crate) const NAMED_ROW: &str =
    "t.name, t.period, t.id, t.reservation_id, t.amount, t.charges, t.state";
/// The state of a row that is only there to be locked.
const PLACEHOLDER: i64 = -1;
/// The most counters whose due reservations one statement without a join finds.
const KEYS_IN_CONDITION: usize = 128;

/// A counter, and the id of one of its reservations.
pub(crate) type Name = (Key, String);

impl Columns for ReservationRow {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (amount, charges, state): (_, i64, u64) = row.take()?;
        let state = ReservationState::ALL.get(state as usize);
        Ok(Self {
            amount,
            on_expiry: if charges == 0 {
                OnExpiry::Release
            } else {
                OnExpiry::Charge
            },
            state: *state.ok_or_else(|| malformed("reservation"))?,
        })
    }
}

pub(crate) struct Reservations {
    dialect: &'static Dialect,
    table: String,
    retention: Duration,
    find: Statement<(Name, ReservationRow)>,
    lock: Statement<(Name, ReservationRow)>,
    lock_if_due: Statement<(Name, ReservationRow)>,
    /// Both take a name, the amount, whether expiry charges, the state, and the time until it is due.
    write: Statement,
    make_placeholders: Statement,
    delete: Statement,
}

impl Reservations {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, table) = (layout.dialect, layout.names.of("reservations"));
        let inputs = keyed(&[Text(RESERVATION_BYTES), Int, Int, Int, Int]);
        let find = |given: &Given| {
            let from = given.looked_up_in(&table, &given.matches(&RESERVATION_KEY));
            format!("SELECT {NAMED_ROW} FROM {from} WHERE t.state <> {PLACEHOLDER}")
        };
        let lock = |given: &Given| format!("{} {}", find(given), dialect.locks.for_update_of_table);
        let upsert = |given: &Given, assignments: &str| {
            let [.., life] = given.cells::<8>();
            let rows = format!(
                "SELECT {}, {} + {life} {}",
                given.list(7),
                dialect.now,
                given.from()
            );
            dialect.upsert(
                &table,
                &RESERVATION_KEY,
                "amount, charges, state, due_ms",
                &rows,
                assignments,
            )
        };
        let [amount, charges, state, due] =
            dialect.inserted(["amount", "charges", "state", "due_ms"]);
        let replace =
            format!("amount = {amount}, charges = {charges}, state = {state}, due_ms = {due}");
        let keep = format!("state = {table}.state");
        Self {
            find: Statement::for_many(dialect, &inputs[..4], find),
            lock: Statement::for_many(dialect, &inputs[..4], lock),
            lock_if_due: Statement::for_many(dialect, &inputs[..4], |given| {
                format!(
                    "{} AND {} {}",
                    find(given),
                    is_due(dialect),
                    dialect.locks.for_update_of_table
                )
            }),
            write: Statement::for_any(dialect, &inputs, |it| upsert(it, &replace)),
            make_placeholders: Statement::for_any(dialect, &inputs, |it| upsert(it, &keep)),
            delete: Statement::delete(dialect, &inputs[..4], &table, &RESERVATION_KEY),
            retention: layout.reservation_retention,
            dialect,
            table,
        }
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        names: &[Name],
    ) -> Step<BTreeMap<Name, ReservationRow>> {
        let cells = Vec::from_iter(names.iter().flat_map(|name| cells_of(name, [])));
        if !self.needs_locks(wait) {
            return self.find.run(link, &cells).await.map(BTreeMap::from_iter);
        }
        let placeholders = names
            .iter()
            .flat_map(|name| cells_of(name, [0, 0, PLACEHOLDER, 0]));
        self.make_placeholders
            .run(link, &Vec::from_iter(placeholders))
            .await?;
        let stored = BTreeMap::from_iter(self.lock.run(link, &cells).await?);
        let missing = Vec::from_iter(names.iter().filter(|it| !stored.contains_key(it)).cloned());
        self.delete(link, &missing).await.map(|()| stored)
    }

    pub(super) async fn due(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        keys: &[Key],
        limit: usize,
    ) -> Step<BTreeMap<Name, ReservationRow>> {
        let Some(by_range) = self.dialect.joins.by_range else {
            return self.due_without_join(link, wait, keys, limit).await;
        };
        let text = |given: &Given| {
            let join = by_range(&IndexRange {
                table: &self.table,
                condition: &format!("{} AND {}", given.matches(&KEY), is_due(self.dialect)),
                column: "due_ms",
                limit,
            });
            let rows = given.rows().unwrap_or_default();
            format!("SELECT {NAMED_ROW} FROM {rows} {join} LIMIT {limit}")
        };
        let due = Statement::<(Name, ReservationRow)>::for_many(self.dialect, &KEY_INPUTS, text);
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [])));
        due.run(link, &cells).await.map(BTreeMap::from_iter)
    }

    /// A join would read all of a counter's open reservations, so each key is in the condition.
    async fn due_without_join(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        keys: &[Key],
        limit: usize,
    ) -> Step<BTreeMap<Name, ReservationRow>> {
        let text = |given: &Given| {
            let is_key =
                |cells: &[String]| Given::new(self.dialect, cells.into(), None).matches(&KEY);
            format!(
                "SELECT {NAMED_ROW} FROM {} t FORCE INDEX (by_counter) WHERE ({}) AND {} LIMIT {limit}",
                self.table,
                Vec::from_iter(given.all().chunks(KEY.len()).map(is_key)).join(" OR "),
                is_due(self.dialect)
            )
        };
        let mut found = Vec::new();
        for keys in keys.chunks(KEYS_IN_CONDITION) {
            // Keys are repeated up to one of a few counts, as each count is prepared by itself.
            let count = keys.len().next_power_of_two();
            let due = Statement::<(Name, ReservationRow)>::for_one(
                self.dialect,
                &KEY_INPUTS.repeat(count),
                text,
            );
            let cells = Vec::from_iter(
                keys.iter()
                    .cycle()
                    .take(count)
                    .flat_map(|key| key_with(key, [])),
            );
            found.extend(due.run_once(link, &cells).await?);
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        if self.needs_locks(wait) {
            // A caller's snapshot may be old. To lock the range instead would lock its gaps too, and so
            // keep other counters' reservations waiting.
            let cells = Vec::from_iter(found.iter().flat_map(|(name, _)| cells_of(name, [])));
            return self
                .lock_if_due
                .run(link, &cells)
                .await
                .map(BTreeMap::from_iter);
        }
        Ok(found.into_iter().collect())
    }

    fn needs_locks(&self, wait: Wait) -> bool {
        wait == Wait::Callers && self.dialect.locks.needs_placeholders
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        rows: &BTreeMap<Name, (ReservationRow, Option<Duration>)>,
    ) -> Step<()> {
        let cells = rows.iter().flat_map(|(name, (row, ttl))| {
            let (charges, life) = (
                row.on_expiry == OnExpiry::Charge,
                ttl.unwrap_or(self.retention),
            );
            cells_of(
                name,
                [
                    row.amount,
                    charges.into(),
                    row.state as i64,
                    life.as_millis() as i64,
                ],
            )
        });
        self.write.run(link, &Vec::from_iter(cells)).await.map(drop)
    }

    pub(crate) async fn delete(&self, link: &mut dyn Link, names: &[Name]) -> Step<()> {
        let cells = Vec::from_iter(names.iter().flat_map(|name| cells_of(name, [])));
        self.delete.run(link, &cells).await.map(drop)
    }
}

fn is_due(dialect: &Dialect) -> String {
    format!("t.state = 0 AND t.due_ms <= {}", dialect.now)
}

fn cells_of<const N: usize>((key, id): &Name, numbers: [i64; N]) -> impl Iterator<Item = Cell<'_>> {
    key_with(key, [])
        .chain([Cell::Text(id)])
        .chain(numbers.map(Cell::Int))
}
