//! The steps that MariaDB's program takes only for raises and reservations.
//!
//! Each is an upsert, as an update through a join would make a temporary table on disk.

use crate::{
    statement::{Given, KEY},
    tables::{Layout, reservations::RESERVATION_KEY},
};

/// Stands for a counter's index in the row that confirms the readings before it.
pub(super) const END_OF_ROWS: i64 = -1;

/// Opens and ends reservations. It overflows on a row that it may not end, as that is the one error
/// which no SQL mode turns into a warning. A row that it should have found shows in `ROW_COUNT()`.
pub(super) fn write_reservations(layout: &Layout, given: &Given) -> String {
    let (dialect, table) = (layout.dialect, layout.names.of("reservations"));
    let ([.., life], now, largest) = (given.cells::<8>(), dialect.now, i64::MAX);
    let rows = format!("SELECT {}, {now} + {life} {}", given.list(7), given.from());
    let ends_it =
        format!("VALUES(state) <> 0 AND {table}.state = 0 AND {table}.amount = VALUES(amount)");
    let assignments = format!(
        "due_ms = VALUES(due_ms) + 0 * (IF({ends_it}, 0, 1) + {largest}), state = VALUES(state)"
    );
    let columns = "amount, charges, state, due_ms";
    dialect.upsert(&table, &RESERVATION_KEY, columns, &rows, &assignments)
}

/// Raises counters whose rows are locked. It follows the readings, which must not show it. As it could
/// still meet a lock and be undone, a last row tells that those readings stand.
pub(super) fn raise(layout: &Layout, counters: &Given) -> String {
    let (values, [.., raises, least]) = (layout.names.of("values"), counters.cells::<15>());
    let from = counters
        .rows()
        .map(|rows| format!("FROM {rows} WHERE {raises} = 1"));
    let rows = format!(
        "SELECT {}, {least}, 0, 0, 0 {}",
        counters.list(3),
        from.unwrap_or_default()
    );
    let assignments = format!(
        "value = GREATEST({values}.value, VALUES(value)), \
         set_version = {values}.version, set_ms = {values}.updated_ms"
    );
    let columns = "value, version, generation, updated_ms";
    let upsert = layout
        .dialect
        .upsert(&values, &KEY, columns, &rows, &assignments);
    format!("{upsert}; SELECT {END_OF_ROWS}, 0, 0, 0 LIMIT 1")
}
