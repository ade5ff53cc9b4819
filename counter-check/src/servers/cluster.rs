//! A Redis or Valkey Cluster on loopback.

use std::{io, time::Duration};

use redis::Value;

use super::{
    Kind, Server, ServerConfig,
    asking::{all_awake, hosts, wait_until},
    ports::SECOND_PORT_OFFSET,
};

/// How many hash slots a Cluster spreads its keys over.
pub const SLOTS: u16 = 16_384;

/// How to start a [`Cluster`].
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    node: ServerConfig,
    primaries: usize,
    replicas: usize,
    node_timeout: Duration,
}

impl ClusterConfig {
    /// Three primaries with a replica each, every one of them started as `node` says.
    pub fn new(node: ServerConfig) -> Self {
        Self {
            node,
            primaries: 3,
            replicas: 1,
            node_timeout: Duration::from_secs(2),
        }
    }

    /// How many primaries share the slots evenly. A failover needs at least three.
    #[must_use]
    pub fn primaries(self, primaries: usize) -> Self {
        Self { primaries, ..self }
    }

    /// How many replicas each primary has.
    #[must_use]
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// How long a node is silent before the others replace it. The default is two seconds.
    #[must_use]
    pub fn node_timeout(mut self, timeout: Duration) -> Self {
        self.node_timeout = timeout;
        self
    }

    /// Starts the nodes, and waits until they agree and every replica has its copy.
    ///
    /// # Errors
    /// As [`ServerConfig::start`], or if the nodes do not come to agree.
    pub fn start(self) -> io::Result<Cluster> {
        let primaries = self.primaries;
        if !(1..=usize::from(SLOTS)).contains(&primaries) {
            let message = format!("a Cluster has 1 to {SLOTS} primaries, not {primaries}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let node = (self.node.quick_to_replicate())
            .by_default("cluster-enabled", "yes")
            .by_default("cluster-node-timeout", self.node_timeout.as_millis())
            // A replica takes over however far behind it is, and stays with its primary.
            .by_default("cluster-replica-validity-factor", 0)
            .by_default("cluster-allow-replica-migration", "no");
        let nodes = (0..primaries * (1 + self.replicas)).map(|_| node.clone().start());
        let nodes = nodes.collect::<io::Result<Vec<Server>>>()?;
        let ids = nodes.iter().map(|node| node.ask(&["CLUSTER", "MYID"]));
        let ids = ids.collect::<io::Result<_>>()?;
        let cluster = Cluster {
            nodes,
            ids,
            shards: primaries,
        };
        cluster.form()?;
        Ok(cluster)
    }
}

/// A Cluster whose nodes go when it is dropped or this process ends.
///
/// Nodes are known by their numbers. With `n` primaries, those start as the nodes `0..n`, and each
/// later node `i` as a replica of node `i % n`.
///
/// ```no_run
/// use counter_check::servers::{Cluster, Kind};
///
/// let mut cluster = Cluster::start(Kind::Redis)?;
/// cluster.move_slots(0..100, 1)?;
/// cluster.node_mut(0).kill()?;
/// assert_eq!(cluster.await_failover(0)?, 3);
/// cluster.node_mut(0).restart()?;
/// cluster.await_health()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Server>,
    ids: Vec<String>,
    /// How many primaries it started with.
    shards: usize,
}

/// Consecutive slots and the number of their primary.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    first: u16,
    last: u16,
    owner: usize,
}

impl Cluster {
    /// Starts three primaries with a replica each, all [set up as stores](ServerConfig::store).
    /// The kind is Redis, Valkey or the Cluster of either.
    ///
    /// # Errors
    /// As [`ClusterConfig::start`].
    pub fn start(kind: Kind) -> io::Result<Self> {
        ClusterConfig::new(ServerConfig::store(kind)).start()
    }

    /// `redis+cluster://` and the address of every node.
    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes))
    }

    /// Every node, by its number.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// A node to kill, pause or restart.
    ///
    /// # Panics
    /// If there is none of that number.
    pub fn node_mut(&mut self, number: usize) -> &mut Server {
        &mut self.nodes[number]
    }

    /// The name that `CLUSTER` commands know a node by.
    ///
    /// # Panics
    /// If there is none of that number.
    pub fn id(&self, number: usize) -> &str {
        &self.ids[number]
    }

    /// The numbers of the nodes that now have slots.
    ///
    /// # Errors
    /// If no node answers.
    pub fn primaries(&self) -> io::Result<Vec<usize>> {
        let shares = self.shares(self.any_awake()?)?;
        let has_slots = |number: &usize| shares.iter().any(|share| share.owner == *number);
        Ok((0..self.nodes.len()).filter(has_slots).collect())
    }

    /// The slots that a node now has.
    ///
    /// # Errors
    /// If no node answers.
    pub fn slots_of(&self, number: usize) -> io::Result<Vec<u16>> {
        let shares = self.shares(self.any_awake()?)?.into_iter();
        let own = shares.filter(|share| share.owner == number);
        Ok(own.flat_map(|share| share.first..=share.last).collect())
    }

    /// The number of the primary that has a slot.
    ///
    /// # Errors
    /// If no node answers, or none has the slot.
    pub fn owner(&self, slot: u16) -> io::Result<usize> {
        let shares = self.shares(self.any_awake()?)?;
        let share = (shares.iter()).find(|share| (share.first..=share.last).contains(&slot));
        let missing = || io::Error::other(format!("no node has the slot {slot}"));
        share.map(|share| share.owner).ok_or_else(missing)
    }

    /// The numbers of a primary's replicas, as they are known to the Cluster.
    ///
    /// # Errors
    /// If no node answers.
    pub fn replicas_of(&self, primary: usize) -> io::Result<Vec<usize>> {
        let roles = self.roles(self.any_awake()?)?;
        let follows = |number: &usize| roles[*number] == Some(primary);
        Ok((0..self.nodes.len()).filter(follows).collect())
    }

    /// Changes the [node timeout](ClusterConfig::node_timeout) of every node that is neither killed
    /// nor paused, until it restarts.
    ///
    /// # Errors
    /// If one of them does not answer.
    pub fn set_node_timeout(&self, timeout: Duration) -> io::Result<()> {
        let timeout = timeout.as_millis().to_string();
        let mut awake = self.nodes.iter().filter(|node| node.is_awake());
        awake.try_for_each(|node| node.tell(&["CONFIG", "SET", "cluster-node-timeout", &timeout]))
    }

    /// Waits until a replica has the slots of a primary that was killed or paused, and returns
    /// the replica's number.
    ///
    /// # Errors
    /// If none takes over.
    pub fn await_failover(&self, old: usize) -> io::Result<usize> {
        // The takeover may be over already, so the present roles do not tell who followed whom.
        let mut new = old;
        wait_until("a replica took over", || {
            let primaries = self.primaries()?;
            let is_heir = |it: &&usize| **it % self.shards == old % self.shards;
            new = *primaries.iter().find(is_heir).unwrap_or(&old);
            Ok(!primaries.contains(&old))
        })?;
        self.await_health().map(|()| new)
    }

    /// Waits until the nodes that are neither killed nor paused serve, agree on every slot and
    /// role, and are in step with their primaries.
    ///
    /// # Errors
    /// If that does not happen.
    pub fn await_health(&self) -> io::Result<()> {
        wait_until("the Cluster is healthy", || {
            let first = self.any_awake()?;
            let view = (self.shares(first)?, self.roles(first)?);
            all_awake(&self.nodes, |node| {
                let state: String = node.ask(&["CLUSTER", "INFO"])?;
                Ok(state.contains("cluster_state:ok")
                    && node.is_in_step()?
                    && (self.shares(node)?, self.roles(node)?) == view)
            })
        })
    }

    fn form(&self) -> io::Result<()> {
        let primaries = self.shards;
        let boundary = |number: usize| usize::from(SLOTS) * number / primaries;
        for (number, node) in self.nodes.iter().enumerate() {
            node.tell(&["CLUSTER", "SET-CONFIG-EPOCH", &(number + 1).to_string()])?;
            if number < primaries {
                let [first, last] =
                    [boundary(number), boundary(number + 1) - 1].map(|slot| slot.to_string());
                node.tell(&["CLUSTER", "ADDSLOTSRANGE", &first, &last])?;
            }
            for earlier in &self.nodes[..number] {
                let [port, bus] =
                    [0, SECOND_PORT_OFFSET].map(|offset| (earlier.port() + offset).to_string());
                node.tell(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus])?;
            }
        }
        for (number, node) in self.nodes.iter().enumerate().skip(primaries) {
            let follow = ["CLUSTER", "REPLICATE", self.id(number % primaries)];
            wait_until("a replica knows its primary", || {
                node.tell(&follow).map(|()| true)
            })?;
        }
        let planned = (0..self.nodes.len()).map(|it| (it >= primaries).then_some(it % primaries));
        let planned = Vec::from_iter(planned);
        wait_until("the nodes know their roles", || {
            Ok(self.roles(&self.nodes[0])? == planned)
        })?;
        self.await_health()
    }

    fn any_awake(&self) -> io::Result<&Server> {
        let awake = self.nodes.iter().find(|node| node.is_awake());
        awake.ok_or_else(|| io::Error::other("every node is killed or paused"))
    }

    fn number(&self, id: &str) -> Option<usize> {
        self.ids.iter().position(|known| known == id)
    }

    /// Who has which slots, in the eyes of one node.
    fn shares(&self, witness: &Server) -> io::Result<Vec<Share>> {
        let share = |row: Vec<Value>| {
            let [Value::Int(first), Value::Int(last), Value::Array(owner), ..] = &row[..] else {
                return None;
            };
            let id: String = redis::from_redis_value(owner.get(2)?.clone()).ok()?;
            Some(Share {
                first: u16::try_from(*first).ok()?,
                last: u16::try_from(*last).ok()?,
                owner: self.number(&id)?,
            })
        };
        let rows: Vec<Vec<Value>> = witness.ask(&["CLUSTER", "SLOTS"])?;
        let shares: Option<Vec<Share>> = rows.into_iter().map(share).collect();
        let mut shares = shares.ok_or_else(|| io::Error::other("cannot read CLUSTER SLOTS"))?;
        shares.sort();
        Ok(shares)
    }

    /// The primary that each node follows, in the eyes of one node.
    fn roles(&self, witness: &Server) -> io::Result<Vec<Option<usize>>> {
        let table: String = witness.ask(&["CLUSTER", "NODES"])?;
        let role = |id: &String| {
            let line = table.lines().find(|line| line.starts_with(id))?;
            Some(self.number(line.split(' ').nth(3)?))
        };
        let roles: Option<_> = self.ids.iter().map(role).collect();
        roles.ok_or_else(|| io::Error::other("the nodes have not all met"))
    }
}
