//! Queries about reservations that no write takes part in.

use std::time::Duration;

use counter_core::{
    Key, OpenReservation, ReservationStats,
    commit::{Session, Step},
    limits::RESERVATION_BYTES,
    rules::{
        ReservationRow,
        ReservationState::{CommittedLate, Expired, Open},
    },
};

use crate::{
    dialect::Input,
    link::{Link, row, rows},
    pool::Pool,
    statement::{KEY_INPUTS, Statement, keyed},
    tables::{
        Layout,
        reservations::{NAMED_ROW, Name},
    },
    wire::Cell,
};

pub(crate) async fn list(
    pool: &Pool,
    name: Option<&str>,
    after: Option<(&Key, &str)>,
    limit: usize,
) -> Step<Vec<OpenReservation>> {
    let layout = pool.layout();
    if !layout.is_migrated {
        return Ok(Vec::new());
    }
    let inputs = keyed(&[Input::Text(RESERVATION_BYTES), KEY_INPUTS[0], Input::Int]);
    let statement = Statement::for_one(layout.dialect, &inputs, |given| {
        let ([.., only, limit], order) = (given.cells::<6>(), "name, period, id, reservation_id");
        let is_named = name
            .map(|_| format!("AND name = {only}"))
            .unwrap_or_default();
        format!(
            "SELECT {NAMED_ROW}, t.due_ms - {} FROM {} t WHERE state = 0 {is_named} AND ({order}) > ({}) \
             ORDER BY {order} LIMIT {limit}",
            layout.dialect.now,
            layout.names.of("reservations"),
            given.list(4)
        )
    });
    let ((first_name, period, id), first) =
        after.map_or_else(Default::default, |(key, id)| (key.parts(), id));
    let mut cells =
        Vec::from([first_name, period, id, first, name.unwrap_or_default()].map(Cell::Text));
    cells.push(Cell::Int(limit as i64));
    let mut session = pool.snapshot().await?;
    let rows = statement.run_once(&mut session.link, &cells).await?;
    let describe = |((key, id), row, left): (Name, ReservationRow, i64)| {
        let left = Duration::from_millis(left.try_into().unwrap_or(0));
        OpenReservation::new(key, id, row.amount, row.on_expiry, left)
    };
    session.rollback().await?;
    Ok(rows.into_iter().map(describe).collect())
}

pub(crate) async fn keys_with_due(pool: &Pool, limit: usize) -> Step<Vec<Key>> {
    let (table, now) = (
        pool.layout().names.of("reservations"),
        pool.layout().dialect.now,
    );
    let sql = format!(
        "SELECT name, period, id FROM {table} WHERE state = 0 AND due_ms <= {now} ORDER BY due_ms LIMIT {limit}"
    );
    rows(&mut pool.lease_in_background().await?.link, &sql, &[]).await
}

/// It reads only the index entries of those that it counts.
pub(crate) async fn count(link: &mut dyn Link, layout: &Layout) -> Step<ReservationStats> {
    let (table, mut counts) = (layout.names.of("reservations"), ReservationStats::default());
    if layout.is_migrated {
        let count = |state| {
            format!(
                "(SELECT COUNT(*) FROM {table} WHERE state = {})",
                state as i64
            )
        };
        let sql = format!(
            "SELECT {}",
            [Open, Expired, CommittedLate].map(count).join(", ")
        );
        (counts.open, counts.expired, counts.late) = row(link, &sql).await?;
    }
    Ok(counts)
}
