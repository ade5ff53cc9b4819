//! Finds the schema of the tables on PostgreSQL, where each role has a path of schemas to search.

use counter_core::{
    Durability, Error, Finding,
    commit::{Failure, Step},
    protocol::Settings,
};

use super::{facts::Server, product::Located};
use crate::{
    dialect::postgres::POSTGRES,
    link::{Link, rows},
    wire::Parameter,
};

/// The catalogue shows every table, whatever the role may do with it. So a missing grant is never
/// taken for a missing store.
const CATALOGUE: &str = "SELECT n.nspname::text, COALESCE(c.relname::text, ''), \
     COALESCE(c.relpersistence = 'u', false)::int, COALESCE(row_security_active(c.oid), false)::int \
     FROM pg_catalog.pg_namespace n LEFT JOIN pg_catalog.pg_class c \
     ON c.relnamespace = n.oid AND c.relname::text = ANY ($2) WHERE n.nspname::text = ANY ($1)";

pub(super) async fn locate(
    link: &mut dyn Link,
    server: &mut Server,
    settings: &Settings,
    located: &mut Located,
) -> Step<()> {
    let named = located.names.schema().map(|it| vec![it.to_owned()]);
    let asked = named.clone().or(server.asked_path.clone());
    let path = asked.clone().unwrap_or_else(|| server.search_path.clone());
    let (names, meta) = (located.bare_names(), located.names.bare("meta"));
    let schemas = [&path, &server.search_path, &server.session_path];
    let parameters = [
        Parameter::Texts(schemas.into_iter().flatten().map(String::as_str).collect()),
        Parameter::Texts(names.iter().map(String::as_str).collect()),
    ];
    let catalogue: Vec<(String, String, i64, i64)> = rows(link, CATALOGUE, &parameters).await?;
    let first_in = |path: &[String], table: Option<&str>| {
        let has_it = |schema: &&String| {
            (catalogue.iter())
                .any(|(it, name, ..)| it == *schema && table.is_none_or(|it| it == name))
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
        && settings.table_schema.is_none()
        && let Some(other) = first_in(&server.search_path, Some(&meta))
    {
        // Format 1 was written without regard to the URL's schema, so those counters may be ours.
        let other = located
            .names
            .in_schema(&POSTGRES, &other)
            .map_err(Failure::Rejected)?;
        let sql = format!("SELECT 1 FROM {} WHERE format = 1", other.of("meta"));
        if rows::<i64>(link, &sql, &[])
            .await
            .is_ok_and(|rows| !rows.is_empty())
        {
            return Err(ambiguous(format!(
                "the URL's schema has no store, but {} was made by a release that ignored that option; \
                 if those are your counters, take the option out or move the tables, and otherwise \
                 run `counter migrate` without the option first",
                other.of("meta")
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
    located.names = located
        .names
        .in_schema(&POSTGRES, &schema)
        .map_err(Failure::Rejected)?;
    let usual = server
        .asked_path
        .clone()
        .unwrap_or_else(|| server.search_path.clone());
    located.search_path = [named.unwrap_or_default(), usual].concat();
    let is_ours = |(it, name, ..): &&(String, String, _, _)| *it == schema && !name.is_empty();
    for &(_, ref name, is_unlogged, hides_rows) in catalogue.iter().filter(is_ours) {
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
