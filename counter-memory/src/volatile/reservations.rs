//! The table of reservations, with its two indexes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use counter_core::{
    Key, OpenReservation, ReservationStats,
    rules::{ReservationRow, ReservationState},
};

type Name = (Key, String);

#[derive(Clone, Default, Hash)]
pub struct Reservations {
    /// Each with its deadline, or with the time at which it may be forgotten.
    rows: BTreeMap<Name, (ReservationRow, Duration)>,
    open: BTreeSet<(Key, Duration, String)>,
    ended: BTreeSet<(Duration, Name)>,
    /// How many there are in each state.
    counts: [u64; ReservationState::ALL.len()],
}

impl Reservations {
    /// One reservation's row.
    pub fn get(&self, name: &Name) -> Option<ReservationRow> {
        self.rows.get(name).map(|(row, _)| *row)
    }

    /// Makes or replaces a row.
    pub fn put(&mut self, name: &Name, row: ReservationRow, due: Duration) {
        self.delete(name);
        self.rows.insert(name.clone(), (row, due));
        self.counts[row.state as usize] += 1;
        match row.state {
            ReservationState::Open => self.open.insert((name.0.clone(), due, name.1.clone())),
            _ => self.ended.insert((due, name.clone())),
        };
    }

    fn delete(&mut self, name: &Name) {
        if let Some((name, (row, due))) = self.rows.remove_entry(name) {
            self.counts[row.state as usize] -= 1;
            match row.state {
                ReservationState::Open => self.open.remove(&(name.0, due, name.1)),
                _ => self.ended.remove(&(due, name)),
            };
        }
    }

    /// The open ones of a counter that are past their deadline.
    pub fn due(&self, key: &Key, now: Duration) -> impl Iterator<Item = (Name, ReservationRow)> {
        let from = self
            .open
            .range((key.clone(), Duration::ZERO, String::new())..);
        let due = from.take_while(move |(other, due, _)| other == key && *due <= now);
        due.map(|(key, _, id)| (key.clone(), id.clone()))
            .filter_map(|name| self.get(&name).map(|row| (name, row)))
    }

    /// The counter of each open one that is past its deadline.
    pub fn keys_with_due(&self, now: Duration, limit: usize) -> Vec<Key> {
        let due = self.open.iter().filter(|(_, due, _)| *due <= now);
        due.take(limit).map(|(key, ..)| key.clone()).collect()
    }

    /// Deletes those that ended long enough ago.
    pub(super) fn forget(&mut self, now: Duration) {
        while let Some((_, name)) = self.ended.first().filter(|(due, _)| *due < now).cloned() {
            self.delete(&name);
        }
    }

    pub(super) fn list(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
        now: Duration,
    ) -> Vec<OpenReservation> {
        let after = after.map_or(Bound::Unbounded, |(key, id)| {
            Bound::Excluded((key.clone(), id.to_owned()))
        });
        let later = self.rows.range((after, Bound::Unbounded));
        let open = later.filter(|((key, _), (row, _))| {
            row.state == ReservationState::Open && name.is_none_or(|it| it == key.name())
        });
        let describe = |((key, id), (row, due)): (&Name, &(ReservationRow, Duration))| {
            OpenReservation::new(
                key.clone(),
                id.clone(),
                row.amount,
                row.on_expiry,
                due.saturating_sub(now),
            )
        };
        open.take(limit).map(describe).collect()
    }

    pub(super) fn stats(&self) -> ReservationStats {
        use ReservationState::{CommittedLate, Expired, Open};
        let mut stats = ReservationStats::default();
        [stats.open, stats.expired, stats.late] =
            [Open, Expired, CommittedLate].map(|it| self.counts[it as usize]);
        stats
    }
}
