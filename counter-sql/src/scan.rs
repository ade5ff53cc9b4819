//! `list`, `top` and the list of members: each a range of a primary key.

use counter_core::{
    Entry, Key, Order, Scan,
    commit::{Session, Step},
    limits::{ID_BYTES, MEMBER_BYTES},
};

use crate::{
    dialect::Input,
    failures::malformed,
    pool::Pool,
    statement::{KEY, KEY_INPUTS, Statement, key_with, keyed},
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

pub(crate) async fn list_members(
    pool: &Pool,
    key: &Key,
    after: &str,
    limit: usize,
) -> Step<Vec<String>> {
    let (layout, inputs) = (
        pool.layout(),
        keyed(&[Input::Int, Input::Text(MEMBER_BYTES)]),
    );
    let statement = Statement::for_one(layout.dialect, &inputs, |given| {
        let ([.., limit, after], is_key) = (given.cells::<5>(), given.matches(&KEY));
        let [members, values] = layout.tables(["members", "values"]);
        format!(
            "SELECT member_id FROM {members} t WHERE {is_key} AND member_id > {after} \
             AND generation = (SELECT generation FROM {values} t WHERE {is_key}) \
             ORDER BY member_id LIMIT {limit}"
        )
    });
    let cells = Vec::from_iter(key_with(key, [limit as i64]).chain([Cell::Text(after)]));
    let mut session = pool.snapshot().await?;
    let members = statement.run_once(&mut session.link, &cells).await?;
    session.rollback().await.map(|()| members)
}

/// No id with this prefix is higher.
pub(crate) fn last_id(prefix: &str) -> String {
    let padding = (ID_BYTES - prefix.len()).div_ceil(char::MAX.len_utf8());
    prefix.to_owned() + &char::MAX.to_string().repeat(padding)
}
