//! The texts of the upserts that add to counters, by themselves or as steps of a program.

use crate::{
    statement::{Given, KEY},
    tables::{
        layout::Layout,
        values::{Upsert, floor_and_from},
    },
};

/// What an add does to a row that exists.
pub(crate) fn assignments(layout: &Layout) -> String {
    let old = layout.names.of("values");
    let columns = ["value", "version", "generation", "created_ms", "updated_ms"];
    let [value, version, generation, created, updated] = layout.dialect.inserted(columns);
    format!(
        "value = {old}.value + {value}, version = {old}.version + {version} - {generation}, \
         created_ms = COALESCE({old}.created_ms, {created}), updated_ms = {updated}"
    )
}

/// Applies increments, each given as a key, a delta and a number of versions.
pub(crate) fn upsert(layout: &Layout, given: &Given, condition: &str, assignments: &str) -> String {
    let (dialect, [.., value, versions]) = (layout.dialect, given.cells::<5>());
    if given.rows().is_none() && dialect.adds.names_earlier_columns {
        // This locks the floor once, and reads the clock once.
        let (first, floor, now) = (given.list(4), layout.select_floor(), dialect.now);
        let lock = dialect.locks.for_share;
        let row = format!(
            "VALUES ({first}, ({floor} AND {condition} {lock}), generation + {versions}, {now}, updated_ms)"
        );
        let columns = "value, generation, version, updated_ms, created_ms";
        return dialect.upsert(&layout.names.of("values"), &KEY, columns, &row, assignments);
    }
    let upsert = Upsert {
        value,
        versions,
        created: dialect.now,
        expects_rows: true,
        condition,
        assignments,
    };
    upsert.text(layout, given)
}

/// As [`upsert`], where an increment of no versions only locks its counter.
pub(crate) fn upsert_or_lock(layout: &Layout, given: &Given, condition: &str) -> String {
    let [.., value, versions] = given.cells::<5>();
    let upsert = Upsert {
        value,
        versions,
        created: &format!("CASE WHEN {versions} > 0 THEN {} END", layout.dialect.now),
        expects_rows: true,
        condition,
        assignments: &assignments(layout),
    };
    upsert.text(layout, given)
}

/// As [`upsert`], and adds `held` to the held units. A counter that `must_exist` and does not stays
/// without a creation time. `first` is empty, or assignments that end with a comma.
pub(crate) fn upsert_with_held(
    layout: &Layout,
    given: &Given,
    condition: &str,
    first: &str,
    [held, must_exist]: [&str; 2],
) -> String {
    let (old, [.., value]) = (layout.names.of("values"), given.cells::<4>());
    let (now, [added]) = (layout.dialect.now, layout.dialect.inserted(["held"]));
    let row = |_: &str| format!("{value}, {held}, CASE WHEN {must_exist} = 0 THEN {now} END");
    let assignments = format!(
        "{first}held = {old}.held + {added}, {}",
        assignments(layout)
    );
    let columns = "value, held, created_ms";
    upsert_columns(layout, given, condition, columns, row, &assignments)
}

/// What an add and a raise to `least` do to a row that exists. They read no column that they have set.
pub(super) fn raising_assignments(layout: &Layout, given: &Given, least: &str) -> String {
    let (old, [.., delta, versions]) = (layout.names.of("values"), given.cells::<5>());
    let [now] = layout.dialect.inserted(["updated_ms"]);
    format!(
        "value = GREATEST({old}.value + {delta}, {least}), set_version = {old}.version + {versions}, \
         version = {old}.version + {versions}, created_ms = COALESCE({old}.created_ms, {now}), \
         updated_ms = {now}, set_ms = {now}"
    )
}

/// As [`upsert`], where a new row is then raised to `least`.
pub(super) fn raising_upsert(
    layout: &Layout,
    given: &Given,
    condition: &str,
    least: &str,
    assignments: &str,
) -> String {
    let (now, [.., delta]) = (layout.dialect.now, given.cells::<4>());
    let row = |version: &str| format!("GREATEST({delta}, {least}), {version}, {now}, {now}");
    let columns = "value, set_version, created_ms, set_ms";
    upsert_columns(layout, given, condition, columns, row, assignments)
}

/// An [`Upsert`] whose new rows have other `columns`. `row` gives those, from the new row's version.
fn upsert_columns(
    layout: &Layout,
    given: &Given,
    condition: &str,
    columns: &str,
    row: impl Fn(&str) -> String,
    assignments: &str,
) -> String {
    let (dialect, [.., versions]) = (layout.dialect, given.cells::<5>());
    let (floor, from) = floor_and_from(layout, given, condition, true);
    let cells = |floor_again: &str| {
        let (key, version) = (given.list(3), format!("{floor_again} + {versions}"));
        format!(
            "{key}, {floor}, {version}, {}, {}",
            dialect.now,
            row(&version)
        )
    };
    let rows = match given.rows().is_none() && dialect.adds.names_earlier_columns {
        true => format!("VALUES ({})", cells("generation")),
        false => format!("SELECT {} {from}", cells(&floor)),
    };
    let columns = format!("generation, version, updated_ms, {columns}");
    dialect.upsert(
        &layout.names.of("values"),
        &KEY,
        &columns,
        &rows,
        assignments,
    )
}
