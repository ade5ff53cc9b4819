//! A report on a deployment: it connects as a cache does, and tells what that found.

use counter_core::{Finding, StoreId};
use futures_util::future::BoxFuture;
use redis::ConnectionAddr;

use super::{
    Address, RedisConnection, RedisConnector,
    address::Topology,
    fault::{Fault, OLDEST_VERSION},
    greeting::Greeting,
    probe::{Report, reports},
    wire::{Routing, Wire},
};
use crate::CacheConfig;

impl CacheConfig {
    /// Connects as a cache would, and tells what it finds. If it cannot, the one finding says why.
    ///
    /// It takes at most six times the timeout, and deletes the few keys that it writes. It must be
    /// called inside a Tokio runtime.
    pub async fn examine(&self) -> Vec<Finding> {
        examine_here(self).await
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn examine_here(config: &CacheConfig) -> BoxFuture<'_, Vec<Finding>> {
    Box::pin(examine(config))
}

async fn examine(config: &CacheConfig) -> Vec<Finding> {
    // The probe's keys are no counter's, so any id will do.
    let connector = match RedisConnector::new(config, StoreId::new(0)) {
        Ok(connector) => connector,
        Err(error) => {
            let remedy = "correct the cache's URL or settings";
            return vec![Finding::problem("configuration", error.message(), remedy)];
        }
    };
    let limit = connector.timing().connect_timeout;
    let late = || Fault::unreachable(format!("Redis gave no answer within {limit:?}"));
    let examined = async {
        let reached = tokio::time::timeout(limit, connector.reach()).await;
        let connection = reached.map_err(|_| late())??;
        let reported = tokio::time::timeout(limit, reports(&connection)).await;
        let reports = reported.map_err(|_| late())??;
        Ok(vec![
            Finding::fine("connection", "Redis answers, and accepts the login"),
            version(&connection.greeting, &reports),
            Finding::fine("role", "Redis takes writes"),
            proxy(&connection, &connector.address),
            Finding::fine("commands", "scripts run, and have every command they need"),
            Finding::fine("privileges", "the user may use the commands and the prefix"),
            tls(&connector.address),
            memory(&reports),
        ])
    };
    (examined.await).unwrap_or_else(|fault: Fault| vec![fault.finding])
}

fn version(greeting: &Greeting, reports: &[Report]) -> Finding {
    let reported = reports.iter().find_map(|it| it.field("redis_version"));
    let message = match (greeting, reported) {
        (Greeting::Redis { version }, _) => format!("the server is {version}"),
        (_, Some(version)) => format!("the server is redis {version}"),
        _ => format!("the server hides its version, but has what Redis {OLDEST_VERSION} has"),
    };
    Finding::fine("version", message)
}

fn proxy(connection: &RedisConnection, address: &Address) -> Finding {
    let is_greeted = matches!(connection.greeting, Greeting::Redis { .. });
    let message = match (&connection.wire, connection.routing, connection.is_stamped) {
        (Wire::Cluster(_), ..) if matches!(address.topology, Topology::Single) => {
            let message = "the URL names one node of a Cluster, which must be up at each connect";
            let remedy = "list several, as in redis+cluster://host1:6379,host2:6379";
            return Finding::warning("proxy", message, remedy);
        }
        (Wire::Cluster(_), ..) => "a Cluster, whose nodes are reached directly",
        (_, Routing::Together, false) if is_greeted => "one server, and no sign of a proxy",
        (_, Routing::Together, true) => {
            "one server, perhaps behind a proxy, so each read checks for a restart"
        }
        (_, Routing::Apart, true) => {
            "taken for a proxy, so keys are sent one by one, and each read checks for a restart"
        }
        (_, _, false) => {
            let message = "a proxy cannot be ruled out, and behind one a restart of Redis could \
                           leave reads a TTL stale";
            let remedy = "grant +info, and take INFO and HELLO out of rename-command";
            return Finding::warning("proxy", message, remedy);
        }
    };
    Finding::fine("proxy", message)
}

pub(super) fn tls(address: &Address) -> Finding {
    let is_local = |node: &redis::ConnectionInfo| match node.addr() {
        ConnectionAddr::Tcp(host, _) => {
            host == "localhost"
                || host
                    .parse()
                    .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        _ => true,
    };
    let message = match address.tls.as_ref().map(|files| &files.ca) {
        Some(Some(_)) => "TLS is on, and only ca_file is trusted",
        Some(None) => "TLS is on, and the system's authorities are trusted",
        None if address.nodes.iter().all(is_local) => "no TLS, but the URL names this machine",
        None => {
            let message = "keys, values and any password cross the network in plain text";
            let remedy = "use rediss://, unless the network is private";
            return Finding::warning("tls", message, remedy);
        }
    };
    Finding::fine("tls", message)
}

fn memory(reports: &[Report]) -> Finding {
    let policy = |report: &Report| report.field("maxmemory_policy").map(str::to_owned);
    let is_stuck = |report: &Report| {
        let bytes = |name| report.field(name).and_then(|it| it.parse::<u64>().ok());
        let (used, limit) = (bytes("used_memory"), bytes("maxmemory"));
        let is_nearly_full =
            (used.zip(limit)).is_some_and(|(used, limit)| limit > 0 && used >= limit - limit / 10);
        is_nearly_full && policy(report).is_some_and(|it| it == "noeviction")
    };
    if reports.iter().any(is_stuck) {
        let message = "Redis has used over 90% of its maxmemory and evicts nothing; while it is \
                       full, reads go to the database";
        let remedy = "raise maxmemory, or set maxmemory-policy to volatile-ttl";
        return Finding::warning("memory", message, remedy);
    }
    let message = match reports.iter().find_map(policy) {
        Some(policy) => format!("maxmemory-policy is {policy}; counts are exact under any"),
        None => "not seen without +info; counts are exact under any maxmemory-policy".to_owned(),
    };
    Finding::fine("memory", message)
}

#[cfg(test)]
mod tests {
    use counter_core::Severity;

    use super::*;

    #[test]
    fn plain_text_is_a_warning_unless_it_stays_on_this_machine() {
        for (url, severity) in [
            ("redis://localhost", Severity::Fine),
            ("redis://[::1]", Severity::Fine),
            ("redis://cache", Severity::Warning),
            ("redis+cluster://127.0.0.1,cache", Severity::Warning),
        ] {
            let (address, _) = Address::parse(url).unwrap();
            assert_eq!(tls(&address).severity(), severity, "{url}");
        }
    }
}
