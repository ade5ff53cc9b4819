//! Adds that are one upsert, with no lock taken first.

use std::collections::BTreeMap;

use counter_core::{
    Error, ErrorKind, Key, Reading,
    limits::{NAME_BYTES, PERIOD_BYTES},
};

use super::{
    Dialect,
    builder::{Builder, Floor},
    guard,
    schema::Tables,
    statement::{
        Input::{self, Int, LongText, Text},
        KEY_INPUTS, Statement, key_with,
    },
    statements::{JOINT_WRITE, KEY, VALUE_COLUMNS},
    wire::{Cell, Record, Wire, in_order, malformed},
};
use crate::protocol::{Failure, Increment, Step};

const UPDATES: &str = "value = old.value + new.value, \
     version = old.version + new.version - new.generation, \
     created_ms = COALESCE(old.created_ms, new.created_ms), updated_ms = new.updated_ms";
const READING: &str = "value, held, version";

/// Fewer keys of one name and period do not pay for a statement of their own.
const SHORTEST_RUN: usize = 64;

/// An add that returns readings.
struct Adder {
    /// Does not return the key, which would cost MariaDB a tenth of its time.
    one: Statement,
    many: Statement,
}

pub(super) struct AddStatements {
    committing: Adder,
    in_callers: Adder,
    in_bulk: Statement,
    /// For SQLite, where picking a row apart costs as much as storing it: takes a name, a period and
    /// a JSON object of ids and deltas.
    in_run: Option<Statement>,
}

impl AddStatements {
    pub(super) fn new(builder: &Builder) -> Self {
        let (dialect, values) = (builder.dialect, &builder.tables.values);
        let keyed = |more: &[Input], text: &str| {
            Statement::new(dialect, &[&KEY_INPUTS, more].concat(), text)
        };
        let add = |versions, floor, condition: &str, updates: &str| {
            builder.insert_values("<3>", versions, dialect.now(), floor, condition, updates)
        };
        let adder = |prefix: &str, condition: &str, updates: &str, suffix: &str| {
            let many = add("<4>", Floor::IfMissing, condition, updates);
            let one = match dialect {
                Dialect::Mariadb => add_one_on_mariadb(builder.tables, condition, updates),
                _ => many.clone(),
            };
            let statement = |add: &str, result: &str| {
                keyed(
                    &[Int, Int],
                    &format!("{prefix} {add} {suffix} RETURNING {result}"),
                )
            };
            Adder {
                one: statement(&one, READING).returning(0, 3),
                many: statement(&many, &format!("{KEY}, {READING}")).returning(3, 3),
            }
        };
        let (may_commit, may_join) = match dialect {
            Dialect::Postgres if builder.is_pooled => (
                format!("({}) IS NOT NULL", builder.select_if_guard_holds()),
                "true",
            ),
            Dialect::Mariadb => (format!("true{}", builder.and_guard()), "@@in_transaction"),
            _ => ("true".to_owned(), "true"),
        };
        let no_wait = match dialect {
            // No statement timer here: one that fires during the commit reports a failure although
            // the rows are stored.
            Dialect::Mariadb => {
                "SET STATEMENT innodb_lock_wait_timeout = 0, lock_wait_timeout = 0, max_statement_time = 0 FOR"
            }
            _ => "",
        };
        let if_it_fits = match dialect {
            // An overflow returns no row: an error would abort the caller's transaction.
            Dialect::Postgres => format!(
                "WHERE {values}.value::numeric + excluded.value BETWEEN {} AND {}",
                i64::MIN,
                i64::MAX
            ),
            _ => String::new(),
        };
        Self {
            committing: adder(no_wait, &may_commit, UPDATES, ""),
            in_callers: adder(
                "",
                may_join,
                &format!("{JOINT_WRITE}{UPDATES}"),
                &if_it_fits,
            ),
            in_bulk: keyed(&[Int], &add("1", Floor::Always, "true", UPDATES)),
            in_run: (dialect == Dialect::Sqlite).then(|| add_run_on_sqlite(builder.tables)),
        }
    }

    pub(super) async fn add(
        &self,
        wire: &mut dyn Wire,
        increments: &[Increment],
        is_in_callers: bool,
    ) -> Step<Vec<Reading>> {
        let adder = match is_in_callers {
            true => &self.in_callers,
            false => &self.committing,
        };
        let statement = match increments {
            [_] => &adder.one,
            _ => &adder.many,
        };
        let cells = increments.iter();
        let cells =
            Vec::from_iter(cells.flat_map(|i| key_with(&i.key, [i.delta, i.versions.into()])));
        if statement.fitting(wire, &cells) < cells.len() {
            let message = "the adds do not fit into one request";
            return Err(Failure::Conflict(Error::new(
                ErrorKind::NotApplied,
                message,
            )));
        }
        let records = statement.run_once(wire, &cells).await?;
        if records.is_empty() {
            return Err(if is_in_callers {
                Failure::Overflow
            } else {
                guard::failed()
            });
        }
        // The statement has committed, so a strange answer leaves the outcome open.
        let records = in_order(records, increments.len());
        let records = records.map_err(|failure| Failure::Lost(failure.into_error()))?;
        let reading = |record: &Record| {
            let [value, held, version, ..] = record.ints;
            Reading::new(value, version.cast_unsigned()).with_held(held)
        };
        Ok(records.iter().map(reading).collect())
    }

    /// `deltas` has each key once, in order.
    pub(super) async fn add_in_bulk(&self, wire: &mut dyn Wire, deltas: &[(Key, i64)]) -> Step<()> {
        let mut scattered = Vec::new();
        for run in deltas.chunk_by(|a, b| name_and_period(&a.0) == name_and_period(&b.0)) {
            let Some(in_run) = self.in_run.as_ref().filter(|_| run.len() >= SHORTEST_RUN) else {
                scattered.extend(run.iter().flat_map(|(key, delta)| key_with(key, [*delta])));
                continue;
            };
            let by_id = BTreeMap::from_iter(run.iter().map(|(key, delta)| (key.id(), delta)));
            let by_id = serde_json::to_string(&by_id).map_err(malformed)?;
            let (name, period) = name_and_period(&run[0].0);
            let cells = [name, period, &by_id].map(Cell::Text);
            in_run.run_once(wire, &cells).await?;
        }
        self.in_bulk.run(wire, &scattered).await.map(drop)
    }
}

fn name_and_period(key: &Key) -> (&str, &str) {
    let (name, period, _) = key.parts();
    (name, period)
}

/// `VALUES` can name an earlier column, so the floor is locked once and the clock read once.
fn add_one_on_mariadb(
    Tables { meta, values, .. }: &Tables,
    condition: &str,
    updates: &str,
) -> String {
    let row = format!(
        "VALUES (<0>, <1>, <2>, <3>, \
         (SELECT version_floor FROM {meta} WHERE id = 1 AND {condition} LOCK IN SHARE MODE), generation + <4>, \
         {}, updated_ms)",
        Dialect::Mariadb.now()
    );
    let columns = "value, generation, version, updated_ms, created_ms";
    Dialect::Mariadb.upsert(values, KEY, columns, &row, updates)
}

fn add_run_on_sqlite(Tables { meta, values, .. }: &Tables) -> Statement {
    let dialect = Dialect::Sqlite;
    let (floor, now) = (
        format!("(SELECT version_floor FROM {meta} WHERE id = 1)"),
        dialect.now(),
    );
    let rows = format!(
        "SELECT <0>, <1>, r.key, r.value, {floor} + 1, {floor}, {now}, {now} \
         FROM json_each(<2>) r WHERE true"
    );
    let upsert = dialect.upsert(values, KEY, VALUE_COLUMNS, &rows, UPDATES);
    Statement::new(
        dialect,
        &[Text(NAME_BYTES), Text(PERIOD_BYTES), LongText],
        &upsert,
    )
}
