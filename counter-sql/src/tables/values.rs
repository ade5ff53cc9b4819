//! The counters.

use counter_core::{
    Key, Reading,
    commit::{Step, Wait},
    rules::{Effects, Row},
};

use super::{
    layout::{Layout, Table, key_columns},
    locker::Locker,
};
use crate::{
    columns::{Columns, Cursor},
    dialect::{FloorOfNewRows, Input::Int},
    failures::astray,
    link::Link,
    statement::{Given, KEY, KEY_INPUTS, Statement, in_order, key_with, keyed},
};

pub(super) const TABLE: Table = Table {
    suffix: "values",
    int_column: "value",
    definition: |dialect, names| {
        let (key, int) = (key_columns(dialect), dialect.definitions.int);
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    {key},
    value {int} NOT NULL,
    held {int} NOT NULL DEFAULT 0,
    version {int} NOT NULL,
    generation {int} NOT NULL,
    set_version {int} NOT NULL DEFAULT 0,
    created_ms {int},
    updated_ms {int} NOT NULL,
    joint_writes {int},
    set_ms {int},
    charged {int},
    PRIMARY KEY (name, period, id)
){};\n",
            names.of("values"),
            dialect.definitions.options_when_busy
        )
    },
};

/// The columns that a [`Row`] is read from.
pub(crate) const ROW: &str = "value, held, version, created_ms, generation, charged";
/// The columns that a new row needs beside its key.
pub(super) const NEW_COLUMNS: &str = "value, version, generation, created_ms, updated_ms";

/// A row without a creation time is absent.
impl Columns for Reading {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (value, held, version, created): (_, _, _, Option<i64>) = row.take()?;
        Ok(Self::of(created.and(Some(value)), version).with_held(held))
    }
}

impl Columns for Row {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (reading, generation, charged): (_, _, Option<i64>) = row.take()?;
        Ok(Self {
            reading,
            generation,
            charged: charged.unwrap_or(0),
        })
    }
}

/// Counts a write that commits together with the application's own rows. A recount trusts only those.
pub(crate) fn joint_write(values: &str) -> String {
    format!("joint_writes = COALESCE({values}.joint_writes, 0) + 1, ")
}

/// An upsert of the input's keys, whose new rows start at the version floor.
///
/// It takes a shared lock on the floor. That keeps maintenance from deleting a tombstone and raising
/// the floor between this reading and the commit, which would let a key's version fall.
pub(super) struct Upsert<'a> {
    pub(super) value: &'a str,
    pub(super) versions: &'a str,
    pub(super) created: &'a str,
    /// Whether the rows exist as a rule, so that it pays to lock the floor only if one does not.
    pub(super) expects_rows: bool,
    /// Unless it holds, the statement stores nothing: it gives no rows, or fails for want of a floor.
    pub(super) condition: &'a str,
    pub(super) assignments: &'a str,
}

impl Upsert<'_> {
    pub(super) fn text(&self, layout: &Layout, given: &Given) -> String {
        let (value, versions, created) = (self.value, self.versions, self.created);
        let (floor, from) = floor_and_from(layout, given, self.condition, self.expects_rows);
        let (dialect, key, now) = (layout.dialect, given.list(3), layout.dialect.now);
        let rows = format!(
            "SELECT {key}, {value}, {floor} + {versions}, {floor}, {created}, {now} {from}"
        );
        dialect.upsert(
            &layout.names.of("values"),
            &KEY,
            NEW_COLUMNS,
            &rows,
            self.assignments,
        )
    }
}

/// For an [`Upsert`]: the version at which a new row starts, and the end of the `SELECT` that has it.
pub(super) fn floor_and_from(
    layout: &Layout,
    given: &Given,
    condition: &str,
    expects_rows: bool,
) -> (String, String) {
    let (dialect, values, floor) = (
        layout.dialect,
        layout.names.of("values"),
        layout.select_floor(),
    );
    match dialect.adds.floor_if_missing.filter(|_| expects_rows) {
        Some(from) => {
            let counter = &format!("FROM {values} t WHERE {}", given.matches(&KEY));
            let parts = FloorOfNewRows {
                rows: given.rows(),
                counter,
                floor: &floor,
                condition,
            };
            ("f.start".to_owned(), from(&parts))
        }
        None => (
            format!("({floor} AND {condition} {})", dialect.locks.for_share),
            given.from(),
        ),
    }
}

pub(crate) struct Values {
    read: Statement<(i64, Reading)>,
    locker: Locker<Key, Row>,
    write: Statement,
    write_jointly: Statement,
}

impl Values {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, [values, meta]) = (layout.dialect, layout.tables(["values", "meta"]));
        // One statement, so that a missing row and the floor are seen at the same moment.
        let read = |given: &Given| {
            let [.., position] = given.cells::<4>();
            format!(
                "SELECT {position}, COALESCE(t.value, 0), COALESCE(t.held, 0), \
                 COALESCE(t.version, m.version_floor), t.created_ms FROM {meta} m {} {} WHERE m.id = 1{}",
                given
                    .rows()
                    .map(|rows| format!("CROSS JOIN {rows}"))
                    .unwrap_or_default(),
                (dialect.joins.left)(&values, "t", &given.matches(&KEY)),
                layout.and_guard()
            )
        };
        let lock = Upsert {
            value: "0",
            versions: "0",
            created: "NULL",
            expects_rows: true,
            condition: "true",
            assignments: &format!("value = {values}.value"),
        };
        Self {
            read: Statement::for_any(dialect, &keyed(&[Int]), read),
            locker: Locker::new(
                dialect,
                &KEY_INPUTS,
                (&values, &KEY),
                |it| lock.text(layout, it),
                ROW,
            ),
            write: Statement::for_any(dialect, &keyed(&[Int; 7]), |it| write(layout, it, false)),
            write_jointly: Statement::for_any(dialect, &keyed(&[Int; 7]), |it| {
                write(layout, it, true)
            }),
        }
    }

    pub(crate) async fn read(&self, link: &mut dyn Link, keys: &[Key]) -> Step<Vec<Reading>> {
        let cells = Vec::from_iter((0..).zip(keys).flat_map(|(at, key)| key_with(key, [at])));
        in_order(self.read.run(link, &cells).await?, keys.len()).map_err(|_| astray())
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        keys: &[Key],
    ) -> Step<Vec<Row>> {
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [])));
        self.locker.lock(link, wait, &cells).await
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        effects: &Effects,
    ) -> Step<()> {
        let cells = effects.counters.iter().flat_map(|(key, row)| {
            let (reading, generation) = (row.reading, row.generation.cast_signed());
            let (version, exists) = (reading.version().cast_signed(), reading.exists().into());
            let set_version = version * i64::from(effects.overwritten.contains(key));
            key_with(
                key,
                [
                    reading.value(),
                    version,
                    generation,
                    exists,
                    set_version,
                    reading.held(),
                    row.charged,
                ],
            )
        });
        let write = match wait == Wait::Callers || !effects.folded.is_empty() {
            true => &self.write_jointly,
            false => &self.write,
        };
        write.run(link, &Vec::from_iter(cells)).await.map(drop)
    }
}

fn write(layout: &Layout, given: &Given, is_joint: bool) -> String {
    let (dialect, old, now) = (
        layout.dialect,
        layout.names.of("values"),
        layout.dialect.now,
    );
    let [.., exists, set_version, held, charged] = given.cells::<10>();
    let rows = format!(
        "SELECT {}, CASE WHEN {exists} = 1 THEN {now} END, {now}, {set_version}, {held}, \
         CASE WHEN {set_version} <> 0 THEN {now} END, NULLIF({charged}, 0) {}",
        given.list(6),
        given.from()
    );
    let [
        value,
        held,
        version,
        generation,
        set_version,
        created,
        updated,
        charged,
    ] = dialect.inserted([
        "value",
        "held",
        "version",
        "generation",
        "set_version",
        "created_ms",
        "updated_ms",
        "charged",
    ]);
    let joint = if is_joint {
        joint_write(&old)
    } else {
        String::new()
    };
    let assignments = format!(
        "{joint}created_ms = CASE WHEN {old}.generation = {generation} \
         THEN COALESCE({old}.created_ms, {created}) ELSE {created} END, \
         set_ms = CASE WHEN {set_version} = 0 AND {old}.generation = {generation} THEN {old}.set_ms ELSE {updated} END, \
         set_version = CASE WHEN {set_version} = 0 THEN {old}.set_version ELSE {set_version} END, \
         value = {value}, held = {held}, version = {version}, generation = {generation}, updated_ms = {updated}, \
         charged = {charged}"
    );
    let columns = format!("{NEW_COLUMNS}, set_version, held, set_ms, charged");
    dialect.upsert(&old, &KEY, &columns, &rows, &assignments)
}
