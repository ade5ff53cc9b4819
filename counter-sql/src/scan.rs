//! `list`, `top` and the list of members: each a range of an index.

use counter_core::{
    Entry, Key, Order, Scan,
    commit::{Session, Step},
    limits::{ID_BYTES, MEMBER_BYTES},
    protocol::Scheme,
};

use crate::{
    dialect::{Dialect, Input},
    failures::malformed,
    link::{Link, rows},
    pool::Pool,
    statement::{KEY, KEY_INPUTS, Statement, key_with, keyed},
    tables::Layout,
    wire::Cell,
};

pub(crate) async fn scan(pool: &Pool, scan: &Scan) -> Step<Vec<Entry>> {
    let (layout, mut session) = (pool.layout(), pool.snapshot().await?);
    let link = &mut session.link;
    let rows = match scan.order() {
        Order::Id { after } => by_id(link, layout, scan, after).await?,
        Order::ValueDescending { .. } => rows(link, &top_statement(layout, scan), &[]).await?,
    };
    session.rollback().await?;
    let (name, period, _) = scan.selection().parts();
    let entry = |(id, numbers): (String, Numbers)| {
        let key = Key::from_parts(name, period, &id).map_err(|_| malformed("id"))?;
        Ok(entry((key, numbers)))
    };
    rows.into_iter().map(entry).collect()
}

async fn by_id(
    link: &mut dyn Link,
    layout: &Layout,
    scan: &Scan,
    after: &str,
) -> Step<Vec<(String, Numbers)>> {
    let [name, period, id] = KEY_INPUTS;
    // A range, because LIKE has wildcards and on SQLite ignores case.
    let inputs = [name, period, id, id, id, Input::Int];
    let statement = Statement::for_one(layout.dialect, &inputs, |given| {
        let [name, period, first, last, after, limit] = given.cells();
        format!(
            "SELECT id, {} FROM {} t WHERE name = {name} AND period = {period} \
             AND id >= {first} AND id <= {last} AND id != {after} AND created_ms IS NOT NULL \
             ORDER BY id LIMIT {limit}",
            numbers(layout),
            layout.names.of("values"),
        )
    });
    let (name, period, prefix) = scan.selection().parts();
    let last = last_id(prefix);
    let mut cells = Vec::from([name, period, prefix.max(after), &last, after].map(Cell::Text));
    cells.push(Cell::Int(scan.limit() as i64));
    statement.run_once(link, &cells).await
}

/// It has no parameters, as a plan that is made for any name cannot use the index of one.
pub(crate) fn top_statement(layout: &Layout, scan: &Scan) -> String {
    let (dialect, (name, period, prefix)) = (layout.dialect, scan.selection().parts());
    let mut sql = format!(
        "{}SELECT id, {} FROM {} t WHERE {} AND period = {}",
        dialect.label,
        numbers(layout),
        layout.names.of("values"),
        counters_of(dialect, name),
        constant(dialect, period),
    );
    // A range of all ids would only draw the server to the primary key.
    if !prefix.is_empty() {
        let [first, last] = [prefix, &last_id(prefix)].map(|it| constant(dialect, it));
        sql += &format!(" AND id >= {first} AND id <= {last}");
    }
    if let Order::ValueDescending {
        after: Some((value, id)),
    } = scan.order()
    {
        let id = constant(dialect, id);
        sql += &format!(" AND value <= {value} AND (value < {value} OR id > {id})");
    }
    format!("{sql} ORDER BY value DESC, id LIMIT {}", scan.limit())
}

/// The condition of a name's index, which a query must repeat to use it.
pub(crate) fn counters_of(dialect: &Dialect, name: &str) -> String {
    format!(
        "name = {} AND created_ms IS NOT NULL",
        constant(dialect, name)
    )
}

/// On PostgreSQL the dialect's literal is a call, which the condition of an index may not hold.
fn constant(dialect: &Dialect, text: &str) -> String {
    if dialect.scheme != Scheme::Postgres {
        return dialect.literal(text);
    }
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b" _-.:".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    format!("E'{}'", String::from_iter(text.bytes().map(escape)))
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
