//! What an operator asks about a whole store. It takes a few short requests for each partition.

use std::time::Duration;

use counter_core::{
    CounterStore, ReservationStats, Result, StoreId,
    commit::{Failure, Step, retrying},
    rules::ReservationState,
};
use futures_util::future::BoxFuture;

use super::{
    link::Link,
    making::{FORMAT, each},
    names::{FLOOR, RESTORED, STORE, Table},
    port::{Range, Read},
    rows::{CounterRow, Fields, damaged},
    store::RedisStore,
    walk::pairs,
};

const SILENT: Duration = Duration::from_secs(10 * 60);
/// How many pages of the index are read in one partition, and about how many in all.
const PARTITION_PAGES: usize = 25;
const STORE_PAGES: usize = 2_048;

/// How much a store, a primary or a partition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fill {
    /// Counters that have a value.
    pub counters: u64,
    /// Whether `counters` is an estimate, as it is unless a partition has only a few. That is
    /// its rows less those of the other kinds, and is off by about one for each recent write-behind writer
    /// and each counter that maintenance has yet to look at.
    pub is_estimate: bool,
    /// Members, with those that maintenance has yet to delete.
    pub members: u64,
    /// Tokens, likewise, and with the copies that a restore has made.
    pub tokens: u64,
}

impl Fill {
    fn add(&mut self, more: Self) {
        self.counters += more.counters;
        self.is_estimate |= more.is_estimate;
        self.members += more.members;
        self.tokens += more.tokens;
    }
}

/// One primary's part of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrimaryStatus {
    /// Its host and port.
    pub address: String,
    /// The numbers of its partitions.
    pub partitions: Vec<u16>,
    /// What they hold together.
    pub fill: Fill,
}

/// A store's identity and sizes. They are not of one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedisStatus {
    /// The version of the keys' format.
    pub format: u64,
    /// The identity that journals are tied to.
    pub store_id: StoreId,
    /// What the whole store holds.
    pub fill: Fill,
    /// What each partition holds, by its number.
    pub partitions: Vec<Fill>,
    /// Every primary, even one that has no partition.
    pub primaries: Vec<PrimaryStatus>,
    /// Write-behind writers that have neither closed nor been retired.
    pub writers: u64,
    /// Those of them not heard from for ten minutes: cut off or dead.
    pub silent_writers: u64,
    /// Reservations that are open, or that ended by expiry.
    pub reservations: ReservationStats,
}

impl RedisStore {
    /// The store's identity and sizes. Its cost grows with the partitions, and not with the counters.
    pub async fn status(&self) -> Result<RedisStatus> {
        self.status_here().await
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn status_here(&self) -> BoxFuture<'_, Result<RedisStatus>> {
        Box::pin(async {
            let (link, writers) = (self.link(), self.writers()?.list_writers().await?);
            let partitions = link.identity.partitions;
            let place = || link.ports.server.placement(partitions);
            let placement = retrying(&link.ports.clock, link.times.deadline, place).await?;
            let measure = |at: u16| measure(link, at, placement.partitions[usize::from(at)].1);
            let measured = each(partitions, measure)
                .await
                .map_err(Failure::into_error)?;
            let primary = |address| PrimaryStatus {
                address,
                partitions: Vec::new(),
                fill: Fill::default(),
            };
            let mut status = RedisStatus {
                format: FORMAT.into(),
                store_id: link.identity.id,
                fill: Fill::default(),
                partitions: Vec::new(),
                primaries: placement.primaries.into_iter().map(primary).collect(),
                writers: writers.len() as u64,
                silent_writers: writers.iter().filter(|it| it.silence() >= SILENT).count() as u64,
                reservations: ReservationStats::default(),
            };
            for (partition, (fill, [open, expired, late])) in (0..).zip(measured) {
                let primary = &mut status.primaries[placement.partitions[usize::from(partition)].0];
                primary.partitions.push(partition);
                primary.fill.add(fill);
                status.fill.add(fill);
                status.partitions.push(fill);
                status.reservations.open += open;
                status.reservations.expired += expired;
                status.reservations.late += late;
            }
            Ok(status)
        })
    }
}

/// Also returns how many reservations are open, expired and late.
async fn measure(link: &Link, partition: u16, rows: u64) -> Step<(Fill, [u64; 3])> {
    use ReservationState::{CommittedLate, Expired, Open};
    use Table::*;
    let (index, count) = (Range::of_counters(&[]), link.identity.partitions.count());
    let states = [Open, Expired, CommittedLate].map(|it| ReservationTimes.under(&[&[it as u8]]));
    // From the tokens on, each entry stands for about one row that is no counter.
    let tables = [
        Members,
        TokenTimes,
        ReservationTimes,
        Marks,
        Consumers,
        Writers,
        Retirements,
        Sweep,
    ];
    let ranges = (states.into_iter().chain(tables.map(|it| it.under(&[])))).chain([index.clone()]);
    let pages = (STORE_PAGES / usize::from(count)).clamp(1, PARTITION_PAGES);
    let reads = ranges.map(Read::Count).chain([
        Read::Counters(index, pages),
        Read::Rows([STORE, FLOOR, RESTORED].map(Vec::from).into()),
    ]);
    let reads = Vec::from_iter(reads);
    let mut found = link.ask(partition, reads).await?.found;
    // With the row that counts its changes.
    let own_rows = 1 + found.pop().into_iter().flatten().flatten().count() as u64;
    let mut listed = found.pop().unwrap_or_default().into_iter();
    let counts = found
        .iter()
        .flatten()
        .flatten()
        .map(|it| Fields(it).number());
    let [open, expired, late, members, tokens, ref others @ ..] =
        counts.collect::<Step<Vec<_>>>()?[..]
    else {
        return Err(damaged());
    };
    let mut fill = Fill {
        counters: 0,
        is_estimate: listed.next().flatten().is_some(),
        members,
        tokens,
    };
    for (_, row) in pairs(listed.collect())? {
        let stored = CounterRow::decode(&row.ok_or_else(damaged)?)?;
        fill.counters += u64::from(stored.row.reading.exists());
    }
    if fill.is_estimate {
        let other_rows = own_rows + tokens + others.iter().sum::<u64>();
        fill.counters = rows.saturating_sub(other_rows).max(fill.counters);
    }
    Ok((fill, [open, expired, late]))
}
