//! Deletes what no call can see any more. A step that another process has got to first is left out.

use std::time::Duration;

use counter_core::{
    Maintenance,
    commit::{Failure, Step},
    rules::ReservationState,
    settle::WriterId,
};

use super::{
    link::Link,
    making::each,
    names::{self, FLOOR, REMOVALS_FORGOTTEN, Table, WRITERS_FORGOTTEN},
    port::{Bytes, Change, Range, Read, Request, Writes},
    rows::{self, CounterRow},
};

/// How many things of each kind a round deletes in all, and at least in each partition.
const ROUND_ROWS: usize = 2_000;
const PARTITION_ROWS: usize = 100;

/// One request that deletes.
#[derive(Default)]
struct Clearing {
    request: Request,
    writes: Writes,
}

impl Clearing {
    /// The entry says how old the row is, so the row is the same for as long as the entry is there.
    fn delete(&mut self, entry: &Bytes, row: Bytes) {
        self.request.expected_entries.insert(entry.clone(), true);
        self.writes.entries.insert(entry.clone(), false);
        self.writes.rows.insert(row, None);
    }

    /// Replaces a number that only ever rises.
    fn raise(&mut self, name: &[u8], old: Option<Bytes>, new: Bytes) {
        if old.as_ref().is_none_or(|old| *old < new) {
            self.request.expected_rows.insert(name.into(), old);
            self.writes.rows.insert(name.into(), Some(new));
        }
    }

    /// Tells whether it has deleted anything.
    async fn send(mut self, link: &Link, partition: u16) -> Step<bool> {
        if self.writes.entries.is_empty() {
            return Ok(false);
        }
        self.writes.makes_room = true;
        self.request.change = Some(Change::Writes(self.writes));
        match link.send(partition, self.request).await {
            Err(Failure::Conflict(_)) => Ok(false),
            sent => sent.map(|_| true),
        }
    }
}

pub(super) async fn round(link: &Link) -> Step<Maintenance> {
    let partitions = link.identity.partitions;
    let limit = (ROUND_ROWS / usize::from(partitions.count())).max(PARTITION_ROWS);
    let clear = |partition| async move {
        let mut cleared = Maintenance::default();
        expire(link, partition, limit, &mut cleared).await?;
        sweep(link, partition, limit, &mut cleared).await?;
        Ok(cleared)
    };
    let mut all = Maintenance::default();
    for cleared in each(partitions, clear).await? {
        all.tokens += cleared.tokens;
        all.members += cleared.members;
        all.tombstones += cleared.tombstones;
        all.unfinished |= cleared.unfinished;
    }
    all.unfinished |= forget_writers(link).await?;
    Ok(all)
}

async fn list(link: &Link, partition: u16, ranges: Vec<Range>, limit: usize) -> Step<Vec<Bytes>> {
    let found = link.read(partition, Read::Listed(ranges, limit)).await?;
    Ok(found.into_iter().step_by(2).flatten().collect())
}

fn before(table: Table, time: Duration) -> Range {
    table.under(&[]).before(table.name(&[&rows::time(time)]))
}

/// Forgets tokens and ended reservations.
async fn expire(link: &Link, partition: u16, limit: usize, cleared: &mut Maintenance) -> Step<()> {
    let (now, mut clearing) = (link.now(partition).await?, Clearing::default());
    let ended = ReservationState::ALL[1..].iter();
    let ended = ended.map(|state| names::reservations_before(*state, now));
    let tokens = list(link, partition, vec![before(Table::TokenTimes, now)], limit).await?;
    let reservations = list(link, partition, ended.collect(), limit).await?;
    let rest = |entry: &Bytes, table: Table, at| table.name(&[entry.get(at..).unwrap_or_default()]);
    for entry in &tokens {
        clearing.delete(entry, rest(entry, Table::Tokens, 8));
    }
    for entry in &reservations {
        clearing.delete(entry, rest(entry, Table::Reservations, 9));
    }
    if clearing.send(link, partition).await? {
        cleared.tokens = tokens.len() as u64;
        cleared.unfinished |= tokens.len().max(reservations.len()) == limit;
    }
    Ok(())
}

/// Deletes the members of earlier generations, and then the tombstones, which alone mark them as such.
async fn sweep(link: &Link, partition: u16, limit: usize, cleared: &mut Maintenance) -> Step<()> {
    let entries = list(link, partition, vec![Table::Sweep.under(&[])], limit).await?;
    if entries.is_empty() {
        return Ok(());
    }
    let (mut queued, mut older, mut wanted) = (Vec::new(), Vec::new(), Vec::new());
    for entry in &entries {
        let mut parts = names::parts(entry);
        let (key, generation) = (parts.key()?, parts.number()?);
        let [from, to] = [0, generation].map(|it| names::members(&key, it));
        // The ranges of one counter overlap, and its latest covers the others.
        older.pop_if(|it: &mut Range| it.from == from);
        older.push(Range { from, to });
        wanted.push(names::counter(&key));
        queued.push((names::counter(&key), generation));
    }
    let (members, mut clearing) = (
        list(link, partition, older, limit).await?,
        Clearing::default(),
    );
    // A failover can take a removal back, and those members then count again.
    (clearing.request.expected_entries).extend(entries.iter().map(|it| (it.clone(), true)));
    let (is_whole, mut tombstones) = (members.len() < limit, 0);
    (clearing.writes.entries).extend(members.iter().map(|it| (it.clone(), false)));
    if is_whole {
        wanted.extend([FLOOR.into(), REMOVALS_FORGOTTEN.into()]);
        let mut stored = link.read(partition, Read::Rows(wanted)).await?;
        let (old_time, old_floor) = (stored.pop().flatten(), stored.pop().flatten());
        let (mut floor, mut removed) = (0, Duration::ZERO);
        for ((name, generation), bytes) in queued.into_iter().zip(stored) {
            let row = bytes.as_deref().map(CounterRow::decode).transpose()?;
            let Some(row) = row.filter(|it| it.row.generation == generation) else {
                continue;
            };
            if !row.is_indexed() {
                (floor, tombstones) = (row.row.reading.version().max(floor), tombstones + 1);
                removed = removed.max(row.since * u32::from(row.is_overwritten));
                clearing.writes.rows.insert(name.clone(), None);
            }
            // One that only has held units comes back under the same entry once those are freed.
            if !row.row.reading.exists() {
                clearing.request.expected_rows.insert(name, bytes);
            }
        }
        clearing.raise(FLOOR, old_floor, floor.to_be_bytes().into());
        clearing.raise(REMOVALS_FORGOTTEN, old_time, rows::time(removed).into());
        (clearing.writes.entries).extend(entries.iter().map(|it| (it.clone(), false)));
    }
    if clearing.send(link, partition).await? {
        (cleared.members, cleared.tombstones) = (members.len() as u64, tombstones);
        cleared.unfinished |= !is_whole || entries.len() == limit;
    }
    Ok(())
}

/// Deletes writers that were retired longer ago than a token lives, and tells whether more are left.
async fn forget_writers(link: &Link) -> Step<bool> {
    let long_ago = link
        .now(0)
        .await?
        .saturating_sub(link.times.token_retention);
    let old = vec![before(Table::Retirements, long_ago)];
    let entries = list(link, 0, old, PARTITION_ROWS).await?;
    let (mut clearing, mut marks, mut latest) = (Clearing::default(), Writes::default(), None);
    for entry in &entries {
        let mut parts = names::parts(entry);
        let (seen, id) = (parts.time()?, WriterId::new(parts.number()?));
        clearing.delete(entry, names::of_writer(Table::Writers, id));
        (marks.rows).insert(names::of_writer(Table::WritersMarks, id), None);
        (marks.makes_room, latest) = (true, Some(seen));
    }
    let Some(latest) = latest else {
        return Ok(false);
    };
    let stored = link.read(0, Read::Rows(vec![WRITERS_FORGOTTEN.into()]));
    let stored = stored.await?.pop().flatten();
    clearing.raise(WRITERS_FORGOTTEN, stored, rows::time(latest).into());
    // The marks go last: a journal that still finds its writer sends its last chunk again.
    if !clearing.send(link, 0).await? {
        return Ok(false);
    }
    each(link.identity.partitions, |at| link.write(at, marks.clone())).await?;
    Ok(entries.len() == PARTITION_ROWS)
}
