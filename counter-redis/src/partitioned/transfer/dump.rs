//! Writes a dump.
//!
//! The order matters only if the store changes meanwhile. Whatever marks a write as done comes after the
//! counters, so that a retry in the restored store can be left out, but is never counted twice.

use std::{
    collections::BTreeSet,
    io::{BufRead, Write},
    time::Duration,
};

use counter_core::{
    CounterStore, Dumped, Key, OnExpiry, Result,
    commit::{Failure, Step},
    feed::Mark,
    protocol::{
        barrier,
        dump::{Reader, Row, Share, Writer},
    },
    rules::ReservationState,
};
use futures_util::future::BoxFuture;

use super::{
    pointers::{Pointed, Pointers, name_after},
    stillness::{OnChange, Stillness},
};
use crate::partitioned::{
    link::Link,
    making::each,
    names::{self, Table},
    port::{Bytes, Range},
    rows::{self, CounterRow, damaged},
    store::RedisStore,
    walk::{Lane, Source, Walk},
};

/// The bytes before the name of its row in a token's entry by time, and in a reservation's.
const TOKEN_TIME_BYTES: usize = 8;
const RESERVATION_TIME_BYTES: usize = 9;

impl RedisStore {
    /// Writes the whole store as it was at one moment, with its members, tokens, reservations and
    /// consumers. It first waits for the write-behind writers to flush.
    ///
    /// Memory stays bounded. The calling thread waits whenever `output` does.
    ///
    /// # Errors
    /// If Redis or `output` fails. Redis has no snapshots, so it also fails if anything in the store
    /// changes meanwhile. The dump then lacks its end marker, so [`restore`](Self::restore) refuses it.
    pub async fn dump(&self, mut output: impl Write + Send) -> Result<Dumped> {
        self.dump_here(&mut output, OnChange::Fail).await
    }

    /// As [`dump`](Self::dump), and it goes on through changes. It has every write from before the call.
    /// Of a later one it may have only a part, such as its token or its member without its count.
    /// It keeps the ids of the open reservations in memory.
    pub async fn dump_anyway(&self, mut output: impl Write + Send) -> Result<Dumped> {
        self.dump_here(&mut output, OnChange::GoOn).await
    }

    /// Reads a [`dump`](Self::dump) to its end, and stores nothing.
    ///
    /// # Errors
    /// [`Invalid`](counter_core::ErrorKind::Invalid) if it is no dump, is cut short or is damaged.
    pub fn check_dump(input: impl BufRead) -> Result<Dumped> {
        Reader::start(input)?.check()
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn dump_here<'a>(
        &'a self,
        output: Output<'a>,
        on_change: OnChange,
    ) -> BoxFuture<'a, Result<Dumped>> {
        Box::pin(async move {
            let link = self.link();
            let laggards = barrier::pass(
                self.writers()?,
                &link.ports.clock,
                None,
                link.times.deadline,
            )
            .await?;
            let stillness = Stillness::begin(link, on_change).await;
            let mut dump = Dump {
                link,
                stillness: stillness.map_err(Failure::into_error)?,
                writer: Writer::start(output)?,
                open: (on_change == OnChange::GoOn).then(BTreeSet::new),
                floor: 0,
            };
            dump.everything().await.map_err(Failure::into_error)?;
            let mut dumped = dump.writer.finish(dump.floor.cast_signed())?;
            dumped.unflushed = laggards.into_all();
            Ok(dumped)
        })
    }
}

type Output<'a> = &'a mut (dyn Write + Send);

struct Dump<'a> {
    link: &'a Link,
    stillness: Stillness<'a>,
    writer: Writer<Output<'a>>,
    /// The reservations that were written as open, if they may end before the dump does.
    open: Option<BTreeSet<Bytes>>,
    /// The highest version of a counter that is left out.
    floor: u64,
}

fn texts(key: &Key) -> [String; 3] {
    <[_; 3]>::from(key.parts()).map(str::to_owned)
}

fn millis(time: Duration) -> i64 {
    time.as_millis() as i64
}

impl<'a> Dump<'a> {
    async fn everything(&mut self) -> Step<()> {
        self.counters().await?;
        self.members().await?;
        self.tokens().await?;
        self.ended_reservations().await?;
        self.feeds().await?;
        self.tombstones().await?;
        self.stillness.check().await
    }

    async fn write(&mut self, row: Row) -> Step<()> {
        self.writer.row(row).map_err(Failure::Rejected)?;
        self.stillness.pass_row().await
    }

    fn walk(&self, table: Table) -> Walk<'a> {
        Walk::across(self.link, Source::Entries, &table.under(&[]), usize::MAX)
    }

    async fn counters(&mut self) -> Step<()> {
        let all = Range::of_counters(&[]);
        let mut walk = Walk::across(self.link, Source::Counters, &all, usize::MAX);
        while let Some((key, CounterRow { row, since, .. })) = walk.next_counter().await? {
            let held = match row.reading.held() {
                0 => 0,
                _ => self.open_reservations(&key).await?,
            };
            let (reading, [name, period, id], since) = (row.reading, texts(&key), millis(since));
            if !reading.exists() && held == 0 {
                self.floor = self.floor.max(reading.version());
                continue;
            }
            let (value, version) = (reading.value(), reading.version().cast_signed());
            let made = reading.exists().then_some(since);
            let counter = Row::Counter(
                name,
                period,
                id,
                value,
                version,
                made,
                since,
                held,
                row.charged,
            );
            self.write(counter).await?;
        }
        Ok(())
    }

    /// Returns their sum. Held units that no reservation in the dump has would never be freed.
    async fn open_reservations(&mut self, key: &Key) -> Step<i64> {
        let (link, own) = (self.link, Range::under(names::reservation(key, "")));
        let lane = Lane::new(link.identity.partitions.of(key), own, 0);
        let (mut walk, mut held) = (
            Walk::new(link, Source::Entries, vec![lane], usize::MAX),
            0_i64,
        );
        while let Some((name, row)) = walk.next().await? {
            let row = row.ok_or_else(damaged)?;
            held = held.saturating_add(rows::decode_reservation(&row)?.0.amount);
            self.reservation(name, &row).await?;
        }
        Ok(held)
    }

    async fn ended_reservations(&mut self) -> Step<()> {
        // An expired one can still move to another state, and comes last so as not to be met again there.
        for &state in &ReservationState::ALL[1..] {
            let row_of = |it: &[u8]| name_after(it, RESERVATION_TIME_BYTES, Table::Reservations);
            let entries = Table::ReservationTimes.under(&[&[state as u8]]);
            let mut walk = Pointers::new(self.link, &entries, row_of);
            while let Some(Pointed { entry, row, .. }) = walk.next().await? {
                if rows::decode_reservation(&row)?.0.state == state {
                    self.reservation(row_of(&entry)?, &row).await?;
                }
            }
        }
        Ok(())
    }

    async fn reservation(&mut self, name: Bytes, row: &[u8]) -> Step<()> {
        let (mut parts, (row, due)) = (names::parts(&name), rows::decode_reservation(row)?);
        let ([counter, period, id], own_id) = (texts(&parts.key()?), parts.text()?.to_owned());
        match &mut self.open {
            Some(open) if open.contains(&name) => return Ok(()),
            Some(open) if row.state == ReservationState::Open => _ = open.insert(name),
            _ => {}
        }
        let (charges, state) = ((row.on_expiry == OnExpiry::Charge).into(), row.state as i64);
        let due = millis(due);
        self.write(Row::Reservation(
            counter, period, id, own_id, row.amount, charges, state, due,
        ))
        .await
    }

    async fn members(&mut self) -> Step<()> {
        let mut walk = Pointers::to_counters(self.link, &Table::Members.under(&[]));
        while let Some((key, member, counter)) = walk.next_member().await? {
            let ([name, period, id], joined) = (texts(&key), millis(counter.since));
            self.write(Row::Member(name, period, id, member, joined))
                .await?;
        }
        Ok(())
    }

    /// The copies that a restore has made of one token follow each other, and become one line again.
    async fn tokens(&mut self) -> Step<()> {
        let row_of = |it: &[u8]| name_after(it, TOKEN_TIME_BYTES, Table::Tokens);
        let mut walk = Pointers::new(self.link, &Table::TokenTimes.under(&[]), row_of);
        let partitions = self.link.identity.partitions;
        let mut next = walk.next().await?;
        while let Some(Pointed {
            partition,
            entry,
            row,
        }) = next
        {
            let mut share = Share::new(partition, partitions);
            next = walk.next().await?;
            while let Some(copy) = next
                .as_ref()
                .filter(|it| it.entry == entry && it.row == row)
            {
                share = share.with(Share::new(copy.partition, partitions));
                next = walk.next().await?;
            }
            let (name, (record, expiry)) = (row_of(&entry)?, rows::decode_token(&row)?);
            let token = Row::token(names::parts(&name).text()?, &record, millis(expiry), share);
            self.write(token.map_err(Failure::Rejected)?).await?;
        }
        Ok(())
    }

    /// A lease is left behind, as its process follows the original.
    async fn feeds(&mut self) -> Step<()> {
        let mut walk = self.walk(Table::Consumers);
        while let Some((name, _)) = walk.next().await? {
            let consumer = names::parse_consumer(&mut names::parts(&name))?;
            self.write(Row::Consumer(consumer.name().into(), consumer.id().into()))
                .await?;
        }
        let mut walk = self.walk(Table::Marks);
        while let Some((name, row)) = walk.next().await? {
            let mut parts = names::parts(&name);
            let consumer = names::parse_consumer(&mut parts)?.id().to_owned();
            let (offer, value) = match rows::decode_mark(&row.ok_or_else(damaged)?)? {
                Mark::Offered(number) => (number.cast_signed(), 0),
                Mark::Acknowledged(value) => (0, value),
            };
            let [name, period, id] = texts(&parts.key()?);
            self.write(Row::Mark(name, period, id, consumer, offer, value))
                .await?;
        }
        Ok(())
    }

    /// The floors are read last, as maintenance raises one when it deletes a tombstone.
    async fn tombstones(&mut self) -> Step<()> {
        let link = self.link;
        let mut walk = Pointers::to_counters(link, &Table::Sweep.under(&[]));
        while let Some(Pointed { row, .. }) = walk.next().await? {
            let counter = CounterRow::decode(&row)?;
            if !counter.is_indexed() {
                self.floor = self.floor.max(counter.row.reading.version());
            }
        }
        let replies = each(link.identity.partitions, |at| link.ask(at, Vec::new())).await?;
        self.floor = (replies.iter()).fold(self.floor, |most, it| most.max(it.floor));
        Ok(())
    }
}
