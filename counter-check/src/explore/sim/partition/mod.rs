//! A partition of the Redis store. It follows the description of the port, and shares no logic with
//! the script.

mod sums;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use counter_core::{Key, rules::Row};
use counter_redis::partitioned::{
    Bytes, Change, Found, Range, Read, Reply, Request, Status, Writes,
    names::{self, FLOOR, STORE},
    rows::{CounterRow, Fields},
};

use crate::explore::bug::Bug;

const LEASE: Duration = Duration::from_millis(500);

/// The model checker's partition, for the test that holds the real script to it. Exempt from the
/// compatibility promise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SimulatedPartition {
    /// Its rows.
    pub rows: BTreeMap<Bytes, Bytes>,
    /// Its entries.
    pub entries: BTreeSet<Bytes>,
    /// Sorted. A name that is added twice is there twice.
    pub index: Vec<Bytes>,
    /// The owner of each lease, and when it was taken.
    pub(in crate::explore) leases: BTreeMap<Bytes, (u64, Duration)>,
    pub(in crate::explore) bug: Option<Bug>,
    changes: u64,
}

impl SimulatedPartition {
    /// Runs a request at this time of the server's clock.
    pub fn run(&mut self, request: &Request, now: Duration) -> Reply {
        let floor = self.floor();
        let done = (self.check(request, now)).and_then(|()| self.perform(request, now));
        self.leases.retain(|_, it| it.0 != request.owner);
        if done.is_ok() {
            let lease = |name: &Bytes| (name.clone(), (request.owner, now));
            self.leases.extend(request.leases.iter().map(lease));
        }
        Reply {
            status: done.as_ref().err().copied().unwrap_or(Status::Done),
            now,
            changes: self.changes,
            floor,
            found: done.unwrap_or_default(),
        }
    }

    /// Why the request would do nothing, apart from a plan's guard.
    pub(in crate::explore) fn check(&self, request: &Request, now: Duration) -> Result<(), Status> {
        if let Some(store) = request.store {
            let own = self.rows.get(STORE).ok_or(Status::NoStore)?;
            if !own.starts_with(&store.get().to_be_bytes()) {
                return Err(Status::OtherStore);
            }
        }
        let is_expected = (request.expected_rows.iter())
            .all(|(name, row)| self.rows.get(name) == row.as_ref())
            && (request.expected_entries.iter())
                .all(|(name, is_there)| self.entries.contains(name) == *is_there);
        if !is_expected && self.bug != Some(Bug::ExpectationsIgnored) {
            return Err(Status::Changed);
        }
        let is_in_the_way = |(name, (owner, taken)): (&Bytes, &(u64, Duration))| {
            *owner != request.owner
                && now.abs_diff(*taken) < LEASE
                && (request.leases.contains(name)
                    || request.change.as_ref().is_some_and(|it| puts(it, name)))
        };
        match self.leases.iter().any(is_in_the_way) {
            true => Err(Status::Leased),
            false => Ok(()),
        }
    }

    fn perform(&mut self, request: &Request, now: Duration) -> Result<Vec<Found>, Status> {
        let mut found = Vec::from_iter(request.reads.iter().map(|it| self.read(it)));
        let (writes, answer) = match &request.change {
            None => return Ok(found),
            Some(Change::Writes(writes)) => (writes.clone(), Vec::new()),
            Some(Change::Plan {
                plan,
                token_retention,
                reservation_retention,
            }) => {
                let planned = sums::plan(self, plan, now, *token_retention, *reservation_retention);
                planned.ok_or(Status::Missed)?
            }
            Some(Change::Part {
                mark,
                number,
                deltas,
            }) => sums::part(self, mark, *number, deltas, now),
        };
        self.write(writes);
        found.push(answer);
        Ok(found)
    }

    fn read(&self, read: &Read) -> Found {
        let entry = |name: &Bytes| self.entries.contains(name).then(Vec::new);
        let with_row = |name: &Bytes| [Some(name.clone()), self.rows.get(name).cloned()];
        match read {
            Read::Rows(names) => names.iter().map(|it| self.rows.get(it).cloned()).collect(),
            Read::Entries(names) => names.iter().map(entry).collect(),
            Read::Members(members) => (members.iter())
                .map(|(key, it)| entry(&names::member(key, self.row(key).generation, it)))
                .collect(),
            Read::Listed(ranges, limit) => {
                let names = ranges.iter().flat_map(|it| self.entries_in(it));
                names.take(*limit).flat_map(with_row).collect()
            }
            Read::Count(range) => {
                let count = self.entries_in(range).count() as u64;
                vec![Some(count.to_be_bytes().into())]
            }
            // The whole index is one page.
            Read::Counters(..) => {
                let counters = self.index.iter().flat_map(with_row);
                [None].into_iter().chain(counters).collect()
            }
        }
    }

    fn write(&mut self, writes: Writes) {
        self.changes += u64::from(writes.is_counted);
        for (name, row) in writes.rows {
            match row {
                Some(row) => self.rows.insert(name, row),
                None => self.rows.remove(&name),
            };
        }
        for (name, is_there) in writes.entries {
            match is_there {
                true => self.entries.insert(name),
                false => self.entries.remove(&name),
            };
        }
        for (name, is_there) in writes.index {
            match (self.index.binary_search(&name), is_there) {
                (Ok(at) | Err(at), true) => self.index.insert(at, name),
                (Ok(at), false) => drop(self.index.remove(at)),
                (Err(_), false) => {}
            }
        }
    }

    pub(in crate::explore) fn entries_in(&self, range: &Range) -> impl Iterator<Item = &Bytes> {
        let later = self.entries.range(range.from.clone()..);
        later.take_while(|name| **name < range.to)
    }

    /// The number that a row starts with, or 0 if there is no such row.
    pub(in crate::explore) fn number(&self, name: &[u8]) -> u64 {
        let number = self.rows.get(name).and_then(|it| Fields(it).number().ok());
        number.unwrap_or(0)
    }

    fn floor(&self) -> u64 {
        self.number(FLOOR)
    }

    fn counter(&self, key: &Key) -> Option<CounterRow> {
        CounterRow::decode(self.rows.get(key.encoded().as_bytes())?).ok()
    }

    /// The counter's row, which is absent if it has none.
    pub fn row(&self, key: &Key) -> Row {
        (self.counter(key)).map_or(Row::absent(self.floor()), |it| it.row)
    }
}

/// Whether the change would give this row a value.
fn puts(change: &Change, name: &[u8]) -> bool {
    let is_it = |key: &Key| key.encoded().as_bytes() == name;
    match change {
        Change::Writes(writes) => writes.rows.get(name).is_some_and(Option::is_some),
        Change::Plan { plan, .. } => plan.increments.iter().any(|it| is_it(&it.key)),
        Change::Part { deltas, .. } => deltas.iter().any(|it| is_it(&it.0)),
    }
}
