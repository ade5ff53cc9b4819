//! Takes each request to its partition's primary. It is sent again only if it is known not to have run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use counter_core::{
    Durability, Error, ErrorKind, async_trait,
    commit::{Failure, Step},
};
use parking_lot::Mutex;
use redis::{ServerError, Value};
use tokio::{runtime::Handle, time::Instant};

use super::{
    dialer::{Place, shown},
    keys::{keys, slot},
    locator::{Locator, Map, beside},
    node::{Node, Silence},
    replicas::Replicas,
    script,
};
use crate::{
    partitioned::{Reply, Request, Server},
    server::fault::{Fault, Outlook},
};

/// After a failure, all calls share its result for this long, so that an outage starts no flood.
const REST: Duration = Duration::from_millis(100);
/// Enough for a new connection, a MOVED and an ASK.
const MOST_HOPS: usize = 5;
const PRIVILEGES: &str = "grant it `~PREFIX* +@hash +@sortedset +eval +evalsha +script|load +time +info +role \
                          +wait +config|get +select`, and `+asking +ping +cluster|slots` on a Cluster";

pub(super) struct Primaries {
    pub(super) locator: Arc<Locator>,
    /// Connections belong to the runtime of the opening, whichever runtime a call comes from.
    runtime: Handle,
    routes: Mutex<Routes>,
    /// The time and the result of the last search for the primaries.
    search: tokio::sync::Mutex<Option<(Instant, Step<()>)>>,
    durability: Mutex<Durability>,
}

#[derive(Default)]
struct Routes {
    /// Emptied when it may be out of date.
    by_partition: BTreeMap<u16, Arc<Route>>,
    map: Map,
    servers: BTreeMap<Place, Arc<Primary>>,
}

struct Route {
    keys: [String; 2],
    primary: Arc<Primary>,
}

struct Primary {
    replicas: Arc<Replicas>,
    node: Mutex<Option<Arc<Node>>>,
    /// Held while it connects. It keeps the last failure, with its time.
    connecting: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

impl Primaries {
    pub(super) fn new(locator: Locator, runtime: Handle) -> Self {
        Self {
            locator: Arc::new(locator),
            runtime,
            routes: Mutex::default(),
            search: tokio::sync::Mutex::default(),
            durability: Mutex::new(Durability::Durable),
        }
    }

    /// Connects to a partition's primary, which checks that server.
    pub(super) async fn reach(&self, partition: u16) -> Step<()> {
        self.node(&self.route(partition).await?.primary)
            .await
            .map(drop)
    }

    fn primary(&self, routes: &mut Routes, place: Place) -> Arc<Primary> {
        let new = |place: &Place| Primary {
            replicas: Arc::new(Replicas::new(place.clone(), self.locator.clone())),
            node: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        };
        let known = routes.servers.entry(place);
        known.or_insert_with_key(|it| Arc::new(new(it))).clone()
    }

    fn send_to(&self, routes: &mut Routes, partition: u16, place: Place) -> Arc<Route> {
        let route = Arc::new(Route {
            keys: keys(&self.locator.dialer.setup.prefix, partition),
            primary: self.primary(routes, place),
        });
        routes.by_partition.insert(partition, route.clone());
        route
    }

    fn known_route(&self, partition: u16) -> Option<Arc<Route>> {
        let routes = &mut *self.routes.lock();
        routes.by_partition.get(&partition).cloned().or_else(|| {
            let (_, place) = routes
                .map
                .iter()
                .find(|it| it.0.contains(&slot(partition)))?;
            Some(self.send_to(routes, partition, place.clone()))
        })
    }

    async fn route(&self, partition: u16) -> Step<Arc<Route>> {
        if let Some(route) = self.known_route(partition) {
            return Ok(route);
        }
        self.search().await?;
        let orphan = || {
            setback(format!(
                "no node of the Cluster serves slot {}",
                slot(partition)
            ))
        };
        self.known_route(partition).ok_or_else(orphan)
    }

    /// Asks where the primaries are. Meanwhile, calls go on by the routes that there are.
    async fn search(&self) -> Step<()> {
        let mut last = self.search.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|it| it.0.elapsed() < REST) {
            return result.clone();
        }
        let found = self.locator.locate().await.map_err(|it| self.failure(it));
        let result = found.map(|map| {
            let routes = &mut *self.routes.lock();
            (routes.servers).retain(|place, _| map.iter().any(|it| it.1 == *place));
            (routes.map, routes.by_partition) = (map, BTreeMap::new());
        });
        last.insert((Instant::now(), result)).1.clone()
    }

    async fn node(&self, primary: &Primary) -> Step<Arc<Node>> {
        let working = || primary.node.lock().clone().filter(|it| !it.is_broken());
        if let Some(node) = working() {
            return Ok(node);
        }
        let mut last = primary.connecting.lock().await;
        match (working(), &*last) {
            (Some(node), _) => return Ok(node),
            (None, Some((time, failure))) if time.elapsed() < REST => return Err(failure.clone()),
            (None, _) => {}
        }
        let replicas = primary.replicas.clone();
        let connected = self.runtime.spawn(async move {
            let dialer = &replicas.locator.dialer;
            (dialer.in_time(&replicas.place, Node::connect(replicas.clone()))).await
        });
        let node = match connected
            .await
            .map_err(|_| Failure::Rejected(Error::closed()))?
        {
            Ok(node) => Arc::new(node),
            Err(fault) => return Err(last.insert((Instant::now(), self.failure(fault))).1.clone()),
        };
        if primary.node.lock().replace(node.clone()).is_none() {
            let server = shown(&primary.replicas.place);
            (node.warnings.iter()).for_each(|finding| tracing::warn!(server, "{finding}"));
        }
        let mut durability = self.durability.lock();
        *durability = durability.weaker(node.durability);
        Ok(node)
    }

    /// A failover is waited for. One server that is away is reported at once.
    pub(super) fn failure(&self, fault: Fault) -> Failure {
        failure(fault, self.locator.has_failover())
    }

    /// The primary may be somewhere else now.
    async fn after_losing<T>(&self, failure: Failure) -> Step<T> {
        if self.locator.has_failover() {
            // If nobody answers, the old routes are still the best guess.
            let _ = self.search().await;
        }
        Err(failure)
    }

    /// Where a redirection points.
    fn target(&self, error: &ServerError, from: &Primary) -> Option<Place> {
        let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
        Some(beside(&from.replicas.place, host, port.parse().ok()?))
    }
}

pub(super) fn failure(mut fault: Fault, has_failover: bool) -> Failure {
    if fault.finding.check() == "privileges" {
        fault = Fault::lasting("privileges", fault.finding.message(), PRIVILEGES);
    }
    match fault.outlook {
        Outlook::Passing | Outlook::Replica if has_failover => setback(fault.finding.to_string()),
        // The name of a managed service leads to a replica for a moment during its failover.
        Outlook::Replica => Failure::Rejected(not_applied(fault.finding.to_string())),
        _ => Failure::Rejected(fault.into_error()),
    }
}

fn not_applied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotApplied, message)
}

/// The request has not run, and is worth another try.
fn setback(message: impl Into<String>) -> Failure {
    Failure::Conflict(not_applied(message))
}

#[async_trait]
impl Server for Primaries {
    async fn run(&self, partition: u16, request: &Request) -> Step<Reply> {
        let (mut importer, is_write) = (None::<Arc<Primary>>, request.change.is_some());
        for _ in 0..MOST_HOPS {
            let route = self.route(partition).await?;
            let is_asking = importer.is_some();
            let primary = importer.take().unwrap_or_else(|| route.primary.clone());
            let node = match self.node(&primary).await {
                Ok(node) => node,
                Err(failure) => return self.after_losing(failure).await,
            };
            let command = script::command(&route.keys, request);
            let answer = match is_write {
                true => node.write(command, is_asking).await,
                false => node.read(command, is_asking).await,
            };
            let error = match answer {
                Ok(Value::ServerError(error)) => error,
                Ok(Value::BulkString(reply)) if let Some(reply) = script::decode(&reply) => {
                    return Ok(reply);
                }
                Ok(_) => {
                    return Err(Failure::Lost(not_applied(
                        "Redis gave a reply that is not the script's",
                    )));
                }
                Err(Silence::Unsent) => continue,
                Err(Silence::Lost(why)) => {
                    return self.after_losing(Failure::Lost(not_applied(why))).await;
                }
            };
            let said = format!(
                "{} answered {} {}",
                shown(&primary.replicas.place),
                error.code(),
                error.details().unwrap_or_default()
            );
            // Redis gives each of these codes before it starts a script that declares its flags.
            match (error.code(), self.target(&error, &primary)) {
                ("MOVED", Some(place)) => {
                    drop(self.send_to(&mut self.routes.lock(), partition, place))
                }
                ("ASK", Some(place)) => {
                    importer = Some(self.primary(&mut self.routes.lock(), place))
                }
                ("NOSCRIPT" | "READONLY" | "MASTERDOWN", _) => node.give_up(),
                ("CLUSTERDOWN", _) => return self.after_losing(setback(said)).await,
                ("TRYAGAIN" | "LOADING" | "BUSY" | "NOREPLICAS", _) => return Err(setback(said)),
                ("OOM" | "MISCONF" | "NOPERM" | "NOAUTH", _) => {
                    return Err(Failure::Rejected(not_applied(said)));
                }
                _ if is_write => return Err(Failure::Lost(not_applied(said))),
                _ => return Err(Failure::Rejected(Error::invalid(said))),
            }
        }
        self.after_losing(setback(
            "Redis keeps redirecting the request, or hanging up",
        ))
        .await
    }

    fn durability(&self) -> Durability {
        *self.durability.lock()
    }

    fn close(&self) {
        *self.routes.lock() = Routes::default();
    }
}
