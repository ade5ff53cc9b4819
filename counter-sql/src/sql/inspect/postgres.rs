use std::{collections::BTreeMap, time::Duration};

use counter_core::{Error, Finding};

use super::{Server, Wanted};
use crate::{
    address::split_search_path,
    protocol::{Failure, Step},
    sql::{
        Dialect,
        statements::BRIEF_MS,
        wire::{self, OwnedWire, Wire},
    },
};

const OLDEST: &str = "13";

/// `reset_val` is the role's own value, whatever another client of a pooler has set since.
const FACTS: &str = "SELECT name, CASE WHEN context IN ('user', 'superuser') THEN reset_val ELSE setting END \
     FROM pg_catalog.pg_settings WHERE name IN ('server_version', 'server_encoding', 'fsync', \
     'synchronous_commit', 'default_transaction_read_only', 'search_path', 'transaction_timeout') \
     UNION ALL SELECT 'from the client', COALESCE(string_agg(lower(name), ' '), '') \
     FROM pg_catalog.pg_settings WHERE source IN ('client', 'session') \
     UNION ALL SELECT 'session path', current_setting('search_path') \
     UNION ALL SELECT 'standby', pg_is_in_recovery()::text \
     UNION ALL SELECT 'subscriber', (COUNT(*) > 0)::text FROM pg_catalog.pg_subscription_rel \
     JOIN pg_catalog.pg_attribute ON attrelid = srrelid AND attname = 'set_version' \
     UNION ALL SELECT 'session read only', current_setting('default_transaction_read_only') \
     UNION ALL SELECT 'role', current_user::text \
     UNION ALL SELECT 'connections', rolconnlimit::text FROM pg_catalog.pg_roles \
     WHERE rolname = session_user AND NOT rolsuper";

/// What our statements need of a session. `scope` is `SESSION`, or behind a pooler `LOCAL`.
///
/// Without row security, a table that would hide rows gives an error. The warning that we must not
/// miss is that of a cancelled wait for a standby. Our own deadlines stand in for the server's.
pub(in crate::sql) fn session_settings(scope: &str, statement_limit: Duration) -> String {
    format!(
        "SET {scope} statement_timeout = {}; SET {scope} row_security = off; \
         SET {scope} client_min_messages = warning; SET {scope} role TO DEFAULT",
        statement_limit.as_millis().min(i32::MAX as u128)
    )
}

pub(super) async fn inspect(wire: &mut dyn OwnedWire, wanted: &Wanted<'_>) -> Step<Server> {
    let mut server = Server::new(Dialect::Postgres);
    server.is_pooled = wire.is_pooled();
    let facts = match server.is_pooled {
        true => read_facts_in_transaction(wire, wanted).await?,
        false => {
            let script = format!(
                "{}; SET lock_timeout = {BRIEF_MS}; SET default_transaction_isolation = 'read committed'",
                session_settings("SESSION", wanted.statement_limit)
            );
            wire.execute(&script.into()).await?;
            read_facts(wire).await?
        }
    };
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    if !server.is_pooled && !matches!(fact("transaction_timeout"), "" | "0") {
        wire.execute(&"SET transaction_timeout = 0".into()).await?;
    }

    server.judge_version("PostgreSQL", fact("server_version"), OLDEST);
    if !matches!(fact("server_encoding"), "UTF8" | "SQL_ASCII") {
        server.findings.push(Finding::problem(
            "encoding",
            format!("the database's encoding is {}", fact("server_encoding")),
            "counters need a database in UTF8",
        ));
    }
    if fact("standby") == "true" {
        server.findings.push(Finding::problem(
            "role",
            "the server is a standby (in recovery), whose answers can be stale",
            "connect to the primary, or list every host in the URL",
        ));
    } else {
        server.judge_replication(fact("subscriber") == "true", wanted.address);
        let setting = "default_transaction_read_only";
        server.judge_writes((fact(setting) == "on").then_some(setting), wanted.address);
    }
    // We leave it on, as it may be an operator's fence around a database that is being moved.
    if fact("session read only") == "on" && !server.is_read_only {
        server.findings.push(Finding::warning(
            "pooler",
            "another client has left default_transaction_read_only on in the pooler's session, so writes can fail",
            "have that client use SET LOCAL, and send the pooler RECONNECT",
        ));
    }
    let is_off = |(setting, _): &(&str, _)| fact(setting) == "off";
    let syncs = [
        ("fsync", "fsync = on"),
        ("synchronous_commit", "synchronous_commit = on"),
    ];
    let weak = syncs.into_iter().filter(is_off);
    server.judge_durability(weak.map(|(setting, remedy)| (format!("{setting} = off"), remedy)));
    server.findings.push(judge_pooler(
        server.is_pooled,
        fact("from the client"),
        wanted,
    ));

    let expand = |list: &[String]| {
        let name = |it: &String| if it == "$user" { fact("role") } else { it }.to_owned();
        Vec::from_iter(list.iter().map(name))
    };
    server.search_path = expand(&split_search_path(fact("search_path")));
    server.session_path = expand(&split_search_path(fact("session path")));
    server.asked_path = wanted.address.postgres.search_path.as_deref().map(expand);
    server.account_connections = fact("connections")
        .parse()
        .ok()
        .filter(|_| !server.is_pooled);
    Ok(server)
}

async fn read_facts(wire: &mut dyn Wire) -> Step<BTreeMap<String, String>> {
    let rows = wire::rows(wire, FACTS, 2, 0).await?.into_iter();
    Ok(rows
        .map(|row| (row.texts[0].clone(), row.texts[1].clone()))
        .collect())
}

async fn read_facts_in_transaction(
    wire: &mut dyn Wire,
    wanted: &Wanted<'_>,
) -> Step<BTreeMap<String, String>> {
    let settings = session_settings("LOCAL", wanted.statement_limit);
    let begun = wire.execute(&format!("BEGIN; {settings}").into()).await;
    begun.map_err(|failure| match failure {
        Failure::Lost(error) if error.message().contains("statement pooling") => {
            let remedy = "set the pooler's pool_mode to transaction or session";
            Failure::Rejected(Error::invalid(format!("{}; {remedy}", error.message())))
        }
        other => other,
    })?;
    let facts = read_facts(wire).await?;
    wire.execute(&"ROLLBACK".into()).await.map(|_| facts)
}

/// A pooler may be set to drop the URL's `options` without a word.
fn judge_pooler(is_pooled: bool, arrived: &str, wanted: &Wanted<'_>) -> Finding {
    if !is_pooled {
        return Finding::fine(
            "pooler",
            "the connection is direct, and keeps statements prepared",
        );
    }
    let options = wanted.address.postgres.start_up.iter();
    let mut names = options.filter_map(|it| Some(it.strip_prefix("--")?.split_once('=')?.0));
    match names.find(|name| !name.contains('.') && !arrived.split(' ').any(|it| it == *name)) {
        Some(name) => Finding::problem(
            "pooler",
            format!("the pooler drops the URL's setting of {name}"),
            "take it out of the URL, and set it with ALTER ROLE",
        ),
        None => Finding::fine(
            "pooler",
            "the connection goes through a pooler, so nothing is kept in its session",
        ),
    }
}
