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
    tables::Layout,
    wire::Cell,
};

pub(crate) async fn scan(pool: &Pool, scan: &Scan) -> Step<Vec<Entry>> {
    let (order, after, below) = match scan.order() {
        Order::Id { after } => ("id", after.as_str(), None),
        Order::ValueDescending { after } => ("value DESC, id", "", after.as_ref()),
    };
    let ([name, period, id], layout) = (KEY_INPUTS, pool.layout());
    // A range, because LIKE has wildcards and on SQLite ignores case.
    let inputs = [name, period, id, id, id, id, Input::Int, Input::Int];
    let statement = Statement::for_one(layout.dialect, &inputs, |given| {
        let [name, period, first, last, after, tied, value, limit] = given.cells();
        let is_later =
            below.map(|_| format!("AND value <= {value} AND (value < {value} OR id > {tied})"));
        format!(
            "SELECT id, {} FROM {} t WHERE name = {name} AND period = {period} \
             AND id >= {first} AND id <= {last} AND id != {after} AND created_ms IS NOT NULL {} \
             ORDER BY {order} LIMIT {limit}",
            numbers(layout),
            layout.names.of("values"),
            is_later.unwrap_or_default()
        )
    });
    let (name, period, prefix) = scan.selection().parts();
    let (last, (value, tied)) = (
        last_id(prefix),
        below.map_or((0, ""), |(value, id)| (*value, id)),
    );
    let mut cells =
        Vec::from([name, period, prefix.max(after), &last, after, tied].map(Cell::Text));
    cells.extend([value, scan.limit() as i64].map(Cell::Int));

    let mut session = pool.snapshot().await?;
    let rows = statement.run_once(&mut session.link, &cells).await?;
    session.rollback().await?;
    let entry = |(id, numbers): (String, Numbers)| {
        let key = Key::from_parts(name, period, &id).map_err(|_| malformed("id"))?;
        Ok(entry((key, numbers)))
    };
    rows.into_iter().map(entry).collect()
}

/// A counter's value, its held units and its charged ones.
type Numbers = (i64, i64, i64);

/// Those of the counter `t`.
fn numbers(layout: &Layout) -> &'static str {
    match layout.is_migrated {
        true => "t.value, t.held, COALESCE(t.charged, 0)",
        false => "t.value, t.held, t.held * 0",
    }
}

fn entry((key, (value, held, charged)): (Key, Numbers)) -> Entry {
    Entry::new(key, value).with_units(held, charged)
}

pub(crate) async fn entries(pool: &Pool, keys: &[Key]) -> Step<Vec<Entry>> {
    let layout = pool.layout();
    let statement = Statement::for_many(layout.dialect, &KEY_INPUTS, |given| {
        format!(
            "SELECT t.name, t.period, t.id, {} FROM {} WHERE t.created_ms IS NOT NULL OR t.held > 0",
            numbers(layout),
            given.looked_up_in(&layout.names.of("values"), &given.matches(&KEY))
        )
    });
    let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [])));
    let mut session = pool.snapshot().await?;
    let mut rows = statement.run(&mut session.link, &cells).await?;
    session.rollback().await?;
    rows.sort_unstable();
    Ok(rows.into_iter().map(entry).collect())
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
