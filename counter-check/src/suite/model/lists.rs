//! The calls that go through many counters.

use std::{cmp::Reverse, collections::BTreeSet};

use counter_core::{Entry, Key, Merged, OpenReservation, Order, Scan, Selection};

use super::Model;

impl Model {
    /// A counter with its held and charged units, unless it is absent and nothing of it is held.
    pub fn entry(&self, key: &Key) -> Option<Entry> {
        let (reading, charged) = (self.read(key), self.charged.get(key).copied().unwrap_or(0));
        let entry = Entry::new(key.clone(), reading.value()).with_units(reading.held(), charged);
        (reading.exists() || reading.held() > 0).then_some(entry)
    }

    /// The rows of a scan.
    pub fn scan(&self, scan: &Scan) -> Vec<Entry> {
        let mut rows = self.selected(scan.selection());
        match scan.order() {
            Order::Id { after } => rows.retain(|row| row.id().as_bytes() > after.as_bytes()),
            Order::ValueDescending { after } => {
                rows.sort_by_key(|row| Reverse(row.value()));
                if let Some((value, id)) = after {
                    let is_later_tie =
                        |row: &Entry| row.value() == *value && row.id().as_bytes() > id.as_bytes();
                    rows.retain(|row| row.value() < *value || is_later_tie(row));
                }
            }
        }
        rows.truncate(scan.limit());
        rows
    }

    /// Removes the selected counters and tells how many there were.
    pub fn purge(&mut self, selection: &Selection) -> u64 {
        let rows = self.selected(selection);
        rows.iter().for_each(|row| self.remove(row.key()));
        rows.len() as u64
    }

    fn selected(&self, selection: &Selection) -> Vec<Entry> {
        let (name, period, prefix) = selection.parts();
        let mut rows: Vec<Entry> = (self.values.keys())
            .filter(|key| key.name() == name && key.period().unwrap_or("") == period)
            .filter(|key| key.id().as_bytes().starts_with(prefix.as_bytes()))
            .filter_map(|key| self.entry(key))
            .collect();
        rows.sort_by(|a, b| a.id().as_bytes().cmp(b.id().as_bytes()));
        rows
    }

    /// The open reservations of a name, by period, counter and id, with no time left.
    pub fn open_reservations(&self, name: &str) -> Vec<OpenReservation> {
        let mut open = Vec::from_iter(
            self.reservations
                .open()
                .filter(|it| it.key().name() == name),
        );
        open.sort_by(|a, b| (a.key().parts(), a.id()).cmp(&(b.key().parts(), b.id())));
        open
    }

    /// The counters of a name that have this id, by period.
    pub fn show_id(&self, name: &str, id: &str) -> Vec<Entry> {
        let own = self
            .values
            .keys()
            .filter(|it| (it.name(), it.id()) == (name, id));
        let mut entries = Vec::from_iter(own.filter_map(|key| self.entry(key)));
        entries.sort_by(|a, b| a.key().parts().cmp(&b.key().parts()));
        entries
    }

    /// Forgets a member in the counters of a name, and tells in how many.
    pub fn erase_member(&mut self, name: &str, member: &str) -> u64 {
        let before = self.members.len();
        self.members
            .retain(|(key, who)| (key.name(), who.as_str()) != (name, member));
        (before - self.members.len()) as u64
    }

    /// Moves one counter into another. `None` stands for an overflow.
    pub fn merge(&mut self, from: &Key, to: &Key) -> Option<Merged> {
        let source = match self.entry(from) {
            None => return Some(Merged::Absent),
            Some(source) if source.held() > 0 => return Some(Merged::Held),
            Some(source) => source,
        };
        let [moved, kept] = [from, to].map(|key| BTreeSet::from_iter(self.members(key)));
        let both = moved.intersection(&kept).count() as i128;
        let sum = i128::from(self.read(to).value()) + i128::from(source.value()) - both;
        self.values.insert(to.clone(), sum.try_into().ok()?);
        self.note_charged(to, source.charged());
        self.members
            .extend(moved.into_iter().map(|who| (to.clone(), who)));
        self.remove(from);
        Some(Merged::Done)
    }
}
