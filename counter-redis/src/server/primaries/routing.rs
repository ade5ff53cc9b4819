//! Takes each request to its partition's primary. It is sent again only if it is known not to have run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::{
    Durability, Error, ErrorKind, Partitions, async_trait,
    commit::{Failure, Step},
};
use parking_lot::Mutex;
use redis::{Cmd, ServerError, Value};
use tokio::runtime::Handle;

use super::{
    dialer::{Place, shown},
    errand::{Errand, REST},
    keys::{keys, slot},
    locator::{Locator, Map, beside},
    node::{Node, Silence},
    replicas::Replicas,
    script,
};
use crate::{
    partitioned::{Placement, Reply, Request, Server, making::each},
    server::fault::{Fault, Outlook},
};

/// A primary that the Sentinels have replaced goes on answering, and only they can tell.
const SENTINEL_POLL: Duration = Duration::from_secs(2);
/// Enough for a new connection, a MOVED and an ASK.
const MOST_HOPS: usize = 5;
pub(super) const PRIVILEGES: &str = "grant it `~PREFIX* +@hash +@sortedset +eval +evalsha +script|load +time +info +role \
                          +wait +config|get +select`, and `+asking +ping +cluster|slots` on a Cluster";

pub(super) struct Primaries {
    pub(super) locator: Arc<Locator>,
    runtime: Handle,
    routes: Arc<Mutex<Routes>>,
    searching: Errand<()>,
    durability: Arc<Mutex<Durability>>,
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
    node: Errand<Arc<Node>>,
    has_warned: Arc<AtomicBool>,
}

impl Primaries {
    pub(super) fn new(locator: Locator, runtime: Handle) -> Self {
        Self {
            locator: Arc::new(locator),
            searching: Errand::new(runtime.clone()),
            runtime,
            routes: Arc::default(),
            durability: Arc::new(Mutex::new(Durability::Durable)),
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
            node: Errand::new(self.runtime.clone()),
            has_warned: Arc::default(),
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
        match self.known_route(partition) {
            Some(route) if !self.locator.has_failover() => return Ok(route),
            Some(route) if route.primary.node.made().is_some_and(|it| !it.is_broken()) => {
                if !self.locator.is_cluster {
                    drop(self.search(SENTINEL_POLL));
                }
                return Ok(route);
            }
            // Connecting to a primary that has been replaced could take the caller's whole time.
            Some(_) => drop(self.search(REST).await),
            None => self.search(REST).await?,
        }
        let orphan = || {
            setback(format!(
                "no node of the Cluster serves slot {}",
                slot(partition)
            ))
        };
        self.known_route(partition).ok_or_else(orphan)
    }

    /// Asks where the primaries are, unless the last answer is younger than `age`. Meanwhile, calls go on
    /// by the routes that there are.
    fn search(&self, age: Duration) -> impl Future<Output = Step<()>> {
        let search = || {
            let (locator, routes) = (self.locator.clone(), self.routes.clone());
            async move {
                let found = locator.locate().await;
                let map = found.map_err(|it| failure(it, locator.has_failover()))?;
                let routes = &mut *routes.lock();
                (routes.servers).retain(|place, _| map.iter().any(|it| it.1 == *place));
                (routes.map, routes.by_partition) = (map, BTreeMap::new());
                Ok(())
            }
        };
        self.searching.start(move |(), since| since < age, search)
    }

    fn node(&self, primary: &Primary) -> impl Future<Output = Step<Arc<Node>>> {
        let connect = || {
            let (replicas, has_warned) = (primary.replicas.clone(), primary.has_warned.clone());
            let durability = self.durability.clone();
            async move {
                let Replicas { place, locator, .. } = &*replicas;
                let node = locator
                    .dialer
                    .in_time(place, Node::connect(replicas.clone()));
                let node = (node.await).map_err(|it| failure(it, locator.has_failover()))?;
                if !has_warned.swap(true, Relaxed) {
                    let server = shown(place);
                    (node.warnings.iter()).for_each(|finding| tracing::warn!(server, "{finding}"));
                }
                let mut durability = durability.lock();
                *durability = durability.weaker(node.durability);
                Ok(Arc::new(node))
            }
        };
        primary.node.start(|node, _| !node.is_broken(), connect)
    }

    /// A failover is waited for. One server that is away is reported at once.
    pub(super) fn failure(&self, fault: Fault) -> Failure {
        failure(fault, self.locator.has_failover())
    }

    /// The primary may be somewhere else now.
    async fn after_losing<T>(&self, failure: Failure) -> Step<T> {
        if self.locator.has_failover() {
            // If nobody answers, the old routes are still the best guess.
            let _ = self.search(REST).await;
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

impl Primaries {
    /// Sends a command on a partition's keys. `decode` gives `None` for an answer that it does not expect.
    pub(super) async fn send<T>(
        &self,
        partition: u16,
        is_write: bool,
        command: impl Fn(&[String; 2]) -> Cmd,
        decode: fn(&Value) -> Option<T>,
    ) -> Step<T> {
        let mut importer = None::<Arc<Primary>>;
        for _ in 0..MOST_HOPS {
            let route = self.route(partition).await?;
            let is_asking = importer.is_some();
            let primary = importer.take().unwrap_or_else(|| route.primary.clone());
            let node = match self.node(&primary).await {
                Ok(node) => node,
                Err(failure) => return self.after_losing(failure).await,
            };
            let command = command(&route.keys);
            let answer = match is_write {
                true => node.write(command, is_asking).await,
                false => node.read(command, is_asking).await,
            };
            let error = match answer {
                Ok(Value::ServerError(error)) => error,
                Ok(reply) if let Some(reply) = decode(&reply) => {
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
}

pub(super) fn integer(answer: &Value) -> Option<u64> {
    redis::from_redis_value_ref(answer).ok()
}

#[async_trait]
impl Server for Primaries {
    async fn run(&self, partition: u16, request: &Request) -> Step<Reply> {
        let command = |keys: &_| script::command(keys, request);
        let decode = |answer: &Value| match answer {
            Value::BulkString(reply) => script::decode(reply),
            _ => None,
        };
        (self.send(partition, request.change.is_some(), command, decode)).await
    }

    async fn placement(&self, partitions: Partitions) -> Step<Placement> {
        let length = |keys: &[String; 2]| Cmd::hlen(&keys[0]);
        let rows = each(partitions, |at| self.send(at, false, length, integer)).await?;
        let map = self.locator.locate().await.map_err(|it| self.failure(it))?;
        let places = Vec::from_iter(BTreeSet::from_iter(map.iter().map(|it| &it.1)));
        let primary = |partition| {
            let (_, place) = map.iter().find(|it| it.0.contains(&slot(partition)))?;
            places.binary_search(&place).ok()
        };
        let placed = (0..).zip(rows).map(|(at, rows)| Some((primary(at)?, rows)));
        Ok(Placement {
            partitions: (placed.collect::<Option<_>>())
                .ok_or_else(|| setback("the Cluster does not serve all slots"))?,
            primaries: places.iter().copied().map(shown).collect(),
        })
    }

    fn durability(&self) -> Durability {
        *self.durability.lock()
    }

    fn close(&self) {
        *self.routes.lock() = Routes::default();
    }
}
