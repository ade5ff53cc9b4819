//! Decides, once, in which schema the tables are, and finds which of them exist.

use std::collections::BTreeSet;

use counter_core::{Durability, Error, Finding};

use super::{
    Family,
    inspect::Server,
    schema::Tables,
    wire::{self, Cell, Parameter, Shape, Wire},
};
use crate::{
    SqlConfig,
    address::Address,
    protocol::{Failure, Step},
};

pub(crate) struct Located {
    pub(crate) tables: Tables,
    /// The names, without their schema, of those that exist.
    pub(crate) present: BTreeSet<String>,
    /// The schema was asked for by name, and is yet to be made.
    pub(crate) lacks_schema: bool,
    /// Where a recount's query looks for the application's tables on PostgreSQL.
    pub(crate) search_path: Vec<String>,
}

/// What it finds out about the tables goes into the server's findings.
pub(crate) async fn locate(
    wire: &mut dyn Wire,
    server: &mut Server,
    config: &SqlConfig,
    address: &Address,
) -> Step<Located> {
    let tables = config.tables_in(address).map_err(Failure::Rejected)?;
    let mut located = Located {
        tables,
        present: BTreeSet::new(),
        lacks_schema: false,
        search_path: Vec::new(),
    };
    match wire.family() {
        Family::Sqlite => {
            let sql = "SELECT name FROM sqlite_schema WHERE type = 'table'";
            let names = wire::rows(wire, sql, 1, 0)
                .await?
                .into_iter()
                .flat_map(|it| it.texts);
            let ours = located.tables.bare_names();
            located
                .present
                .extend(names.filter(|name| ours.contains(name)));
        }
        Family::Mysql => on_mysql(wire, server, &mut located).await?,
        Family::Postgres => on_postgres(wire, server, config, &mut located).await?,
    }
    Ok(located)
}

async fn on_mysql(wire: &mut dyn Wire, server: &mut Server, located: &mut Located) -> Step<()> {
    let sql = format!(
        "SELECT table_name, COALESCE(engine, 'no engine') FROM information_schema.tables \
         WHERE table_schema = ? AND table_name IN ('{}')",
        located.tables.bare_names().join("', '")
    );
    let database = Parameter::One(Cell::Text(located.tables.schema().unwrap_or_default()));
    for row in wire
        .query_once(&sql.into(), &[database], Shape { texts: 2, ints: 0 })
        .await?
    {
        let (name, engine) = (&row.texts[0], &row.texts[1]);
        if engine != "InnoDB" {
            server.findings.push(Finding::problem(
                "tables",
                format!(
                    "the table {name} uses {engine}, which has no transactions that we can rely on"
                ),
                format!("run ALTER TABLE {name} ENGINE = InnoDB"),
            ));
        }
        located.present.insert(name.clone());
    }
    Ok(())
}

/// The catalogue shows every table, whatever the role may do with it. So a missing grant is never
/// taken for a missing store.
const CATALOGUE: &str = "SELECT n.nspname::text, COALESCE(c.relname::text, ''), \
     COALESCE(c.relpersistence = 'u', false)::int, COALESCE(row_security_active(c.oid), false)::int \
     FROM pg_catalog.pg_namespace n LEFT JOIN pg_catalog.pg_class c \
     ON c.relnamespace = n.oid AND c.relname::text = ANY ($2) WHERE n.nspname::text = ANY ($1)";

async fn on_postgres(
    wire: &mut dyn Wire,
    server: &mut Server,
    config: &SqlConfig,
    located: &mut Located,
) -> Step<()> {
    let named = located.tables.schema().map(|it| vec![it.to_owned()]);
    let asked = named.clone().or(server.asked_path.clone());
    let path = asked.clone().unwrap_or_else(|| server.search_path.clone());
    let (names, meta) = (located.tables.bare_names(), located.tables.bare("meta"));
    let schemas = [&path, &server.search_path, &server.session_path];
    let parameters = [
        Parameter::Texts(schemas.into_iter().flatten().map(String::as_str).collect()),
        Parameter::Texts(names.iter().map(String::as_str).collect()),
    ];
    let rows = wire
        .query_once(&CATALOGUE.into(), &parameters, Shape { texts: 2, ints: 2 })
        .await?;
    let first_in = |path: &[String], table: Option<&str>| {
        let has_it = |schema: &&String| {
            (rows.iter())
                .any(|it| it.texts[0] == **schema && table.is_none_or(|name| it.texts[1] == name))
        };
        path.iter().find(has_it).cloned()
    };

    let found = first_in(&path, Some(&meta));
    let ambiguous = |why: String| Failure::Rejected(Error::invalid(why));
    if asked.is_none()
        && let Some(other) =
            first_in(&server.session_path, Some(&meta)).filter(|it| Some(it) != found.as_ref())
    {
        let message = format!(
            "the pooler's session has a search_path that leads to the store in the schema {other:?}, which is not the role's own"
        );
        let remedy = "name the schema that you mean with the URL option `schema`";
        server.findings.push(match found {
            Some(_) => Finding::warning("schema", message, remedy),
            None => Finding::problem("schema", message, remedy),
        });
    }
    if found.is_none()
        && asked.is_some()
        && config.table_schema.is_none()
        && let Some(other) = first_in(&server.search_path, Some(&meta))
    {
        // Format 1 was written without regard to the URL's schema, so those counters may be ours.
        let other = located
            .tables
            .in_schema(Family::Postgres, &other)
            .map_err(Failure::Rejected)?;
        let sql = format!("SELECT 1 FROM {} WHERE format = 1", other.meta);
        if wire::rows(wire, &sql, 0, 1)
            .await
            .is_ok_and(|rows| !rows.is_empty())
        {
            return Err(ambiguous(format!(
                "the URL's schema has no store, but {} was made by a release that ignored that option; \
                 if those are your counters, take the option out or move the tables, and otherwise \
                 run `counter migrate` without the option first",
                other.meta
            )));
        }
    }

    let existing = found.or_else(|| first_in(&path, None));
    located.lacks_schema = existing.is_none();
    let schema = existing
        .or(asked.and_then(|it| it.first().cloned()))
        .ok_or_else(|| {
            ambiguous(
                "no schema of the role's search_path exists; name one with the URL option `schema`"
                    .into(),
            )
        })?;
    located.tables = located
        .tables
        .in_schema(Family::Postgres, &schema)
        .map_err(Failure::Rejected)?;
    let usual = server
        .asked_path
        .clone()
        .unwrap_or_else(|| server.search_path.clone());
    located.search_path = [named.unwrap_or_default(), usual].concat();
    for row in rows
        .iter()
        .filter(|it| it.texts[0] == schema && !it.texts[1].is_empty())
    {
        let (name, [is_unlogged, hides_rows, ..]) = (&row.texts[1], row.ints);
        if is_unlogged == 1 {
            server.durability = Durability::Volatile;
            server.findings.push(Finding::warning(
                "durability",
                format!("the table {name} is UNLOGGED, so a crash of the server empties it"),
                format!("run ALTER TABLE {name} SET LOGGED"),
            ));
        }
        if hides_rows == 1 {
            server.findings.push(Finding::problem(
                "tables",
                format!("row-level security on {name} can hide counters from this role"),
                "disable it on the counter tables, or give the role BYPASSRLS",
            ));
        }
        located.present.insert(name.clone());
    }
    Ok(())
}
