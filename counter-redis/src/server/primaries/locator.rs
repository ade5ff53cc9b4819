//! Asks the Sentinels or the Cluster which server is the primary of each slot.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use redis::{Value, from_redis_value_ref};

use super::{
    dialer::{Dialer, Place, place_of},
    facts::Facts,
};
use crate::server::{
    address::Topology,
    fault::Fault,
    greeting::{dial, primary_by_sentinel},
};

/// How many of a Cluster's nodes are asked at a time.
const ASKED_NODES: usize = 5;

/// The primary of each range of slots.
pub(super) type Map = Vec<(RangeInclusive<u16>, Place)>;

pub(super) struct Locator {
    pub(super) dialer: Dialer,
    pub(super) is_cluster: bool,
    /// The places in the URL, and the nodes that a Cluster last named.
    known: Mutex<Vec<Place>>,
    next_asked: AtomicUsize,
}

impl Locator {
    /// A URL of one server may name a Cluster's node.
    pub(super) async fn new(dialer: Dialer) -> Result<Self, Fault> {
        let address = dialer.setup.address.clone();
        let seeds = Vec::from_iter(address.nodes.iter().map(place_of));
        let ask = || async {
            let node = dialer.node(&seeds[0]).await?;
            let mut server = dialer.connect(&node, Arc::default()).await?;
            Ok(Facts::read(&mut server).await?.is_cluster())
        };
        let is_cluster = match address.topology {
            Topology::Single => dialer.in_time(&seeds[0], ask()).await?,
            Topology::Sentinel { .. } => false,
            Topology::Cluster => true,
        };
        Ok(Self {
            dialer,
            is_cluster,
            known: Mutex::new(seeds),
            next_asked: AtomicUsize::new(0),
        })
    }

    /// Whether something may promote a replica by itself.
    pub(super) fn has_failover(&self) -> bool {
        self.is_cluster || !matches!(self.dialer.setup.address.topology, Topology::Single)
    }

    /// The first answer, so that a silent server delays nothing.
    pub(super) async fn locate(&self) -> Result<Map, Fault> {
        let asked = self.informants();
        let answers = Vec::from_iter(asked.iter().map(|it| Box::pin(self.ask(it))));
        Ok(select_ok(answers).await?.0)
    }

    /// Whether somebody answers, and all who do take this server for a primary.
    pub(super) async fn is_primary(&self, place: &Place) -> bool {
        let asked = self.informants();
        let answers = join_all(asked.iter().map(|it| self.ask(it))).await;
        let mut maps = answers.into_iter().flatten().peekable();
        maps.peek().is_some() && maps.all(|map| map.iter().any(|it| it.1 == *place))
    }

    fn informants(&self) -> Vec<Place> {
        let known = self.known.lock();
        let count = if self.is_cluster {
            ASKED_NODES
        } else {
            usize::MAX
        };
        let first = self.next_asked.fetch_add(ASKED_NODES, Relaxed) % known.len();
        let in_turn = known.iter().cycle().skip(first);
        in_turn.take(count.min(known.len())).cloned().collect()
    }

    async fn ask(&self, place: &Place) -> Result<Map, Fault> {
        let (dialer, everything) = (&self.dialer, 0..=u16::MAX);
        let ask = async {
            match &dialer.setup.address.topology {
                _ if self.is_cluster => self.ask_node(place).await,
                Topology::Sentinel { service, login } => {
                    let (sentinel, limit) = (dialer.node(place).await?, dialer.setup.timeout);
                    let primary = primary_by_sentinel(&sentinel, login, service, limit).await?;
                    Ok(vec![(everything, Some(primary))])
                }
                Topology::Single | Topology::Cluster => Ok(vec![(everything, place.clone())]),
            }
        };
        dialer.in_time(place, ask).await
    }

    async fn ask_node(&self, place: &Place) -> Result<Map, Fault> {
        let mut node = dial(&self.dialer.node(place).await?, self.dialer.setup.timeout).await?;
        let mut ask = redis::cmd("CLUSTER");
        let shards: Vec<Vec<Value>> = ask.arg("SLOTS").query_async(&mut node).await?;
        let seeds = self.dialer.setup.address.nodes.iter().map(place_of);
        let (mut map, mut known) = (Map::new(), BTreeSet::from_iter(seeds));
        for shard in shards {
            let [first, last, nodes @ ..] = &shard[..] else {
                continue;
            };
            let nodes = Vec::from_iter(nodes.iter().filter_map(|it| node_of(it, place)));
            let slots = from_redis_value_ref(first)
                .ok()
                .zip(from_redis_value_ref(last).ok());
            map.extend(
                slots
                    .zip(nodes.first())
                    .map(|(it, at)| (it.0..=it.1, at.clone())),
            );
            known.extend(nodes);
        }
        if map.is_empty() {
            return Err(Fault::unreachable("the Cluster's node knows of no slots"));
        }
        *self.known.lock() = Vec::from_iter(known);
        Ok(map)
    }
}

fn node_of(described: &Value, asked: &Place) -> Option<Place> {
    let [host, port, ..] = described.as_sequence()? else {
        return None;
    };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    Some(beside(
        asked,
        &host.unwrap_or_default(),
        from_redis_value_ref(port).ok()?,
    ))
}

/// A node that names no host means the one at which it was reached.
pub(super) fn beside(asked: &Place, host: &str, port: u16) -> Place {
    match (host, asked) {
        ("" | "?", Some((own, _))) => Some((own.clone(), port)),
        _ => Some((host.to_owned(), port)),
    }
}
