//! The state of one schedule, as plain data that can be copied and hashed.

mod barrier;
mod choices;
mod copies;
mod ends;
mod feed;
mod partition_words;
mod partitions;
mod record;
mod rows;
mod stage;
mod steps;
mod words;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, Hasher},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use foldhash::quality::FixedState;

use self::stage::{Call, Part, SETTLING, identity};
pub use self::{
    choices::{Choice, Cost},
    record::Record,
    stage::Stage,
};
use super::{
    Fault,
    bug::Bug,
    memo::Node,
    scenario::{COPY, DIRECT, Operation, PROCESSES},
    sim::{
        Reply, Request,
        cluster::{Cluster, Replicas},
        disk::Disk,
        redis::{Entries, RedisServer},
        sql::SqlServer,
    },
    stack::Stack,
};

/// How long a pause lasts, unless a timer is due sooner.
const PAUSE: Duration = Duration::from_secs(1);
/// A schedule that is this long is going round in circles.
const MOST_STEPS: u32 = 3_000;

#[derive(Clone)]
pub struct World {
    now: Duration,
    /// When the last call returned, or the last fault had its effect.
    quiet_since: Duration,
    hosts: [Host; PROCESSES.len()],
    /// Sorted by sender and id.
    messages: Vec<Message>,
    sql: Rc<SqlServer>,
    copies: Rc<copies::Copies>,
    redis: Rc<RedisServer>,
    /// What Redis has held, and so can come back with.
    snapshots: Rc<BTreeSet<Entries>>,
    cluster: Rc<Cluster>,
    replicas: Rc<Replicas>,
    pub record: Rc<Record>,
    pub pauses: usize,
    steps: u32,
}

/// A process, and what outlives it.
#[derive(Clone, Default, Hash)]
struct Host {
    status: Status,
    node: Node,
    life: u32,
    disk: Rc<Disk>,
    is_cut_off: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
enum Status {
    #[default]
    Unused,
    Down,
    Opening,
    Up,
}

#[derive(Clone, Hash)]
struct Message {
    process: usize,
    life: u32,
    id: u32,
    request: Arc<Request>,
    /// Set once it has executed.
    reply: Option<Rc<Reply>>,
    /// Whether its sender has died or given up.
    is_orphan: bool,
}

impl Message {
    /// Whether it is for the database that all but the process `copy` share.
    fn is_for_database(&self) -> bool {
        self.process != COPY && matches!(*self.request, Request::Sql(..) | Request::Writers)
    }
}

impl World {
    pub fn faults(&self) -> &[Fault] {
        &self.record.faults
    }

    /// The same for two worlds only if every future is. Snapshots and replicas matter while a
    /// fault can follow.
    pub fn fingerprint(&self, faults_remain: bool, may_fail_over: bool) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        (self.now, self.quiet_since, self.pauses).hash(&mut hasher);
        (&self.hosts, &self.messages, &self.sql, &self.redis).hash(&mut hasher);
        (&self.copies, &self.cluster).hash(&mut hasher);
        (faults_remain && may_fail_over)
            .then_some(&self.replicas)
            .hash(&mut hasher);
        (&self.record, faults_remain.then_some(&self.snapshots)).hash(&mut hasher);
        hasher.finish()
    }

    fn record(&mut self) -> &mut Record {
        Rc::make_mut(&mut self.record)
    }
}
