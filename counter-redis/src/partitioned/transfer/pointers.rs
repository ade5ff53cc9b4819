//! Walks entries that stand for rows of another name.

use std::collections::VecDeque;

use counter_core::{Key, commit::Step};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::partitioned::{
    link::Link,
    making::PARTITIONS_AT_ONCE,
    names::{self, Table},
    port::{Bytes, Range, Read},
    rows::{CounterRow, damaged},
    transaction::by_partition,
    walk::{Source, Walk},
};

const STEP_ENTRIES: usize = 1_000;

/// An entry, and the row that it leads to.
pub(super) struct Pointed {
    pub(super) partition: u16,
    pub(super) entry: Bytes,
    pub(super) row: Bytes,
}

/// It passes over an entry whose row has gone.
pub(super) struct Pointers<'a> {
    link: &'a Link,
    walk: Walk<'a>,
    row_of: fn(&[u8]) -> Step<Bytes>,
    ready: VecDeque<Pointed>,
}

impl<'a> Pointers<'a> {
    pub(super) fn new(link: &'a Link, entries: &Range, row_of: fn(&[u8]) -> Step<Bytes>) -> Self {
        Self {
            link,
            walk: Walk::across(link, Source::Entries, entries, usize::MAX),
            row_of,
            ready: VecDeque::new(),
        }
    }

    /// From entries that start with a key to its counter's row.
    pub(super) fn to_counters(link: &'a Link, entries: &Range) -> Self {
        Self::new(link, entries, |it| {
            Ok(names::counter(&names::parts(it).key()?))
        })
    }

    pub(super) async fn next(&mut self) -> Step<Option<Pointed>> {
        while self.ready.is_empty() && self.read_on().await? {}
        Ok(self.ready.pop_front())
    }

    /// For a walk over members: the next that is of its counter's present generation.
    pub(super) async fn next_member(&mut self) -> Step<Option<(Key, String, CounterRow)>> {
        while let Some(Pointed { entry, row, .. }) = self.next().await? {
            let (member, counter) = (names::parse_member(&entry)?, CounterRow::decode(&row)?);
            if counter.row.reading.exists() && counter.row.generation == member.generation {
                return Ok(Some((member.key, member.member, counter)));
            }
        }
        Ok(None)
    }

    /// Tells whether there were more entries.
    async fn read_on(&mut self) -> Step<bool> {
        let (link, mut entries, mut wanted) = (self.link, Vec::new(), Vec::new());
        while entries.len() < STEP_ENTRIES
            && let Some((partition, (entry, _))) = self.walk.next_placed().await?
        {
            let name = (partition, (self.row_of)(&entry)?);
            // All members of a counter lead to one row.
            if wanted.last() != Some(&name) {
                wanted.push(name);
            }
            entries.push((partition, entry, wanted.len() - 1));
        }
        let mut rows = vec![None; wanted.len()];
        let numbered = wanted.into_iter().enumerate();
        let parts = by_partition(numbered.map(|(at, (partition, name))| (partition, (at, name))));
        let read = |(partition, wanted): (u16, Vec<(usize, Bytes)>)| async move {
            let (places, names): (Vec<_>, _) = wanted.into_iter().unzip();
            let found = link.read(partition, Read::Rows(names)).await;
            found.map(|it| (places, it))
        };
        let reads = stream::iter(Vec::from_iter(parts.into_iter().map(read)));
        let found: Vec<_> = reads.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        for (places, found) in found {
            (places.into_iter().zip(found)).for_each(|(at, row)| rows[at] = row);
        }
        let has_any = !entries.is_empty();
        for (partition, entry, at) in entries {
            self.ready.extend(rows[at].clone().map(|row| Pointed {
                partition,
                entry,
                row,
            }));
        }
        Ok(has_any)
    }
}

/// The name in `table` that an entry has after its first so many bytes.
pub(super) fn name_after(entry: &[u8], bytes: usize, table: Table) -> Step<Bytes> {
    Ok(table.name(&[entry.get(bytes..).ok_or_else(damaged)?]))
}
