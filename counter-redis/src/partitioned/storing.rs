//! Turns the rules' effects into writes, with the entries that go with each row.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Key,
    commit::Step,
    feed::FeedChange,
    rules::{Effects, ReservationRow, ReservationState, Row, TokenRecord, WriterChange},
};

use super::{
    names::{self, Table},
    port::{Bytes, Writes},
    rows::{self, CounterRow},
    transaction::{Part, Transaction},
};

impl Writes {
    /// Writes a row that is also an entry, or deletes both.
    pub fn put_listed(&mut self, name: Bytes, row: Option<Bytes>) {
        self.entries.insert(name.clone(), row.is_some());
        self.rows.insert(name, row);
    }

    /// Writes a counter, given whether it is in the index.
    pub fn put_counter(&mut self, key: &Key, row: &CounterRow, was_indexed: bool) {
        if row.is_indexed() != was_indexed {
            self.index.insert(names::counter(key), !was_indexed);
        }
        self.rows.insert(names::counter(key), Some(row.encode()));
    }

    /// Writes a token that is not in use.
    pub fn put_token(&mut self, token: &str, record: &TokenRecord, expiry: Duration) {
        self.entries.insert(names::token_time(token, expiry), true);
        (self.rows).insert(
            names::token(token),
            Some(rows::encode_token(record, expiry)),
        );
    }

    /// Writes a reservation that has no entries.
    pub fn put_reservation(&mut self, name: (&Key, &str), row: ReservationRow, due: Duration) {
        let entries = names::reservation_entries(name, row.state, due);
        self.entries
            .extend(entries.into_iter().map(|it| (it, true)));
        let row = Some(rows::encode_reservation(row, due));
        self.rows.insert(names::reservation(name.0, name.1), row);
    }

    fn count(&mut self, makes_room: bool) -> &mut Self {
        (self.is_counted, self.makes_room) = (true, self.makes_room && makes_room);
        self
    }
}

impl Transaction {
    /// Every row that it replaces has been read, and so is known.
    pub(super) fn store_effects(&mut self, effects: &Effects) -> Step<()> {
        for (key, row) in &effects.counters {
            self.store_counter(key, *row, effects.overwritten.contains(key))?;
        }
        for (member, is_member) in &effects.members {
            let name = names::member(&member.key, member.generation, &member.member);
            let writes = self.part_of(&member.key).writes().count(!is_member);
            writes.entries.insert(name, *is_member);
        }
        for ((key, id), (row, ttl)) in &effects.reservations {
            self.store_reservation((key, id), *row, *ttl)?;
        }
        for (token, (record, life)) in &effects.tokens {
            let life = life.unwrap_or(self.link.times.token_retention);
            let part = self.part(self.partitions_of_tokens().start);
            let expiry = part.now + life;
            part.writes().count(false).put_token(token, record, expiry);
        }
        if !effects.spent_tokens.is_empty() {
            self.delete_tokens(&effects.spent_tokens)?;
        }
        if let Some(change) = &effects.writer {
            self.store_writer(change)?;
        }
        if let Some(change) = &effects.feed {
            self.store_feed(change);
        }
        if effects.confirms {
            let has_found = |it: &&mut Part| it.rows.values().any(Option::is_some);
            self.parts()
                .filter(has_found)
                .for_each(|it| _ = it.writes());
            self.home
                .into_iter()
                .for_each(|it| _ = self.part(it).writes());
        }
        Ok(())
    }

    fn store_counter(&mut self, key: &Key, row: Row, is_overwritten: bool) -> Step<()> {
        let part = self.part_of(key);
        let old = part.row(key.encoded().as_bytes()).map(CounterRow::decode);
        let old = old.transpose()?;
        let is_removed = row.generation != old.map_or(part.floor, |it| it.row.generation);
        let new = match old {
            Some(old) if !is_overwritten && !is_removed => CounterRow { row, ..old },
            _ => CounterRow {
                row,
                since: part.now,
                is_overwritten: is_overwritten || is_removed,
            },
        };
        let writes = part.writes().count(old.is_some());
        writes.put_counter(key, &new, old.is_some_and(|it| it.is_indexed()));
        if is_removed || !new.is_indexed() {
            (writes.entries).insert(names::sweep(key, row.generation), true);
        }
        Ok(())
    }

    fn store_reservation(
        &mut self,
        name @ (key, id): (&Key, &str),
        row: ReservationRow,
        ttl: Option<Duration>,
    ) -> Step<()> {
        let life = ttl.unwrap_or(self.link.times.reservation_retention);
        let part = self.part_of(key);
        let old = part.row(&names::reservation(key, id));
        let (old, due) = (
            old.map(rows::decode_reservation).transpose()?,
            part.now + life,
        );
        let writes = part.writes().count(row.state != ReservationState::Open);
        if let Some((old, due)) = old {
            let entries = names::reservation_entries(name, old.state, due);
            writes
                .entries
                .extend(entries.into_iter().map(|it| (it, false)));
        }
        writes.put_reservation(name, row, due);
        Ok(())
    }

    fn delete_tokens(&mut self, tokens: &[String]) -> Step<()> {
        let spent = BTreeMap::from_iter(tokens.iter().map(|it| (names::token(it), it)));
        for part in self.parts() {
            for (name, row) in part.rows.clone() {
                if let Some((token, row)) = spent.get(&name).zip(row) {
                    let (entry, writes) = (
                        names::token_time(token, rows::decode_token(&row)?.1),
                        part.writes(),
                    );
                    writes.entries.insert(entry, false);
                    writes.rows.insert(name, None);
                }
            }
        }
        Ok(())
    }

    pub(super) fn store_writer(&mut self, change: &WriterChange) -> Step<()> {
        let (part, name) = (self.part(0), names::of_writer(Table::Writers, change.id));
        let old = part.row(&name).map(rows::decode_writer).transpose()?;
        let seen = match &old {
            Some((_, seen)) if !change.is_seen => *seen,
            _ => part.now,
        };
        let writes = part.writes();
        if let Some((_, seen)) = old.filter(|(row, _)| row.retired.is_some()) {
            (writes.entries).insert(names::retirement(change.id, seen), false);
        }
        if change.row.retired.is_some() {
            (writes.entries).insert(names::retirement(change.id, seen), true);
        }
        (writes.entries).insert(name.clone(), change.row.retired.is_none());
        (writes.rows).insert(name, Some(rows::encode_writer(&change.row, seen)?));
        Ok(())
    }

    fn store_feed(&mut self, change: &FeedChange) {
        let consumer = &change.consumer;
        let part = self.part(self.partition_of_consumer(consumer));
        let (now, writes) = (part.now, part.writes());
        if let Some((owner, cursor, life)) = &change.row {
            let row = rows::encode_consumer(*owner, now + *life, cursor.as_ref());
            writes.put_listed(names::consumer(consumer), Some(row));
        }
        for (key, mark) in &change.marks {
            let name = names::mark(consumer, key.encoded().as_bytes());
            (writes.count(mark.is_none())).put_listed(name, mark.map(rows::encode_mark));
        }
        if change.is_deleted {
            (writes.count(true)).put_listed(names::consumer(consumer), None);
        }
    }
}
