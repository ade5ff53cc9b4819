//! What a server says of itself, and whether counts are safe on it.

use std::collections::BTreeMap;

use counter_core::{Durability, Finding, Severity};
use redis::{InfoDict, aio::MultiplexedConnection};

use super::setup::Setup;
use crate::server::fault::Fault;

/// The script's flags need it.
const OLDEST_VERSION: u32 = 7;

pub(super) struct Facts {
    info: InfoDict,
    /// `None` where CONFIG is not allowed, as on most managed services.
    settings: Option<BTreeMap<String, String>>,
}

impl Facts {
    pub(super) async fn read(server: &mut MultiplexedConnection) -> Result<Self, Fault> {
        let info = redis::cmd("INFO").query_async(server).await?;
        let mut get = redis::cmd("CONFIG");
        get.arg(&["GET", "save", "appendfsync", "no-appendfsync-on-rewrite"]);
        let settings = match get.query_async(server).await {
            Err(error) if error.code().is_some() => None,
            settings => Some(settings?),
        };
        Ok(Self { info, settings })
    }

    pub(super) fn field(&self, name: &str) -> String {
        self.info.get(name).unwrap_or_default()
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.settings.as_ref()?.get(name).map(String::as_str)
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.field("cluster_enabled") == "1"
    }

    pub(super) fn replicas(&self) -> usize {
        let is_online = |at: &usize| self.field(&format!("slave{at}")).contains("state=online");
        let connected = self.info.get("connected_slaves").unwrap_or(0);
        (0..connected).filter(is_online).count()
    }

    /// A problem among these keeps a store off the server.
    pub(super) fn findings(&self, setup: &Setup) -> [Finding; 3] {
        [self.version(), self.eviction(), self.persistence(setup)]
    }

    pub(super) fn durability(&self, setup: &Setup, has_failover: bool) -> Durability {
        match self.persistence(setup).severity() {
            Severity::Fine if has_failover || self.replicas() > 0 => Durability::Replicated,
            Severity::Fine => Durability::Durable,
            _ => Durability::Unsynced,
        }
    }

    fn version(&self) -> Finding {
        if [self.field("redis_mode"), self.field("server_mode")].contains(&"sentinel".into()) {
            let remedy = "write the URL as redis+sentinel://host:port/service";
            return Finding::problem("topology", "the Redis server is a Sentinel", remedy);
        }
        let (redis, valkey) = (self.field("redis_version"), self.field("valkey_version"));
        let major = redis.split('.').next().and_then(|it| it.parse().ok());
        match major {
            Some(OLDEST_VERSION..) if valkey.is_empty() => {
                Finding::fine("version", format!("Redis {redis}"))
            }
            Some(OLDEST_VERSION..) => Finding::fine("version", format!("Valkey {valkey}")),
            _ => Finding::problem(
                "version",
                format!("Redis {redis} is too old to be the store"),
                format!("use Redis {OLDEST_VERSION}.0 or later, or Valkey"),
            ),
        }
    }

    /// The store's keys never expire, so the volatile policies leave them alone.
    fn eviction(&self) -> Finding {
        let policy = self.field("maxmemory_policy");
        let message = format!("maxmemory-policy is {policy:?}, under which Redis");
        if policy == "noeviction" || policy.starts_with("volatile-") {
            return Finding::fine("eviction", format!("{message} keeps the store's keys"));
        }
        let message = format!("{message} may delete counters to make room");
        Finding::problem("eviction", message, "set it to noeviction")
    }

    fn persistence(&self, setup: &Setup) -> Finding {
        const CHECK: &str = "persistence";
        const SYNC: &str = "set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no, unless that is meant";
        let has_log = self.field("aof_enabled") == "1";
        let syncs = (
            self.setting("appendfsync"),
            self.setting("no-appendfsync-on-rewrite"),
        );
        let loss = match (has_log, syncs, self.setting("save")) {
            (true, (Some("always"), Some("no")), _) => {
                return Finding::fine(CHECK, "Redis syncs each write to its log before it answers");
            }
            (true, (None, _), _) => {
                "Redis keeps a log, and does not let this user see how often it syncs it"
            }
            (true, ..) => {
                "Redis does not sync each write, so a crash can lose those of the last seconds"
            }
            (false, _, Some(times)) if !times.is_empty() => {
                "Redis only saves snapshots, so a crash loses every write since the last one"
            }
            (false, _, None) => {
                "Redis keeps no log and shows no snapshots, so a restart may lose every counter"
            }
            (false, ..) => "Redis persists nothing, so a restart loses every counter",
        };
        let persists = has_log || self.setting("save").is_some_and(|it| !it.is_empty());
        if persists || setup.is_volatile {
            return Finding::warning(CHECK, loss, SYNC);
        }
        let remedy = "set appendonly yes, or add volatile=true to the URL if that is meant";
        Finding::problem(CHECK, loss, remedy)
    }
}
