//! Loads a dump into new partitions, in short steps.
//!
//! Each partition counts its steps in a row, and a step expects the number of the one before. So one whose
//! reply was lost is not taken twice, and one that a failover has lost is missed by the next.

use std::{collections::BTreeMap, io::BufRead, mem, sync::Arc, time::Duration};

use counter_core::{
    Consumer, Dumped, Error, ErrorKind, Key, OnExpiry, Reading, Result,
    commit::{Failure, Step, retrying},
    feed::Mark,
    protocol::dump::{Item, Reader, Row, token_record},
    rules::{ReservationRow, ReservationState},
};

use super::piece::{Piece, counter};
use crate::partitioned::{
    link::Link,
    making::each,
    names::{self, RESTORED},
    port::{Change, Read, Request, Writes},
    rows,
};

/// The weight of one step, and of all that waits in memory. Most things weigh 1.
const STEP_WEIGHT: usize = 500;
const WAITING_WEIGHT: usize = 32_000;
/// A counter's row has 46 bits for its time.
const LATEST_MS: i64 = (1 << 46) - 1;

fn time(millis: i64) -> Duration {
    Duration::from_millis(millis.clamp(0, LATEST_MS).unsigned_abs())
}

fn version(number: i64) -> Result<u64> {
    u64::try_from(number).map_err(|_| Error::invalid("the dump is damaged: a version is negative"))
}

/// Loads the rest of a dump into partitions that are new and empty.
pub(crate) async fn load(link: &Link, mut reader: Reader<impl BufRead>) -> Result<Dumped> {
    let count = usize::from(link.identity.partitions.count());
    let mut loader = Loader {
        link,
        now: link.now(0).await.map_err(Failure::into_error)?,
        waiting: Vec::from_iter((0..count).map(|_| Vec::new())),
        weight: 0,
        steps: vec![0; count],
        copies: 0,
    };
    let (dumped, floor) = loop {
        match reader.next_item()? {
            Item::Row(row) => loader.take(row)?,
            Item::End {
                dumped,
                version_floor,
            } => break (dumped, version(version_floor)?),
        }
        if loader.weight >= WAITING_WEIGHT.min(STEP_WEIGHT * count) {
            loader.send().await?;
        }
    };
    // So every partition takes a last step, which finds out whether it has all the others.
    (loader.waiting.iter_mut()).for_each(|it| it.push(Piece::Floor(floor)));
    loader.send().await?;
    if loader.copies > 0 {
        tracing::warn!(
            "{} further copies of tokens stay in memory until they expire, as the dump does not say in which partition each belongs",
            loader.copies
        );
    }
    Ok(dumped)
}

struct Loader<'a> {
    link: &'a Link,
    now: Duration,
    waiting: Vec<Vec<Piece>>,
    weight: usize,
    steps: Vec<u64>,
    copies: usize,
}

impl Loader<'_> {
    fn take(&mut self, row: Row) -> Result<()> {
        let partitions = self.link.identity.partitions;
        let key = |name: &str, period: &str, id: &str| Key::from_parts(name, period, id);
        let (id, piece) = match &row {
            Row::Counter(name, period, id, value, number, made, changed, held, charged) => {
                let reading = Reading::of(made.map(|_| *value), version(*number)?).with_held(*held);
                let row = counter(reading, *charged, time(made.unwrap_or(*changed)));
                (id, Piece::Counter(key(name, period, id)?, row))
            }
            Row::Member(name, period, id, member, _) => (
                id,
                Piece::Member(names::member(&key(name, period, id)?, 0, member)),
            ),
            Row::Token(.., expires, _) if time(*expires) < self.now => return Ok(()),
            Row::Token(token, digits, outcome, expires, share) => {
                let token = Arc::new((
                    token.clone(),
                    token_record(digits, outcome)?,
                    time(*expires),
                ));
                let homes = share.among(partitions);
                self.copies += homes.len() - 1;
                homes.for_each(|at| self.queue(at, Piece::Token(token.clone())));
                return Ok(());
            }
            Row::Reservation(name, period, id, own_id, amount, charges, state, due) => {
                let row = ReservationRow {
                    amount: *amount,
                    on_expiry: if *charges == 0 {
                        OnExpiry::Release
                    } else {
                        OnExpiry::Charge
                    },
                    // The reader has checked it.
                    state: ReservationState::ALL[*state as usize],
                };
                (
                    id,
                    Piece::Reservation(key(name, period, id)?, own_id.clone(), row, time(*due)),
                )
            }
            Row::Pending(name, period, id, delta, _) => {
                (id, Piece::Pending(key(name, period, id)?, *delta))
            }
            Row::Consumer(name, consumer) => {
                let name = names::consumer(&Consumer::new(name, consumer)?);
                (
                    consumer,
                    Piece::Listed(name, rows::encode_consumer(0, self.now, None)),
                )
            }
            Row::Mark(name, period, id, consumer, offer, value) => {
                let mark = match offer {
                    0 => Mark::Acknowledged(*value),
                    _ => Mark::Offered(offer.cast_unsigned()),
                };
                let counter = names::counter(&key(name, period, id)?);
                let name = names::mark(&Consumer::new(name, consumer)?, &counter);
                (consumer, Piece::Listed(name, rows::encode_mark(mark)))
            }
        };
        self.queue(partitions.of_id(id), piece);
        Ok(())
    }

    fn queue(&mut self, partition: u16, piece: Piece) {
        self.weight += piece.weight();
        self.waiting[usize::from(partition)].push(piece);
    }

    async fn send(&mut self) -> Result<()> {
        let link = self.link;
        let send = |partition: u16| {
            let at = usize::from(partition);
            send_all(
                link,
                partition,
                self.steps[at],
                mem::take(&mut self.waiting[at]),
            )
        };
        let steps = each(link.identity.partitions, send).await;
        (self.steps, self.weight) = (steps.map_err(Failure::into_error)?, 0);
        Ok(())
    }
}

/// Returns how many steps the partition has taken afterwards.
async fn send_all(link: &Link, partition: u16, mut steps: u64, pieces: Vec<Piece>) -> Step<u64> {
    let mut rest = &pieces[..];
    while !rest.is_empty() {
        let mut weight = 0;
        let is_full = |piece: &Piece| {
            weight += piece.weight();
            weight >= STEP_WEIGHT
        };
        let count = rest
            .iter()
            .position(is_full)
            .map_or(rest.len(), |it| it + 1);
        let (pieces, later) = rest.split_at(count);
        let attempt = || step(link, partition, steps, pieces);
        let taken = retrying(&link.ports.clock, link.times.deadline, attempt).await;
        taken.map_err(Failure::Rejected)?;
        (rest, steps) = (later, steps + 1);
    }
    Ok(steps)
}

async fn step(link: &Link, partition: u16, done: u64, pieces: &[Piece]) -> Step<()> {
    let [before, after] = [done, done + 1].map(|it| (it > 0).then(|| it.to_be_bytes().to_vec()));
    let names = Vec::from_iter(
        pieces
            .iter()
            .filter_map(Piece::needs)
            .chain([RESTORED.into()]),
    );
    let request = Request {
        reads: vec![Read::Rows(names.clone())],
        ..Request::default()
    };
    let reply = link.send(partition, request).await?;
    let now = reply.now;
    let mut stored = BTreeMap::from_iter(names.into_iter().zip(reply.into_first()));
    let latest = stored.remove(RESTORED).flatten();
    let mut writes = Writes::default();
    if latest == before {
        for piece in pieces {
            let old = piece
                .needs()
                .and_then(|it| writes.rows.get(&it).or(stored.get(&it))?.clone());
            piece.write(old.as_deref(), now, &mut writes)?;
        }
    } else if latest != after {
        let message =
            format!("partition {partition} has lost a part of the restore, as in a failover");
        return Err(Failure::Rejected(Error::new(
            ErrorKind::NotApplied,
            message,
        )));
    }
    // A step that is there already is still confirmed by a write, which waits for the replicas.
    writes.rows.insert(RESTORED.into(), after);
    let request = Request {
        expected_rows: [(RESTORED.into(), latest)].into(),
        change: Some(Change::Writes(writes)),
        ..Request::default()
    };
    link.send(partition, request).await.map(drop)
}
