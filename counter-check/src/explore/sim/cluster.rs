//! All partitions of a Redis store, with what their replicas may still hold.

use std::{rc::Rc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Durability, Key, Partitions, StoreId,
    commit::Step,
    rules::{Effects, Row},
};
use counter_memory::protocol::Tables;
use counter_redis::partitioned::{
    Bytes, Reply, Request, Server, Status,
    making::Identity,
    names::{self, Table},
    rows::{self, CounterRow, Fields},
};
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::partition::SimulatedPartition;
use crate::explore::bug::Bug;

/// The most changes that a failover takes back.
const MOST_LOST: usize = 2;

pub fn identity(partitions: Partitions) -> Identity {
    let id = StoreId::new(1);
    Identity { id, partitions }
}

/// It has no partitions unless the subject has Redis as its store.
#[derive(Clone, Default, Hash)]
pub struct Cluster {
    pub primaries: Vec<Rc<SimulatedPartition>>,
    /// How far its clocks have been put forward.
    skipped: Duration,
}

/// For each partition, its states before its last changes. The latest comes first.
#[derive(Clone, Default, Hash)]
pub struct Replicas(pub Vec<Vec<Rc<SimulatedPartition>>>);

/// Runs each request at once.
struct Prompt(Mutex<Vec<SimulatedPartition>>);

#[async_trait]
impl Server for Prompt {
    async fn run(&self, partition: u16, request: &Request) -> Step<Reply> {
        Ok(self.0.lock()[usize::from(partition)].run(request, Duration::ZERO))
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }
}

impl Cluster {
    pub fn new(partitions: Partitions, bug: Option<Bug>) -> (Self, Replicas) {
        let (count, mut empty) = (partitions.count().into(), SimulatedPartition::default());
        empty.bug = bug;
        let server = Prompt(Mutex::new(vec![empty; count]));
        let made = identity(partitions).make_missing(&server).now_or_never();
        assert!(matches!(made, Some(Ok(()))), "nothing can fail or wait");
        let cluster = Self {
            primaries: server.0.into_inner().into_iter().map(Rc::new).collect(),
            skipped: Duration::ZERO,
        };
        (cluster, Replicas(vec![Vec::new(); count]))
    }

    pub fn skip(&mut self, time: Duration) {
        // Without partitions it would only tell equal states apart.
        self.skipped += time * u32::from(!self.primaries.is_empty());
    }

    pub fn is_leased(&self, partition: u16, request: &Request, now: Duration) -> bool {
        let primary = &self.primaries[usize::from(partition)];
        !primary.leases.is_empty()
            && primary.check(request, now + self.skipped) == Err(Status::Leased)
    }

    pub fn run(
        &mut self,
        replicas: &mut Rc<Replicas>,
        partition: u16,
        request: &Request,
        now: Duration,
    ) -> Reply {
        let primary = &mut self.primaries[usize::from(partition)];
        let before = primary.clone();
        let reply = Rc::make_mut(primary).run(request, now + self.skipped);
        if request.change.is_some()
            && (&primary.rows, &primary.entries) != (&before.rows, &before.entries)
        {
            let past = &mut Rc::make_mut(replicas).0[usize::from(partition)];
            past.insert(0, before);
            past.truncate(MOST_LOST);
        }
        reply
    }

    /// Takes a partition's last changes back, and returns the primary that had them.
    pub fn fail_over(
        &mut self,
        replicas: &mut Replicas,
        partition: usize,
        lost: usize,
    ) -> Rc<SimulatedPartition> {
        let mut replica = replicas.0[partition][lost - 1].clone();
        replicas.0[partition].drain(..lost);
        let old = self.primaries[partition].clone();
        if old.bug == Some(Bug::CountersOutliveFailover) {
            let replica = Rc::make_mut(&mut replica);
            (replica.rows).extend(counters(&old).map(|(name, row)| (name.clone(), row.clone())));
            replica.index.clone_from(&old.index);
        }
        self.primaries[partition] = replica;
        old
    }

    pub fn row(&self, key: &Key) -> Row {
        let partitions = Partitions::new(self.primaries.len() as u16).unwrap_or(Partitions::ONE);
        self.primaries[usize::from(partitions.of(key))].row(key)
    }

    /// Whether each index names exactly the counters that exist or have held units, once each.
    pub fn has_exact_indexes(&self) -> bool {
        self.primaries.iter().all(|it| {
            let is_indexed = |row: &Bytes| CounterRow::decode(row).is_ok_and(|it| it.is_indexed());
            let indexed = counters(it).filter(|(_, row)| is_indexed(row));
            indexed.map(|(name, _)| name).eq(&it.index)
        })
    }

    /// These counters, and all members, reservations and marks of feeds, as a database has them.
    pub fn tables(&self, keys: &[Key]) -> Step<Tables> {
        let (mut tables, mut effects) = (Tables::default(), Effects::default());
        effects.counters = Vec::from_iter(keys.iter().map(|key| (key.clone(), self.row(key))));
        for primary in &self.primaries {
            for name in primary.entries_in(&Table::Members.under(&[])) {
                effects.members.insert(names::parse_member(name)?, true);
            }
            for (mut parts, row) in rows_of(primary, Table::Reservations) {
                let name = (parts.key()?, parts.text()?.to_owned());
                let (row, due) = rows::decode_reservation(row)?;
                (tables.reservations).put(&name, row, due.saturating_sub(self.skipped));
            }
            for (mut parts, row) in rows_of(primary, Table::Marks) {
                let consumer = tables.consumers.entry(names::parse_consumer(&mut parts)?);
                (consumer.or_default().marks).insert(parts.key()?, rows::decode_mark(row)?);
            }
        }
        tables.store(&effects, Duration::ZERO, Duration::ZERO);
        Ok(tables)
    }
}

fn counters(partition: &SimulatedPartition) -> impl Iterator<Item = (&Bytes, &Bytes)> {
    partition.rows.range(Bytes::from(names::FIRST_PAGE)..)
}

/// Each row of a table, after the parts of its name.
pub fn rows_of(
    partition: &SimulatedPartition,
    table: Table,
) -> impl Iterator<Item = (Fields<'_>, &Bytes)> {
    let range = table.under(&[]);
    let rows = partition.rows.range(range.from..range.to);
    rows.map(|(name, row)| (names::parts(name), row))
}
