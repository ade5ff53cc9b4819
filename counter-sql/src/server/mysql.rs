use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Error, Finding, Result,
    commit::{Failure, Step},
    protocol::Settings,
};

use super::{
    facts::Server,
    product::{Located, Product, Wanted},
};
use crate::{
    address::{self, Address},
    dialect::{
        Dialect, hex,
        mariadb::{self, MARIADB},
        mysql::{self, MYSQL},
    },
    link::{Borrowed, Link, rows},
    wire::{Cell, Connector, OwnedWire, Parameter},
};

const OLDEST_MARIADB: &str = "10.6";
const OLDEST_MYSQL: &str = "8.0.11";
/// The outcome of the largest batch must fit into one request.
const LEAST_PACKET_BYTES: usize = 128 << 10;

/// A session inherits the server's global settings, so each that matters is set here.
///
/// READ COMMITTED takes no gap locks. Ids that differ only after byte 1,024 would sort as equal.
/// A limit on rows would cut results short without a word. The other modes stay as they are,
/// because a recount's query is written for them.
const SET_UP: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
     SET SESSION autocommit = 1, completion_type = 0, innodb_lock_wait_timeout = 1, \
     lock_wait_timeout = 1, max_sort_length = 4096, sql_select_limit = 18446744073709551615, \
     sql_big_selects = 1, sql_safe_updates = 0, sql_auto_is_null = 0, unique_checks = 1, \
     sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES') \
     /*M! , max_statement_time = 0 */ /*!80000 , max_execution_time = 0 */";

const FACTS: &str = "SHOW VARIABLES WHERE Variable_name IN ('version', 'read_only', \
     'innodb_read_only', 'transaction_read_only', 'tx_read_only', 'max_allowed_packet', \
     'max_user_connections', 'log_bin', 'sync_binlog', 'binlog_format', \
     'innodb_flush_log_at_trx_commit', 'innodb_flush_method', 'wsrep_on', \
     'group_replication_single_primary_mode', 'max_prepared_stmt_count')";
const STATUS: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_running', 'Innodb_redo_log_enabled')";
/// Oracle's MySQL tells only an account that may read this table.
const CHANNELS: &str = "SELECT 1 FROM performance_schema.replication_applier_status \
     WHERE SERVICE_STATE = 'ON' AND CHANNEL_NAME NOT LIKE 'group_replication%'";
/// Each connection keeps up to this many.
const LEAST_PREPARED_STATEMENTS: u32 = 100;

/// Oracle's MySQL, or MariaDB.
pub(super) struct Mysql;

#[async_trait]
impl Product for Mysql {
    fn dialect(&self) -> &'static Dialect {
        &MYSQL
    }

    fn address(&self, settings: &Settings) -> Result<Address> {
        let mut address = address::parse(&address::mysql::CONVENTIONS, &settings.url)?;
        if address.database.is_none() {
            address.database = settings.table_schema.clone().or(address.schema.clone());
        }
        Ok(address)
    }

    fn usual_schema<'a>(&self, address: &'a Address) -> Result<Option<&'a String>> {
        let unnamed = || {
            Error::invalid(format!(
                "the database URL {} names no database",
                address.shown
            ))
        };
        address.database.as_ref().map(Some).ok_or_else(unnamed)
    }

    #[cfg_attr(not(feature = "mysql"), expect(unused_variables))]
    fn connector(&self, address: &Arc<Address>, settings: &Settings) -> Result<Box<dyn Connector>> {
        #[cfg(not(feature = "mysql"))]
        return Err(MYSQL.scheme.missing_feature());
        #[cfg(feature = "mysql")]
        Ok(Box::new(crate::sqlx09::mysql::MysqlConnector::new(
            address.clone(),
            settings.password.clone(),
        )))
    }

    async fn inspect(&self, wire: &mut dyn OwnedWire, wanted: &Wanted<'_>) -> Step<Server> {
        inspect(&mut Borrowed::new(wire, &MYSQL), wanted).await
    }

    async fn locate(
        &self,
        link: &mut dyn Link,
        server: &mut Server,
        _: &Settings,
        located: &mut Located,
    ) -> Step<()> {
        let sql = format!(
            "SELECT table_name, COALESCE(engine, 'no engine') FROM information_schema.tables \
             WHERE table_schema = ? AND table_name IN ('{}')",
            located.bare_names().join("', '")
        );
        let database = Parameter::One(Cell::Text(located.names.schema().unwrap_or_default()));
        for (name, engine) in rows::<(String, String)>(link, &sql, &[database]).await? {
            if engine != "InnoDB" {
                server.findings.push(Finding::problem(
                    "tables",
                    format!("the table {name} uses {engine}, which has no transactions that we can rely on"),
                    format!("run ALTER TABLE {name} ENGINE = InnoDB"),
                ));
            }
            located.present.insert(name);
        }
        Ok(())
    }

    /// Preparing a statement checks the rights that it needs, and does not run it.
    fn may_create(&self, located: &Located) -> String {
        let create = MYSQL.literal(&format!(
            "CREATE TABLE {} (id INT)",
            located.names.of("meta")
        ));
        format!(
            "SET @counter_probe = CONVERT({create} USING utf8mb4); PREPARE counter_probe FROM @counter_probe; SELECT 1"
        )
    }
}

async fn inspect(link: &mut dyn Link, wanted: &Wanted<'_>) -> Step<Server> {
    link.execute(&SET_UP.into()).await?;
    let mut facts = BTreeMap::<String, String>::from_iter(rows(link, FACTS, &[]).await?);
    facts.extend(rows::<(String, String)>(link, STATUS, &[]).await?);
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    let is_on = |name: &&str| !matches!(fact(name), "" | "OFF");

    let (is_mariadb, limit) = (
        fact("version").contains("MariaDB"),
        wanted.statement_limit.as_millis(),
    );
    let (dialect, product, oldest, timer) = match is_mariadb {
        true => (
            &MARIADB,
            "MariaDB",
            OLDEST_MARIADB,
            mariadb::statement_timer(limit),
        ),
        false => (&MYSQL, "MySQL", OLDEST_MYSQL, mysql::statement_timer(limit)),
    };
    let mut server = Server::new(dialect);
    if !server.judge_version(product, fact("version"), oldest) {
        return Ok(server);
    }
    // A privileged account can write to such a server, and its writes never reach the primary.
    match ["read_only", "innodb_read_only"].into_iter().find(is_on) {
        Some(setting) => server.findings.push(Finding::problem(
            "role",
            format!("the server has {setting} on, so it is a replica, whose answers can be stale"),
            "connect to the primary, or list every host in the URL",
        )),
        None => {
            let replicates = match is_mariadb {
                true => !matches!(fact("Slaves_running"), "" | "0"),
                false => match link.execute(&CHANNELS.into()).await {
                    Err(Failure::Rejected(_)) => false,
                    channels => channels? > 0,
                },
            };
            server.judge_replication(replicates, wanted.address);
            let read_only = ["transaction_read_only", "tx_read_only"]
                .into_iter()
                .find(is_on);
            server.judge_writes(read_only, wanted.address);
        }
    }
    let weaknesses = [
        (
            "innodb_flush_log_at_trx_commit",
            matches!(fact("innodb_flush_log_at_trx_commit"), "0" | "2"),
            "innodb_flush_log_at_trx_commit = 1",
        ),
        (
            "sync_binlog",
            is_on(&"log_bin") && fact("sync_binlog") != "1",
            "sync_binlog = 1",
        ),
        (
            "innodb_flush_method",
            matches!(fact("innodb_flush_method"), "nosync" | "littlesync"),
            "innodb_flush_method = O_DIRECT",
        ),
        (
            "Innodb_redo_log_enabled",
            fact("Innodb_redo_log_enabled") == "OFF",
            "it on, by ALTER INSTANCE ENABLE INNODB REDO_LOG,",
        ),
    ];
    let weak = weaknesses.into_iter().filter(|(_, is_weak, _)| *is_weak);
    server.judge_durability(
        weak.map(|(name, _, remedy)| (format!("{name} = {}", fact(name)), remedy)),
    );

    if is_on(&"log_bin") && fact("binlog_format") == "STATEMENT" {
        server.findings.push(Finding::problem(
            "replication",
            "with binlog_format = STATEMENT the server takes no writes at READ COMMITTED",
            "set it to ROW or MIXED",
        ));
    }
    if fact("group_replication_single_primary_mode") == "OFF" {
        server.findings.push(Finding::problem(
            "replication",
            "with group_replication_single_primary_mode off, a member's answers can be stale",
            "run the group with one primary",
        ));
    }
    let prepared = fact("max_prepared_stmt_count").parse::<u32>();
    if let Ok(prepared @ ..LEAST_PREPARED_STATEMENTS) = prepared {
        server.findings.push(Finding::problem(
            "statements",
            format!("max_prepared_stmt_count is {prepared}, which is too few for one connection"),
            "set it to 2000 or more",
        ));
    }
    let packet_bytes = fact("max_allowed_packet")
        .parse()
        .unwrap_or(server.packet_bytes);
    server.packet_bytes = server.packet_bytes.min(packet_bytes);
    let message = format!("max_allowed_packet is {packet_bytes} bytes");
    server
        .findings
        .push(match packet_bytes < LEAST_PACKET_BYTES {
            true => Finding::problem("packet size", message, "set it to 128K or more"),
            false => Finding::fine("packet size", message),
        });
    server.account_connections = fact("max_user_connections")
        .parse()
        .ok()
        .filter(|it| *it > 0);
    link.execute(&further_set_up(&timer, is_on(&"wsrep_on"), wanted).into())
        .await?;
    Ok(server)
}

fn further_set_up(timer: &str, is_galera: bool, wanted: &Wanted<'_>) -> String {
    let name = hex(wanted.address.connection_name());
    // The comment is for MariaDB alone: it frees the locks of a client that is paused or cut off.
    let mut script = format!(
        "SET @application_name = UNHEX('{name}'), SESSION {timer} /*M! , idle_transaction_timeout = 10 */"
    );
    if is_galera {
        // Without it, a node answers before it has applied the others' commits.
        script += ", wsrep_sync_wait = 7";
    }
    script
}
