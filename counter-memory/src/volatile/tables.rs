//! A store's tables as plain data. Times are an input, counted from any fixed moment.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use counter_core::{
    Consumer, Entry, Key, Order, Period, Reading, Result, Scan, Selection, Writer,
    limits::RESERVATION_RETENTION,
    rules::{Effects, Hold, Loaded, Member, Pending, Row, TokenRecord, Wanted, WriterRow},
    settle::WriterId,
};

use super::{following::Following, reservations::Reservations};

/// The tables of the volatile store, and of the model checker's simulated database.
#[derive(Clone, Default, Hash)]
pub struct Tables {
    pub(super) counters: BTreeMap<Key, Row>,
    /// The version of every key without a row: at least that of any row ever deleted.
    version_floor: u64,
    pub(super) members: BTreeSet<Member>,
    /// Each with its expiry.
    tokens: BTreeMap<String, (TokenRecord, Duration)>,
    tokens_by_expiry: BTreeSet<(Duration, String)>,
    /// Each with the time at which it was last seen.
    pub writers: BTreeMap<WriterId, (WriterRow, Duration)>,
    /// Each writer's holds.
    pub holds: BTreeMap<WriterId, BTreeMap<Key, Hold>>,
    /// The reservations.
    pub reservations: Reservations,
    /// Pending adds, by their numbers. Only the model checker records any.
    pub pending: BTreeMap<u64, Pending>,
    /// The consumers of feeds.
    pub consumers: BTreeMap<Consumer, Following>,
}

impl Tables {
    /// The key's row, which is absent if it has none.
    pub fn row(&self, key: &Key) -> Row {
        let absent = Row::absent(self.version_floor);
        self.counters.get(key).copied().unwrap_or(absent)
    }

    /// One reading for each key.
    pub fn read(&self, keys: &[Key]) -> Vec<Reading> {
        keys.iter().map(|key| self.row(key).reading).collect()
    }

    /// The rows that are wanted. Only a new writer changes anything.
    pub fn load(&mut self, wanted: &Wanted, now: Duration) -> Loaded {
        let mut loaded = Loaded::default();
        match wanted {
            Wanted::NewWriter(id) => {
                // No writer is ever deleted, so counting up gives no id twice.
                let mut ids = (self.writers.len() as u64 + 1..).map(WriterId::new);
                let id = id.or_else(|| ids.find(|id| !self.writers.contains_key(id)));
                let blank = (WriterRow::default(), now);
                loaded.writer =
                    id.map(|id| (id, self.writers.entry(id).or_insert(blank).0.clone()));
            }
            Wanted::Writer(id) => {
                loaded.writer = self.writers.get(id).map(|it| (*id, it.0.clone()))
            }
            Wanted::AllHolds(id) => loaded.holds = self.holds.get(id).cloned().unwrap_or_default(),
            Wanted::Holds(id, keys) => {
                let hold = |key: &Key| Some((key.clone(), *self.holds.get(id)?.get(key)?));
                loaded.holds = keys.iter().filter_map(hold).collect();
            }
            Wanted::Tokens(tokens) => {
                let record =
                    |token: &String| Some((token.clone(), self.tokens.get(token)?.0.clone()));
                loaded.tokens = tokens.iter().filter_map(record).collect();
            }
            Wanted::Counters(keys) => {
                loaded.counters = keys.iter().map(|key| self.row(key)).collect()
            }
            Wanted::MembersAfter(after, limit) => {
                loaded.members = self.members_after(after).take(*limit).cloned().collect()
            }
            Wanted::Reservations(names) => {
                let row = |name: &(Key, String)| Some((name.clone(), self.reservations.get(name)?));
                loaded.reservations = names.iter().filter_map(row).collect();
            }
            Wanted::Due(keys, limit) => {
                let due = keys.iter().flat_map(|key| self.reservations.due(key, now));
                loaded.reservations = due.take(*limit).collect();
            }
            Wanted::Pending(numbers) => {
                loaded.pending = numbers
                    .iter()
                    .filter_map(|it| self.pending.get(it))
                    .cloned()
                    .collect();
            }
            Wanted::Consumer(consumer) => {
                loaded.consumer = self.consumers.get(consumer).map(|it| it.row(now))
            }
            Wanted::Marks(consumer, keys) => {
                let mark =
                    |key: &Key| Some((key.clone(), *self.consumers.get(consumer)?.marks.get(key)?));
                loaded.marks = keys.iter().filter_map(mark).collect();
            }
            Wanted::Members(members) => {
                loaded.members = members
                    .iter()
                    .filter(|it| self.members.contains(it))
                    .cloned()
                    .collect();
            }
        }
        loaded
    }

    /// Stores the effects, and leaves their [`sweep`](Self::sweep) to the caller.
    pub fn store(&mut self, effects: &Effects, now: Duration, token_retention: Duration) {
        self.counters.extend(effects.counters.iter().cloned());
        for (member, is_member) in &effects.members {
            match is_member {
                true => self.members.insert(member.clone()),
                false => self.members.remove(member),
            };
        }
        for (name, (row, ttl)) in &effects.reservations {
            let due = now.saturating_add(ttl.unwrap_or(RESERVATION_RETENTION));
            self.reservations.put(name, *row, due);
        }
        effects
            .feed
            .iter()
            .for_each(|change| self.store_feed(change, now));
        for number in &effects.folded {
            self.pending.remove(number);
        }
        for (token, (record, life)) in &effects.tokens {
            let expiry = now.saturating_add(life.unwrap_or(token_retention));
            self.tokens.insert(token.clone(), (record.clone(), expiry));
            self.tokens_by_expiry.insert((expiry, token.clone()));
        }
        for token in &effects.spent_tokens {
            if let Some((token, (_, expiry))) = self.tokens.remove_entry(token) {
                self.tokens_by_expiry.remove(&(expiry, token));
            }
        }
        for (writer, key, hold) in &effects.holds {
            let holds = self.holds.entry(*writer).or_default();
            match hold.units {
                0 => holds.remove(key),
                _ => holds.insert(key.clone(), *hold),
            };
            if holds.is_empty() {
                self.holds.remove(writer);
            }
        }
        if let Some(change) = &effects.writer {
            let (row, seen) = self.writers.entry(change.id).or_default();
            (*row, *seen) = (change.row.clone(), if change.is_seen { now } else { *seen });
        }
    }

    /// Deletes the key's members of earlier generations, and its row if no call can see that.
    pub(super) fn sweep(&mut self, key: &Key) {
        let Row {
            reading,
            generation,
            ..
        } = self.row(key);
        let first_of = |generation| Member {
            key: key.clone(),
            generation,
            member: String::new(),
        };
        self.members
            .extract_if(first_of(0)..first_of(generation), |_| true)
            .for_each(drop);
        if !reading.exists() && reading.held() == 0 {
            self.counters.remove(key);
            self.version_floor = self.version_floor.max(reading.version());
        }
    }

    /// Deletes the tokens that have expired, and tells how many.
    pub(super) fn expire_tokens(&mut self, now: Duration) -> u64 {
        let expired = self
            .tokens_by_expiry
            .extract_if(..(now, String::new()), |_| true);
        expired
            .filter_map(|(_, token)| self.tokens.remove(&token))
            .count() as u64
    }

    /// The counters that a scan could return, by id, whatever its limit.
    pub(super) fn selected<'a>(
        &'a self,
        scan: &'a Scan,
    ) -> Result<impl Iterator<Item = (&'a Key, &'a Row)>> {
        let (name, period, prefix) = scan.selection().parts();
        let after = match scan.order() {
            Order::Id { after } => after,
            Order::ValueDescending { .. } => "",
        };
        // No id is empty or holds NUL, so none sorts below "\u{1}".
        let first = Key::from_parts(name, period, prefix.max(after).max("\u{1}"))?;
        let selected =
            (self.counters.range(first..)).take_while(|(key, _)| scan.selection().contains(key));
        Ok(selected.filter(move |(key, row)| key.id() != after && row.reading.exists()))
    }

    pub(super) fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let selected = self.selected(scan)?.map(entry);
        let Order::ValueDescending { after } = scan.order() else {
            return Ok(selected.take(scan.limit()).collect());
        };
        let is_later = |it: &Entry| {
            (after.as_ref())
                .is_none_or(|(value, id)| (Reverse(it.value()), it.id()) > (Reverse(*value), id))
        };
        let mut entries: Vec<Entry> = selected.filter(is_later).collect();
        entries.sort_by_key(|entry| Reverse(entry.value()));
        entries.truncate(scan.limit());
        Ok(entries)
    }

    pub(super) fn list_members(&self, key: &Key, after: &str, limit: usize) -> Vec<String> {
        let before = Member {
            key: key.clone(),
            generation: self.row(key).generation,
            member: after.to_owned(),
        };
        let later = self.members_after(&before).take(limit);
        later.map(|it| it.member.clone()).collect()
    }

    /// Those of the same counter and generation.
    fn members_after(&self, after: &Member) -> impl Iterator<Item = &Member> {
        let later = self
            .members
            .range((Bound::Excluded(after), Bound::Unbounded));
        later.take_while(|it| (&it.key, it.generation) == (&after.key, after.generation))
    }

    /// At most `limit` rows of a member, of any generation.
    pub fn find_member(&self, member: &str, name: Option<&str>, limit: usize) -> Vec<Member> {
        let is_wanted =
            |it: &&Member| it.member == member && name.is_none_or(|name| name == it.key.name());
        self.members
            .iter()
            .filter(is_wanted)
            .take(limit)
            .cloned()
            .collect()
    }

    /// The first `limit` names and periods after `after` that have counters.
    pub fn selections(
        &self,
        name: Option<&str>,
        after: Option<&Selection>,
        limit: usize,
    ) -> Result<Vec<Selection>> {
        let mut last = after.map(|it| (it.parts().0, it.parts().1));
        let first = last
            .or(name.map(|name| (name, "")))
            .map(|(name, period)| first_key(name, period));
        let first = first.transpose()?.map_or(Bound::Unbounded, Bound::Included);
        let later = self.counters.range((first, Bound::Unbounded));
        let named = later.take_while(|(key, _)| name.is_none_or(|it| it == key.name()));
        let parts = named
            .filter(|(_, row)| row.reading.exists() || row.reading.held() > 0)
            .map(|(key, _)| (key.name(), key.parts().1));
        let selection = |(name, period): (&str, &str)| match period {
            "" => Ok(Selection::new(name)),
            label => Ok(Selection::new(name).in_period(&Period::new(label)?)),
        };
        parts
            .filter(|it| last.replace(*it) != Some(*it))
            .take(limit)
            .map(selection)
            .collect()
    }

    /// The entries of those keys that exist or have held units.
    pub fn entries(&self, keys: &[Key]) -> Vec<Entry> {
        let rows = keys
            .iter()
            .filter_map(|key| self.counters.get_key_value(key));
        rows.filter(|(_, row)| row.reading.exists() || row.reading.held() > 0)
            .map(entry)
            .collect()
    }

    /// The writers that are not retired, by id.
    pub(super) fn list_writers(&self, now: Duration) -> Vec<Writer> {
        let describe = |(id, (row, seen)): (&WriterId, &(WriterRow, Duration))| {
            let holds = self.holds.get(id).into_iter().flatten();
            let holds = Vec::from_iter(holds.map(|(key, hold)| (key.clone(), hold.units)));
            Writer::new(*id, now.saturating_sub(*seen), holds)
                .with_origin(row.origin.clone())
                .with_flushes_done(row.flushes_done)
        };
        self.writers
            .iter()
            .filter(|(_, (row, _))| row.retired.is_none())
            .map(describe)
            .collect()
    }
}

fn entry((key, row): (&Key, &Row)) -> Entry {
    Entry::new(key.clone(), row.reading.value()).with_units(row.reading.held(), row.charged)
}

/// No id is empty or holds NUL, so none sorts below this one.
pub(super) fn first_key(name: &str, period: &str) -> Result<Key> {
    Key::from_parts(name, period, "\u{1}")
}
