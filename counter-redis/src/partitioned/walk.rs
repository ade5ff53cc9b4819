//! Reads ranges of several partitions in one order, in short requests and bounded memory.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use counter_core::{Key, commit::Step};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    link::Link,
    making::PARTITIONS_AT_ONCE,
    port::{Bytes, Found, Range, Read},
    rows::{CounterRow, Fields, damaged},
};

/// How many rows all lanes together read at a time, and the fewest that one lane does.
const STEP_ROWS: usize = 1_000;
const LANE_ROWS: usize = 64;
/// About how many counters a page of the index has.
const PAGE_ROWS: usize = 40;

/// A name, and its row if it has one.
pub(crate) type Item = (Bytes, Option<Bytes>);

/// What a walk reads.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Counters,
    Entries,
}

/// A range of one partition.
pub(crate) struct Lane {
    partition: u16,
    /// What has not been read yet.
    rest: Option<Range>,
    /// How many bytes are cut off the front of each name, and so play no part in the order.
    cut: usize,
    items: VecDeque<Item>,
}

impl Lane {
    pub(crate) fn new(partition: u16, range: Range, cut: usize) -> Self {
        Self {
            partition,
            rest: (range.from < range.to).then_some(range),
            cut,
            items: VecDeque::new(),
        }
    }

    async fn read_on(&mut self, link: &Link, source: Source, step: usize) -> Step<()> {
        let Some(range) = self.rest.take() else {
            return Ok(());
        };
        let read = match source {
            Source::Counters => Read::Counters(range.clone(), step.div_ceil(PAGE_ROWS)),
            Source::Entries => Read::Listed(vec![range.clone()], step),
        };
        let mut found = link.read(self.partition, read).await?.into_iter();
        let items = match source {
            Source::Counters => {
                let next = found.next().flatten();
                let mut items = pairs(found.collect())?;
                items.retain(|(name, _)| range.contains(name));
                items.sort_unstable();
                self.rest = next.map(|next| range.starting_at(next));
                items
            }
            Source::Entries => {
                let items = pairs(found.collect())?;
                self.rest = items.get(step - 1).map(|it| range.after(it.0.clone()));
                items
            }
        };
        for (mut name, row) in items {
            name.drain(..self.cut);
            self.items.push_back((name, row));
        }
        Ok(())
    }
}

pub(crate) fn pairs(found: Found) -> Step<Vec<Item>> {
    let mut found = found.into_iter();
    let pair = || Some((found.next()?, found.next()?));
    let named = |(name, row): (Option<Bytes>, _)| Ok((name.ok_or_else(damaged)?, row));
    std::iter::from_fn(pair).map(named).collect()
}

/// It is no snapshot, but it meets once each name that is there throughout.
pub(crate) struct Walk<'a> {
    link: &'a Link,
    source: Source,
    step: usize,
    lanes: Vec<Lane>,
    /// The first item of each lane, with the lane's index.
    heads: BinaryHeap<Reverse<(Item, usize)>>,
    /// The lanes that have no item there.
    headless: Vec<usize>,
}

impl<'a> Walk<'a> {
    /// The caller expects to take about `wanted` items.
    pub(crate) fn new(link: &'a Link, source: Source, lanes: Vec<Lane>, wanted: usize) -> Self {
        let share = (STEP_ROWS / lanes.len().max(1)).max(LANE_ROWS);
        Self {
            link,
            source,
            step: share.min(wanted.max(1)),
            heads: BinaryHeap::new(),
            headless: (0..lanes.len()).collect(),
            lanes,
        }
    }

    /// Over the same range of every partition.
    pub(crate) fn across(link: &'a Link, source: Source, range: &Range, wanted: usize) -> Self {
        let lanes = (0..link.identity.partitions.count()).map(|at| Lane::new(at, range.clone(), 0));
        Self::new(link, source, lanes.collect(), wanted)
    }

    pub(crate) async fn next(&mut self) -> Step<Option<Item>> {
        while let Some(&index) = self.headless.last() {
            let lane = &mut self.lanes[index];
            if lane.items.is_empty() && lane.rest.is_some() {
                self.read_on().await?;
                continue;
            }
            (self.heads).extend(lane.items.pop_front().map(|it| Reverse((it, index))));
            self.headless.pop();
        }
        let Some(Reverse((item, index))) = self.heads.pop() else {
            return Ok(None);
        };
        self.headless.push(index);
        Ok(Some(item))
    }

    /// As [`next`](Self::next), with the item's partition.
    pub(super) async fn next_placed(&mut self) -> Step<Option<(u16, Item)>> {
        let item = self.next().await?;
        let lane = self.headless.last().map(|&index| &self.lanes[index]);
        Ok(lane.map(|it| it.partition).zip(item))
    }

    /// What `parse` makes of the first so many names and their rows. An entry without a row has an empty one.
    pub(crate) async fn take<T>(
        mut self,
        limit: usize,
        parse: impl Fn(&[u8], &[u8]) -> Step<T>,
    ) -> Step<Vec<T>> {
        let mut found = Vec::new();
        while found.len() < limit
            && let Some((name, row)) = self.next().await?
        {
            found.push(parse(&name, &row.unwrap_or_default())?);
        }
        Ok(found)
    }

    /// For a walk over counters that cuts nothing off their names.
    pub(crate) async fn next_counter(&mut self) -> Step<Option<(Key, CounterRow)>> {
        let Some((name, row)) = self.next().await? else {
            return Ok(None);
        };
        let row = CounterRow::decode(&row.ok_or_else(damaged)?)?;
        Ok(Some((Fields(&name).key()?, row)))
    }

    /// As [`next_counter`](Self::next_counter), past those that only have held units.
    pub(super) async fn next_existing(&mut self) -> Step<Option<(Key, CounterRow)>> {
        loop {
            match self.next_counter().await? {
                Some((_, stored)) if !stored.row.reading.exists() => {}
                next => return Ok(next),
            }
        }
    }

    /// Passes over all names below this one, without reading them.
    pub(super) fn skip_to(&mut self, first: &[u8]) {
        for Reverse((item, index)) in self.heads.drain() {
            self.lanes[index].items.push_front(item);
            self.headless.push(index);
        }
        for lane in &mut self.lanes {
            lane.items.retain(|(name, _)| **name >= *first);
            let rest = lane.rest.take().map(|it| it.starting_at(first.into()));
            lane.rest = rest.filter(|it| it.from < it.to);
        }
    }

    /// Lanes that will soon be empty read on too, which spares a round trip for each.
    async fn read_on(&mut self) -> Step<()> {
        let (link, source, step) = (self.link, self.source, self.step);
        let low = self
            .lanes
            .iter_mut()
            .filter(|it| it.items.len() <= step / 2);
        let reads = Vec::from_iter(low.map(|lane| lane.read_on(link, source, step)));
        (stream::iter(reads).buffered(PARTITIONS_AT_ONCE))
            .try_collect()
            .await
    }
}
