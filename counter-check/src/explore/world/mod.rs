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
mod steps;
mod words;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, Hasher},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use counter_core::{Guarantee, settle::WriterId};
use foldhash::quality::FixedState;

pub use self::{
    choices::{Choice, Cost},
    record::Record,
};
use super::{
    Fault, Scenario, Subject,
    bug::Bug,
    follower::FeedStep,
    memo::{Memo, Node},
    scenario::{COPY, DIRECT, Operation, PROCESSES},
    sim::{
        Reply, Request,
        cluster::{Cluster, Replicas},
        disk::Disk,
        primaries::first_writer,
        redis::{Entries, RedisServer},
        sql::SqlServer,
    },
    stack::Stack,
};

/// How long a pause lasts, unless a timer is due sooner.
const PAUSE: Duration = Duration::from_secs(1);
/// How long after the last call or fault the final reads are made. Every staleness bound is less.
const SETTLING: Duration = Duration::from_secs(4);
/// A schedule that is this long is going round in circles.
const MOST_STEPS: u32 = 3_000;

/// What all the schedules of one scenario share.
pub struct Stage {
    pub subject: Subject,
    pub scenario: Scenario,
    /// Those of the scenario, and then a final read for each process.
    calls: Vec<Call>,
    memos: Vec<Memo>,
    /// Whether the database's clock runs. Only reservations need it, and it multiplies the states.
    keeps_time: bool,
    pub guarantee: Option<Guarantee>,
    /// Kept only while a schedule is being told.
    pub story: Option<Vec<String>>,
}

struct Call {
    process: usize,
    operation: Arc<Operation>,
    /// Whether it waits for the call before it in the list.
    follows: bool,
    part: Part,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Opening,
    Searched,
    Final,
}

impl Stage {
    pub fn new(subject: Subject, scenario: &Scenario) -> Self {
        let mut calls = Vec::new();
        for client in &scenario.clients {
            for (index, (_, operation)) in client.operations.iter().enumerate() {
                calls.push(Call {
                    process: client.process,
                    operation: Arc::new(with_real_writer(subject, scenario, operation)),
                    follows: index > 0,
                    part: match client.is_first {
                        true => Part::Opening,
                        false => Part::Searched,
                    },
                });
            }
        }
        // Somebody folds what is left, and the others get time to see that.
        let last_fold = [Operation::Flush, Operation::Sleep(SETTLING)].map(|operation| Call {
            process: scenario.process_numbers()[0],
            operation: Arc::new(operation),
            follows: false,
            part: Part::Final,
        });
        calls.extend(
            last_fold
                .into_iter()
                .filter(|_| scenario.background().folds),
        );
        let clean_round = FeedStep::CLEAN_ROUND.map(|step| Call {
            process: scenario.process_numbers()[0],
            operation: Arc::new(Operation::Feed(step)),
            follows: false,
            part: Part::Final,
        });
        calls.extend(
            clean_round
                .into_iter()
                .filter(|_| scenario.follows_a_feed()),
        );
        calls.extend(scenario.process_numbers().into_iter().map(|process| Call {
            process,
            operation: Arc::new(Operation::FinalRead(scenario.keys())),
            follows: false,
            part: Part::Final,
        }));
        let mut stage = Self {
            subject,
            scenario: scenario.clone(),
            calls,
            memos: Vec::new(),
            keeps_time: scenario.has_reservations(),
            guarantee: None,
            story: None,
        };
        stage.memos = Vec::from_iter((0..PROCESSES.len()).map(|it| Memo::new(stage.stack(it))));
        stage
    }

    /// How many states of single processes are remembered.
    pub fn size(&self) -> usize {
        self.memos.iter().map(Memo::len).sum()
    }

    fn stack(&self, process: usize) -> Stack {
        match (process, self.subject.stack.partitions()) {
            (DIRECT, Some(partitions)) => Stack::Redis(partitions.count()),
            (DIRECT, None) => Stack::LockedSql,
            _ => self.subject.stack,
        }
    }

    /// Whether the process is one client of the Redis store, and so does nothing while it awaits a reply.
    /// A slow reply is then the same as a slow next request.
    fn only_waits(&self, process: usize) -> bool {
        let clients = self.scenario.clients.iter();
        matches!(self.stack(process), Stack::Redis(_))
            && clients
                .filter(|it| it.process == process && !it.is_first)
                .count()
                == 1
    }

    fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story {
            story.push(line());
        }
    }
}

/// Tells one life of one process from every other.
fn identity(process: usize, life: u32) -> u64 {
    u64::from(life) << 8 | process as u64
}

/// A scenario numbers the writers as they are opened, and the Redis store draws their ids.
fn with_real_writer(subject: Subject, scenario: &Scenario, operation: &Operation) -> Operation {
    let real = |number: WriterId| {
        let mut processes = (1..).zip(scenario.process_numbers());
        let found = processes
            .find(|it| it.0 == number.get())
            .filter(|_| subject.stack.partitions().is_some());
        found.map_or(number, |(_, process)| first_writer(identity(process, 1)))
    };
    match operation {
        Operation::Retire(writer) => Operation::Retire(real(*writer)),
        Operation::Heartbeat(writer) => Operation::Heartbeat(real(*writer)),
        other => other.clone(),
    }
}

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
