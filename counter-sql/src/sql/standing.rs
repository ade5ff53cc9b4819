//! What decides whether a journal may be applied to this store.

use std::time::Duration;

use counter_core::{
    Key,
    settle::{Standing, WriterId},
};

use super::{
    Dialect, Pool,
    dialect::matches,
    schema::Tables,
    statement::{Input::Int, KEY_INPUTS, Statement, key_with},
    statements::KEY,
    wire::{Cell, Record, malformed},
};
use crate::protocol::Step;

pub(super) struct StandingStatements {
    writer: Statement,
    overwritten: Statement,
}

impl StandingStatements {
    pub(super) fn new(dialect: Dialect, tables: &Tables) -> Self {
        let Tables {
            meta,
            values,
            writers,
            ..
        } = tables;
        // SQLite gives the path whole, however the URL has spelt it.
        let file = match dialect {
            Dialect::Sqlite => "(SELECT file FROM pragma_database_list WHERE name = 'main')",
            _ => dialect.family().empty_text(),
        };
        let writer = format!(
            "SELECT {file}, {}, COALESCE(m.writers_forgotten_ms, -1), COALESCE(w.retired, -1), \
             COALESCE(w.seen_ms, 0) FROM {meta} m LEFT JOIN {writers} w ON w.id = <0> WHERE m.id = 1",
            dialect.now()
        );
        let set_since =
            dialect.looked_up_in(values, &format!("{} AND t.set_ms >= <3>", matches(KEY)));
        let overwritten = format!("SELECT t.name, t.period, t.id FROM {set_since}");
        let inputs = [&KEY_INPUTS[..], &[Int]].concat();
        Self {
            writer: Statement::new(dialect, &[Int], &writer).returning(1, 4),
            overwritten: Statement::new(dialect, &inputs, &overwritten).returning(3, 0),
        }
    }
}

pub(crate) async fn standing(pool: &Pool, writer: WriterId, keys: &[Key]) -> Step<Standing> {
    let (statements, mut session) = (&pool.statements().standing, pool.lease().await?);
    let id = [Cell::Int(writer.get().cast_signed())];
    let records = statements.writer.run_once(&mut session.link, &id).await?;
    let record = records.first().ok_or_else(|| malformed("meta row"))?;
    let [now, forgotten, retired, seen, ..] = record.ints;
    let time = |milliseconds: i64| milliseconds.try_into().ok().map(Duration::from_millis);

    let mut standing = Standing::default();
    standing.place = place(pool, &record.texts[0]);
    standing.now = time(now).unwrap_or_default();
    standing.forgotten_until = time(forgotten).filter(|_| retired == -1);
    standing.token_retention = Some(pool.statements().token_retention);
    // Nothing writes a retired writer's row, so it was last seen at its retirement.
    if retired > 0 {
        let cells = Vec::from_iter(keys.iter().flat_map(|key| key_with(key, [seen])));
        let found = statements
            .overwritten
            .run(&mut session.link, &cells)
            .await?;
        standing.overwritten = found.iter().map(Record::key).collect::<Step<_>>()?;
    }
    Ok(standing)
}

/// It leaves out the account and the options, which may change while the data stays the same.
fn place(pool: &Pool, file: &str) -> String {
    let (address, statements) = (pool.address(), pool.statements());
    let meta = &statements.tables.meta;
    if statements.dialect == Dialect::Sqlite {
        return format!("{file} ({meta})");
    }
    let mut hosts = Vec::from_iter(address.hosts.iter().map(ToString::to_string));
    hosts.sort_unstable();
    let database = address.database.as_ref().or(address.user.as_ref());
    format!(
        "{}/{} ({meta})",
        hosts.join(","),
        database.map_or("", String::as_str)
    )
}
