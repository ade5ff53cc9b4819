//! `list` and `top`: a range of the primary key.

use counter_core::{
    Entry, Key, Order, Scan,
    commit::{Session, Step},
    limits::ID_BYTES,
};

use crate::{
    dialect::Input,
    failures::malformed,
    pool::Pool,
    statement::{KEY_INPUTS, Statement},
    wire::Cell,
};

pub(crate) async fn scan(pool: &Pool, scan: &Scan) -> Step<Vec<Entry>> {
    let (order, after) = match scan.order() {
        Order::Id { after } => ("id", after.as_str()),
        Order::ValueDescending => ("value DESC, id", ""),
    };
    let ([name, period, id], layout) = (KEY_INPUTS, pool.layout());
    // A range, because LIKE has wildcards and on SQLite ignores case.
    let statement = Statement::for_one(
        layout.dialect,
        &[name, period, id, id, id, Input::Int],
        |given| {
            let [name, period, first, last, after, limit] = given.cells();
            format!(
                "SELECT id, value FROM {} WHERE name = {name} AND period = {period} \
             AND id >= {first} AND id <= {last} AND id != {after} AND created_ms IS NOT NULL \
             ORDER BY {order} LIMIT {limit}",
                layout.names.of("values")
            )
        },
    );
    let (name, period, prefix) = scan.selection().parts();
    let last = last_id(prefix);
    let mut cells = Vec::from([name, period, prefix.max(after), &last, after].map(Cell::Text));
    cells.push(Cell::Int(scan.limit() as i64));

    let mut session = pool.snapshot().await?;
    let rows = statement.run_once(&mut session.link, &cells).await?;
    session.rollback().await?;
    let entry = |(id, value): (String, i64)| {
        let key = Key::from_parts(name, period, &id).map_err(|_| malformed("id"))?;
        Ok(Entry::new(key, value))
    };
    rows.into_iter().map(entry).collect()
}

/// No id with this prefix is higher.
pub(crate) fn last_id(prefix: &str) -> String {
    let padding = (ID_BYTES - prefix.len()).div_ceil(char::MAX.len_utf8());
    prefix.to_owned() + &char::MAX.to_string().repeat(padding)
}
