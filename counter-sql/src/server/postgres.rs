use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Error, Finding, Result,
    commit::{Failure, Step},
    protocol::Settings,
};

use super::{
    facts::Server,
    postgres_schema,
    product::{Located, Product, Wanted},
};
use crate::{
    address::{self, Address, split_search_path},
    dialect::{
        BRIEF_MS, Dialect,
        postgres::{POOLED_POSTGRES, POSTGRES, session_settings},
    },
    link::{Borrowed, Link, rows},
    wire::{Connector, OwnedWire},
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

pub(super) struct Postgres;

#[async_trait]
impl Product for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &POSTGRES
    }

    fn address(&self, settings: &Settings) -> Result<Address> {
        address::parse(&address::postgres::CONVENTIONS, &settings.url)
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    fn connector(&self, address: &Arc<Address>, settings: &Settings) -> Result<Box<dyn Connector>> {
        #[cfg(not(feature = "postgres"))]
        return Err(POSTGRES.scheme.missing_feature());
        #[cfg(feature = "postgres")]
        Ok(Box::new(crate::postgres::PostgresConnector {
            address: address.clone(),
            password: settings.password.clone(),
        }))
    }

    async fn inspect(&self, wire: &mut dyn OwnedWire, wanted: &Wanted<'_>) -> Step<Server> {
        let dialect = if wire.is_pooled() {
            &POOLED_POSTGRES
        } else {
            &POSTGRES
        };
        inspect(&mut Borrowed::new(wire, dialect), wanted).await
    }

    async fn locate(
        &self,
        link: &mut dyn Link,
        server: &mut Server,
        settings: &Settings,
        located: &mut Located,
    ) -> Step<()> {
        postgres_schema::locate(link, server, settings, located).await
    }

    fn may_create(&self, located: &Located) -> String {
        match located.names.schema().filter(|_| !located.lacks_schema) {
            Some(schema) => format!(
                "SELECT 1 WHERE has_schema_privilege({}, 'CREATE')",
                POSTGRES.literal(schema)
            ),
            None => {
                "SELECT 1 WHERE has_database_privilege(current_database(), 'CREATE')".to_owned()
            }
        }
    }
}

async fn inspect(link: &mut dyn Link, wanted: &Wanted<'_>) -> Step<Server> {
    let (mut server, is_pooled) = (Server::new(link.dialect()), link.dialect().pooler.is_some());
    let facts = match is_pooled {
        true => read_facts_in_transaction(link, wanted).await?,
        false => {
            let script = format!(
                "{}; SET lock_timeout = {BRIEF_MS}; SET default_transaction_isolation = 'read committed'",
                session_settings("SESSION", wanted.statement_limit)
            );
            link.execute(&script.into()).await?;
            read_facts(link).await?
        }
    };
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    if !is_pooled && !matches!(fact("transaction_timeout"), "" | "0") {
        link.execute(&"SET transaction_timeout = 0".into()).await?;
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
    server
        .findings
        .push(judge_pooler(is_pooled, fact("from the client"), wanted));

    let expand = |list: &[String]| {
        let name = |it: &String| if it == "$user" { fact("role") } else { it }.to_owned();
        Vec::from_iter(list.iter().map(name))
    };
    server.search_path = expand(&split_search_path(fact("search_path")));
    server.session_path = expand(&split_search_path(fact("session path")));
    server.asked_path = wanted.address.postgres.search_path.as_deref().map(expand);
    server.account_connections = fact("connections").parse().ok().filter(|_| !is_pooled);
    Ok(server)
}

async fn read_facts(link: &mut dyn Link) -> Step<BTreeMap<String, String>> {
    rows(link, FACTS, &[]).await.map(BTreeMap::from_iter)
}

async fn read_facts_in_transaction(
    link: &mut dyn Link,
    wanted: &Wanted<'_>,
) -> Step<BTreeMap<String, String>> {
    let settings = session_settings("LOCAL", wanted.statement_limit);
    let begun = link.execute(&format!("BEGIN; {settings}").into()).await;
    begun.map_err(|failure| match failure {
        Failure::Lost(error) if error.message().contains("statement pooling") => {
            let remedy = "set the pooler's pool_mode to transaction or session";
            Failure::Rejected(Error::invalid(format!("{}; {remedy}", error.message())))
        }
        other => other,
    })?;
    let facts = read_facts(link).await?;
    link.execute(&"ROLLBACK".into()).await.map(|_| facts)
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
