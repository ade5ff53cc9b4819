//! The store, or one partition of it, as the committer sees it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use counter_core::{
    Consumer, ConsumerStatus, Durability, Entry, Error, Key, Maintenance, OpenReservation,
    Partitions, ReservationStats, Scan, Selection, Span, StoreId, VisitTotals, Writer, async_trait,
    commit::{Database, Session, Step},
    feed::{Stretch, Window},
    rules::{Member, ReservationState},
    settle::{Standing, WriterId},
};

use super::{
    link::Link,
    maintain,
    making::each,
    names::{self, Table},
    port::{Range, Read},
    queries,
    rows::{self, Fields, damaged},
    settle,
    transaction::Transaction,
    walk::{Lane, Source, Walk},
};

/// Groups in flight together are smaller, which pays only where a group takes this long.
const SLOW_GROUP: Duration = Duration::from_millis(2);

pub(super) struct Partitioned {
    pub(super) link: Arc<Link>,
    /// The partition that its sessions keep to. Its queries are always of the whole store.
    pub(super) home: Option<u16>,
}

#[async_trait]
impl Database for Partitioned {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(Transaction::new(self.link.clone(), self.home)))
    }

    fn durability(&self) -> Durability {
        self.link.ports.server.durability()
    }

    fn store_id(&self) -> Option<StoreId> {
        Some(self.link.identity.id)
    }

    fn partitions(&self) -> Option<Partitions> {
        Some(self.link.identity.partitions)
    }

    fn takes_several_groups(&self, last_took: Duration) -> bool {
        self.link.identity.partitions == Partitions::ONE && last_took > SLOW_GROUP
    }

    fn explain(&self, error: Error) -> Error {
        self.link.explain(error)
    }

    async fn scan(&self, scan: &Scan) -> Step<Vec<Entry>> {
        queries::scan(&self.link, scan).await
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Step<Vec<String>> {
        let walk = queries::members(&self.link, std::slice::from_ref(key), after, limit).await?;
        let member = |name: &[u8], _: &[u8]| Ok(Fields(name).text()?.to_owned());
        walk.take(limit, member).await
    }

    async fn find_member(
        &self,
        member: &str,
        name: Option<&str>,
        limit: usize,
    ) -> Step<Vec<Member>> {
        queries::find_member(&self.link, member, name, limit).await
    }

    async fn selections(
        &self,
        name: Option<&str>,
        after: Option<&Selection>,
        limit: usize,
    ) -> Step<Vec<Selection>> {
        queries::selections(&self.link, name, after, limit).await
    }

    async fn next_name(&self, after: &str) -> Step<Option<String>> {
        let later = Range::of_counters(&[]).starting_at(Range::of_counters(&[after, ""]).to);
        let mut walk = Walk::across(&self.link, Source::Counters, &later, 1);
        Ok((walk.next_existing().await?).map(|(key, _)| key.name().to_owned()))
    }

    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Step<()> {
        queries::totals(&self.link, span, top, visit).await
    }

    async fn distinct(&self, span: &Span, id: &str) -> Step<u64> {
        queries::distinct(&self.link, span, id).await
    }

    async fn members_in(&self, selection: &Selection, limit: usize) -> Step<Vec<Member>> {
        let parts: [&str; 3] = selection.parts().into();
        queries::find_members(&self.link, &parts, |_| true, limit).await
    }

    async fn feed_window(
        &self,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Window> {
        let (link, name, period) = (&*self.link, consumer.name(), &*stretch.period);
        let range = match stretch.is_one_period {
            true => Range::of_counters(&[name, period, ""]),
            false => Range::of_counters(&[name, ""]),
        };
        let range = range.after([name, period, &stretch.after].join("\0").into());
        let (mut walk, mut values) = (
            Walk::across(link, Source::Counters, &range, limit),
            Vec::new(),
        );
        while values.len() < limit
            && let Some((key, stored)) = walk.next_existing().await?
        {
            values.push((key, stored.row.reading.value()));
        }
        let [from, to, start] =
            [&range.from[..], &range.to, b""].map(|it| names::mark(consumer, it));
        let home = link.identity.partitions.of_id(consumer.id());
        let lane = Lane::new(home, Range { from, to }, start.len());
        let mark = |name: &[u8], row: &[u8]| Ok((Fields(name).key()?, rows::decode_mark(row)?));
        let marks = Walk::new(link, Source::Entries, vec![lane], limit);
        let marks = marks.take(limit, mark).await?;
        Ok(Window { values, marks })
    }

    async fn list_consumers(&self) -> Step<Vec<ConsumerStatus>> {
        let (all, now) = (Table::Consumers.under(&[]), self.link.now(0).await?);
        let describe = |name: &[u8], row: &[u8]| {
            let consumer = names::parse_consumer(&mut names::parts(name))?;
            let (owner, lease_ends, _) = rows::decode_consumer(row)?;
            // The lease was timed by the clock of the consumer's own partition.
            let (is_open, idle) = (
                owner != 0 && lease_ends > now,
                now.saturating_sub(lease_ends),
            );
            Ok(ConsumerStatus::new(consumer, is_open, idle))
        };
        let walk = Walk::across(&self.link, Source::Entries, &all, usize::MAX);
        walk.take(usize::MAX, describe).await
    }

    async fn now(&self) -> Step<SystemTime> {
        Ok(SystemTime::UNIX_EPOCH + self.link.now(0).await?)
    }

    async fn entries(&self, keys: &[Key]) -> Step<Vec<Entry>> {
        let stored = queries::counters(&self.link, keys).await?.into_iter();
        let shown = stored.filter(|(_, row)| row.is_indexed());
        Ok(shown.map(|(key, row)| row.entry(key)).collect())
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Step<Vec<OpenReservation>> {
        let start = name.map(|it| format!("{it}\0")).unwrap_or_default();
        let after = after.map(|(key, id)| names::reservation(key, id));
        let range =
            (Table::Reservations.under(&[start.as_bytes()])).after(after.unwrap_or_default());
        let now = self.link.now(0).await?;
        let describe = |name: &[u8], row: &[u8]| {
            let (mut parts, (row, due)) = (names::parts(name), rows::decode_reservation(row)?);
            let (key, id, left) = (parts.key()?, parts.text()?.into(), due.saturating_sub(now));
            Ok(OpenReservation::new(
                key,
                id,
                row.amount,
                row.on_expiry,
                left,
            ))
        };
        let walk = Walk::across(&self.link, Source::Entries, &range, limit);
        walk.take(limit, describe).await
    }

    async fn keys_with_due(&self, limit: usize) -> Step<Vec<Key>> {
        let not_yet = self.link.now(0).await? + Duration::from_millis(1);
        let due = names::reservations_before(ReservationState::Open, not_yet);
        // The state and the deadline come first.
        let key = |name: &[u8], _: &[u8]| Fields(name.get(9..).ok_or_else(damaged)?).key();
        let walk = Walk::across(&self.link, Source::Entries, &due, limit);
        walk.take(limit, key).await
    }

    async fn count_reservations(&self) -> Step<Option<ReservationStats>> {
        use ReservationState::{CommittedLate, Expired, Open};
        let count = |state| Read::Count(Table::ReservationTimes.under(&[&[state as u8]]));
        let ask = |at| {
            self.link
                .ask(at, [Open, Expired, CommittedLate].map(count).into())
        };
        let mut stats = ReservationStats::default();
        for reply in each(self.link.identity.partitions, ask).await? {
            let sums = [&mut stats.open, &mut stats.expired, &mut stats.late];
            for (sum, count) in sums.into_iter().zip(reply.found.iter().flatten().flatten()) {
                *sum += Fields(count).number()?;
            }
        }
        Ok(Some(stats))
    }

    async fn list_writers(&self) -> Step<Vec<Writer>> {
        let (lane, now) = (
            Lane::new(0, Table::Writers.under(&[]), 2),
            self.link.now(0).await?,
        );
        let describe = |name: &[u8], row: &[u8]| {
            let (id, (row, seen)) = (Fields(name).number()?, rows::decode_writer(row)?);
            let writer = Writer::new(WriterId::new(id), now.saturating_sub(seen), Vec::new());
            Ok((writer.with_origin(row.origin)).with_flushes_done(row.flushes_done))
        };
        let walk = Walk::new(&self.link, Source::Entries, vec![lane], usize::MAX);
        walk.take(usize::MAX, describe).await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Step<Standing> {
        settle::standing(&self.link, writer, keys, opened).await
    }

    async fn maintain(&self) -> Step<Maintenance> {
        maintain::round(&self.link).await
    }
}
