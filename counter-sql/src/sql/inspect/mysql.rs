use std::collections::BTreeMap;

use counter_core::Finding;

use super::{Server, Wanted};
use crate::{
    protocol::{Failure, Step},
    sql::{
        Dialect,
        wire::{self, Wire, connection_name, hex},
    },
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

pub(super) async fn inspect(wire: &mut dyn Wire, wanted: &Wanted<'_>) -> Step<Server> {
    wire.execute(&SET_UP.into()).await?;
    let rows = wire::rows(wire, FACTS, 2, 0).await?.into_iter();
    let rows = rows.chain(wire::rows(wire, STATUS, 2, 0).await?);
    let facts = BTreeMap::from_iter(rows.map(|row| (row.texts[0].clone(), row.texts[1].clone())));
    let fact = |name: &str| facts.get(name).map_or("", String::as_str);
    let is_on = |name: &&str| !matches!(fact(name), "" | "OFF");

    let (dialect, product, oldest) = match fact("version").contains("MariaDB") {
        true => (Dialect::Mariadb, "MariaDB", OLDEST_MARIADB),
        false => (Dialect::Mysql, "MySQL", OLDEST_MYSQL),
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
            let replicates = match dialect {
                Dialect::Mariadb => !matches!(fact("Slaves_running"), "" | "0"),
                _ => match wire.execute(&CHANNELS.into()).await {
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
    wire.execute(&further_set_up(dialect, is_on(&"wsrep_on"), wanted).into())
        .await?;
    Ok(server)
}

/// The setting of the server's own timer for statements.
pub(in crate::sql) fn statement_timer(dialect: Dialect, milliseconds: u128) -> String {
    match dialect {
        Dialect::Mariadb => format!("max_statement_time = {milliseconds}e-3"),
        _ => format!("max_execution_time = {milliseconds}"),
    }
}

fn further_set_up(dialect: Dialect, is_galera: bool, wanted: &Wanted<'_>) -> String {
    let name = hex(connection_name(wanted.address));
    let timer = statement_timer(dialect, wanted.statement_limit.as_millis());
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
