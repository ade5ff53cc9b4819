//! Loads the rows that the rules want.

use std::time::Duration;

use counter_core::{
    Consumer, Error, ErrorKind, Key,
    commit::{Failure, Step},
    feed::ConsumerRow,
    rules::{Loaded, Member, Row, Wanted, WriterChange, WriterRow},
    settle::WriterId,
};

use super::{
    names::{self, FLOOR, LAST_MOVE, Table},
    port::{Range, Read},
    rows::{self, CounterRow},
    transaction::{Transaction, by_partition},
};

/// A move is one request, for which the server does nothing else.
pub(super) const MOST_MOVED_MEMBERS: usize = 20_000;

impl Transaction {
    pub(super) async fn load_wanted(&mut self, wanted: &Wanted) -> Step<Loaded> {
        let mut loaded = Loaded::default();
        match wanted {
            Wanted::NewWriter(id) => {
                let id = id.unwrap_or_else(|| WriterId::from_random((self.link.ports.unique)()));
                let stored = self.writer(id).await?;
                let change = WriterChange {
                    id,
                    is_seen: stored.is_none(),
                    row: stored.unwrap_or_default(),
                };
                self.store_writer(&change)?;
                loaded.writer = Some((id, change.row));
            }
            Wanted::Writer(id) => loaded.writer = self.writer(*id).await?.map(|row| (*id, row)),
            Wanted::AllHolds(_) | Wanted::Holds(..) | Wanted::Pending(_) => {}
            Wanted::Tokens(tokens) => {
                self.fetch_tokens(tokens, |_| None).await?;
                for token in tokens {
                    let name = names::token(token);
                    if let Some(row) = self.parts().find_map(|it| it.rows.get(&name)?.as_ref()) {
                        (loaded.tokens).insert(token.clone(), rows::decode_token(row)?.0);
                    }
                }
            }
            Wanted::Counters(keys) => loaded.counters = self.counters(keys).await?,
            Wanted::Members(members) => loaded.members.extend(self.members(members).await?),
            Wanted::MembersAfter(after, limit) => {
                (loaded.members).extend(self.members_to_move(after, *limit).await?);
            }
            Wanted::Reservations(wanted) => self.reservations(wanted, &mut loaded).await?,
            Wanted::Due(keys, limit) => {
                let due = self.due(keys, *limit).await?;
                self.reservations(&due, &mut loaded).await?;
            }
            Wanted::Consumer(consumer) => loaded.consumer = self.consumer(consumer).await?,
            Wanted::Marks(consumer, keys) => {
                let home = self.partition_of_consumer(consumer);
                let name = |key: &Key| names::mark(consumer, key.encoded().as_bytes());
                let names = keys.iter().map(|key| (home, name(key)));
                self.fetch_rows(names.collect()).await?;
                for key in keys {
                    if let Some(row) = self.part(home).row(&name(key)) {
                        loaded.marks.insert(key.clone(), rows::decode_mark(row)?);
                    }
                }
            }
        }
        Ok(loaded)
    }

    async fn writer(&mut self, id: WriterId) -> Step<Option<WriterRow>> {
        let name = names::of_writer(Table::Writers, id);
        self.fetch_rows(vec![(0, name.clone())]).await?;
        let row = self.part(0).row(&name).map(rows::decode_writer);
        Ok(row.transpose()?.map(|(row, _)| row))
    }

    /// Each is sought where `place` says, or else wherever it can be.
    pub(super) async fn fetch_tokens(
        &mut self,
        tokens: &[String],
        place: impl Fn(&str) -> Option<u16>,
    ) -> Step<()> {
        let names = tokens.iter().flat_map(|token| {
            let places = place(token).map_or(self.partitions_of_tokens(), |at| at..at + 1);
            places.map(|at| (at, names::token(token)))
        });
        self.fetch_rows(names.collect()).await
    }

    async fn counters(&mut self, keys: &[Key]) -> Step<Vec<Row>> {
        let name = |key| (self.partition(key), names::counter(key));
        let names = Vec::from_iter(keys.iter().map(name));
        for (partition, name) in &names {
            if self.link.is_contended(*partition) {
                self.part(*partition).leases.push(name.clone());
            }
        }
        self.fetch_rows(names).await?;
        let row = |key: &Key| {
            let part = self.part_of(key);
            if let Some(row) = part.row(key.encoded().as_bytes()) {
                return Ok(CounterRow::decode(row)?.row);
            }
            // Otherwise it could be made, removed and swept unseen, and its version would then fall.
            (part.rows).insert(FLOOR.into(), Some(part.floor.to_be_bytes().into()));
            Ok(Row::absent(part.floor))
        };
        keys.iter().map(row).collect()
    }

    async fn members(&mut self, members: &[Member]) -> Step<Vec<Member>> {
        let name = |it: &Member| names::member(&it.key, it.generation, &it.member);
        let mut wanted = by_partition(members.iter().map(|it| (self.partition(&it.key), it)));
        let read = |members: &[&Member]| Read::Entries(members.iter().copied().map(name).collect());
        let reads = wanted.iter().map(|(at, it)| (*at, read(it))).collect();
        let mut stored = Vec::new();
        for (partition, found) in self.fetch(reads).await? {
            for (member, found) in wanted.remove(&partition).into_iter().flatten().zip(found) {
                (self.part(partition).entries).insert(name(member), found.is_some());
                stored.extend(found.map(|_| member.clone()));
            }
        }
        Ok(stored)
    }

    async fn members_to_move(&mut self, after: &Member, limit: usize) -> Step<Vec<Member>> {
        let Member {
            key, generation, ..
        } = after;
        let later = Range::under(names::members(key, *generation)).after(names::member(
            key,
            *generation,
            &after.member,
        ));
        let read = (self.partition(key), Read::Listed(vec![later], limit));
        let found = self.fetch([read].into()).await?.into_iter();
        let names = Vec::from_iter(found.flat_map(|it| it.1).step_by(2).flatten());
        self.moved_members += names.len();
        if self.moved_members > MOST_MOVED_MEMBERS {
            let message = format!(
                "{key} has more than {MOST_MOVED_MEMBERS} members, which is the most that Redis moves in one step"
            );
            let error = Error::new(ErrorKind::Unsupported, message);
            return Err(Failure::Rejected(error));
        }
        let members = names.iter().map(|it| names::parse_member(it)).collect();
        let this_move = (self.link.ports.unique)().to_be_bytes().into();
        let part = self.part_of(key);
        if !names.is_empty() {
            part.writes().rows.insert(LAST_MOVE.into(), Some(this_move));
        }
        // An erasure changes no counter's row.
        part.entries.extend(names.into_iter().map(|it| (it, true)));
        members
    }

    async fn reservations(&mut self, wanted: &[(Key, String)], loaded: &mut Loaded) -> Step<()> {
        let name = |(key, id): &(Key, String)| (self.partition(key), names::reservation(key, id));
        self.fetch_rows(wanted.iter().map(name).collect()).await?;
        for name @ (key, id) in wanted {
            if let Some(row) = self.part_of(key).row(&names::reservation(key, id)) {
                (loaded.reservations).insert(name.clone(), rows::decode_reservation(row)?.0);
            }
        }
        Ok(())
    }

    async fn due(&mut self, keys: &[Key], limit: usize) -> Step<Vec<(Key, String)>> {
        let range = |key: &Key| {
            let not_yet = self.part_of(key).now + Duration::from_millis(1);
            let range = Range {
                from: names::deadline(key, Duration::ZERO, ""),
                to: names::deadline(key, not_yet, ""),
            };
            (self.partition(key), range)
        };
        let ranges = by_partition(keys.iter().map(range)).into_iter();
        let reads = ranges.map(|(at, it)| (at, Read::Listed(it, limit)));
        let found = self.fetch(reads.collect()).await?.into_iter();
        let parse = |name: Vec<u8>| {
            let mut parts = names::parts(&name);
            let (key, _) = (parts.key()?, parts.time()?);
            Ok((key, parts.text()?.to_owned()))
        };
        let names = found.flat_map(|it| it.1).step_by(2).flatten();
        names.take(limit).map(parse).collect()
    }

    async fn consumer(&mut self, consumer: &Consumer) -> Step<Option<ConsumerRow>> {
        let (home, name) = (
            self.partition_of_consumer(consumer),
            names::consumer(consumer),
        );
        self.fetch_rows(vec![(home, name.clone())]).await?;
        let part = self.part(home);
        let row = part.row(&name).map(rows::decode_consumer).transpose()?;
        Ok(row.map(|(owner, lease_ends, cursor)| ConsumerRow {
            owner,
            is_leased: lease_ends > part.now,
            cursor,
        }))
    }
}
