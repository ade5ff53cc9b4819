//! The questions that read many counters or members. Redis has no snapshot, so each is a walk.

use std::{cmp::Reverse, collections::BinaryHeap};

use counter_core::{
    Entry, Key, Order, Period, Scan, Selection, Span, Total, VisitTotals,
    commit::{Failure, Step},
    limits::BATCH_OPERATIONS,
    rules::Member,
};

use super::{
    link::Link,
    making::each,
    names::{self, LAST_MOVE, Table},
    port::{Range, Read},
    rows::{CounterRow, Fields, damaged},
    walk::{Lane, Source, Walk},
};

/// For a span of more periods, it is cheaper to find out first which of them have counters.
const FEW_PERIODS: usize = 400;

/// The highest so many values with their ids, and ties by id.
struct Highest<V, T> {
    count: usize,
    kept: BinaryHeap<(Reverse<V>, String, T)>,
}

impl<V: Ord, T: Ord> Highest<V, T> {
    fn new(count: usize) -> Self {
        let kept = BinaryHeap::new();
        Self { count, kept }
    }

    /// Ids come in their order, so a tie with the last one kept loses.
    fn offer(&mut self, value: V, id: &str, more: T) {
        let is_full = self.kept.len() >= self.count;
        if !is_full || self.kept.peek().is_some_and(|(last, ..)| value > last.0) {
            self.kept.push((Reverse(value), id.to_owned(), more));
            if is_full {
                self.kept.pop();
            }
        }
    }
}

pub(super) async fn scan(link: &Link, scan: &Scan) -> Step<Vec<Entry>> {
    let (name, period, prefix) = scan.selection().parts();
    let (range, limit) = (Range::of_counters(&[name, period, prefix]), scan.limit());
    let after = match scan.order() {
        Order::Id { after } => {
            let range = range.after([name, period, after].join("\0").into());
            let (mut walk, mut entries) = (
                Walk::across(link, Source::Counters, &range, limit),
                Vec::new(),
            );
            while entries.len() < limit
                && let Some((key, row)) = walk.next_existing().await?
            {
                entries.push(row.entry(key));
            }
            return Ok(entries);
        }
        Order::ValueDescending { after } => after.as_ref(),
    };
    let after = after.map(|(value, id)| (Reverse(*value), id.as_str()));
    let mut walk = Walk::across(link, Source::Counters, &range, usize::MAX);
    let mut highest = Highest::new(limit);
    while let Some((key, CounterRow { row, .. })) = walk.next_existing().await? {
        let value = row.reading.value();
        if after.is_none_or(|after| (Reverse(value), key.id()) > after) {
            highest.offer(
                value,
                key.id(),
                (key.clone(), row.reading.held(), row.charged),
            );
        }
    }
    let entry = |(Reverse(value), _, (key, held, charged))| {
        Entry::new(key, value).with_units(held, charged)
    };
    Ok(highest
        .kept
        .into_sorted_vec()
        .into_iter()
        .map(entry)
        .collect())
}

pub(super) async fn selections(
    link: &Link,
    name: Option<&str>,
    after: Option<&Selection>,
    limit: usize,
) -> Step<Vec<Selection>> {
    let range = name.map_or(Range::of_counters(&[]), |it| Range::of_counters(&[it, ""]));
    let end_of = |(name, period, _): (&str, &str, &str)| Range::of_counters(&[name, period, ""]).to;
    let range = range.starting_at(after.map(|it| end_of(it.parts())).unwrap_or_default());
    let (mut walk, mut found) = (Walk::across(link, Source::Counters, &range, 1), Vec::new());
    while found.len() < limit
        && let Some((key, _)) = walk.next_counter().await?
    {
        walk.skip_to(&end_of(key.parts()));
        let period = key.period().map(Period::new).transpose();
        let period = period.map_err(Failure::Rejected)?;
        found.push((period.iter()).fold(Selection::new(key.name()), Selection::in_period));
    }
    Ok(found)
}

pub(super) async fn totals(
    link: &Link,
    span: &Span,
    top: Option<usize>,
    visit: VisitTotals<'_>,
) -> Step<()> {
    let (name, periods, prefix) = span.parts();
    let mut periods = periods.to_vec();
    if periods.len() > FEW_PERIODS {
        let used = selections(link, Some(name), None, usize::MAX).await?;
        periods.retain(|it| {
            used.binary_search_by_key(&Some(it), Selection::period)
                .is_ok()
        });
    }
    let lanes = periods.iter().flat_map(|period| {
        let range = Range::of_counters(&[name, period.as_str(), prefix]);
        let cut = range.from.len() - prefix.len();
        (0..link.identity.partitions.count()).map(move |at| Lane::new(at, range.clone(), cut))
    });
    let mut walk = Walk::new(link, Source::Counters, lanes.collect(), usize::MAX);
    let mut give = |id, sum| (Total::new(id, sum).and_then(&mut *visit)).map_err(Failure::Rejected);
    let (mut highest, mut next) = (top.map(Highest::new), walk.next().await?);
    while let Some((id, _)) = next.clone() {
        let mut sum = None;
        while let Some((_, row)) = next.as_ref().filter(|it| it.0 == id) {
            let reading = CounterRow::decode(row.as_ref().ok_or_else(damaged)?)?
                .row
                .reading;
            if reading.exists() {
                *sum.get_or_insert(0) += i128::from(reading.value());
            }
            next = walk.next().await?;
        }
        match (sum, &mut highest, Fields(&id).text()?) {
            (Some(sum), Some(highest), id) => highest.offer(sum, id, ()),
            (Some(sum), None, id) => give(id.to_owned(), sum)?,
            (None, ..) => {}
        }
    }
    let mut highest = highest.into_iter().flat_map(|it| it.kept.into_sorted_vec());
    highest.try_for_each(|(Reverse(sum), id, ())| give(id, sum))
}

/// The rows of these counters, in order.
pub(super) async fn counters(link: &Link, keys: &[Key]) -> Step<Vec<(Key, CounterRow)>> {
    let parts = link.identity.partitions.split(keys, |key| key);
    let read = |partition| {
        let keys = parts.get(&partition).map_or(&[][..], |it| it);
        async move {
            let mut stored = Vec::new();
            for keys in keys.chunks(BATCH_OPERATIONS) {
                let names = keys.iter().copied().map(names::counter).collect();
                let rows = link.read(partition, Read::Rows(names)).await?;
                for (&key, row) in keys.iter().zip(rows) {
                    let row = row.map(|it| CounterRow::decode(&it)).transpose()?;
                    stored.extend(row.map(|it| (key.clone(), it)));
                }
            }
            Ok(stored)
        }
    };
    let mut stored = each(link.identity.partitions, read).await?.concat();
    stored.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(stored)
}

/// The members of the present generations of these counters that are above `after`, in one order.
pub(super) async fn members<'a>(
    link: &'a Link,
    keys: &[Key],
    after: &str,
    wanted: usize,
) -> Step<Walk<'a>> {
    let lane = |(key, stored): (Key, CounterRow)| {
        let range = Range::under(names::members(&key, stored.row.generation));
        let cut = range.from.len();
        let range = range.after(names::member(&key, stored.row.generation, after));
        Lane::new(link.identity.partitions.of(&key), range, cut)
    };
    let lanes = counters(link, keys).await?.into_iter().map(lane).collect();
    Ok(Walk::new(link, Source::Entries, lanes, wanted))
}

pub(super) async fn distinct(link: &Link, span: &Span, id: &str) -> Step<u64> {
    let (name, periods, _) = span.parts();
    let keys = periods
        .iter()
        .map(|it| Key::from_parts(name, it.as_str(), id));
    let keys = keys
        .collect::<Result<Vec<_>, _>>()
        .map_err(Failure::Rejected)?;
    let (mut walk, mut last, mut count) = (members(link, &keys, "", usize::MAX).await?, None, 0);
    while let Some((member, _)) = walk.next().await? {
        count += u64::from(last.as_ref() != Some(&member));
        last = Some(member);
    }
    Ok(count)
}

/// At most `limit` members of any generation whose keys start with these parts, and who are wanted.
pub(super) async fn find_members(
    link: &Link,
    parts: &[&str],
    is_wanted: impl Fn(&Member) -> bool,
    limit: usize,
) -> Step<Vec<Member>> {
    let range = Table::Members.under(&[parts.join("\0").as_bytes()]);
    let (mut walk, mut found) = (
        Walk::across(link, Source::Entries, &range, limit),
        Vec::new(),
    );
    while found.len() < limit
        && let Some((name, _)) = walk.next().await?
    {
        found.extend(Some(names::parse_member(&name)?).filter(&is_wanted));
    }
    Ok(found)
}

/// A move can carry the member to a place that the walk has passed, so it finds nothing only if none did.
pub(super) async fn find_member(
    link: &Link,
    member: &str,
    name: Option<&str>,
    limit: usize,
) -> Step<Vec<Member>> {
    let parts = name.map_or(vec![], |name| vec![name, ""]);
    let last_move = |partition| link.read(partition, Read::Rows(vec![LAST_MOVE.into()]));
    loop {
        let before = each(link.identity.partitions, last_move).await?;
        let found = find_members(link, &parts, |it| it.member == member, limit).await?;
        if !found.is_empty() || before == each(link.identity.partitions, last_move).await? {
            return Ok(found);
        }
    }
}
