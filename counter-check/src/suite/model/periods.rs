//! The calls about several periods.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use counter_core::{Key, Period, Selection};

use super::Model;

/// The model reads no dates, and knows only these: hours, days, weeks and months, each oldest first.
/// To it, any other label is the application's own.
pub const CALENDAR: [&[&str]; 4] = [
    // By their bytes, these three go the other way.
    &[
        "2026-12-02T07+05:30",
        "2026-12-02T05+00:00",
        "2026-12-01T23-08:00",
    ],
    &["2026-11-30", "2026-12-01", "2026-12-02", "2026-12-03"],
    &["2026-W49", "2026-W53", "2027-W01"],
    &["2026-11", "2026-12"],
];

/// A label's kind, and its place among those of that kind.
fn place(label: &str) -> Option<(usize, usize)> {
    let mut kinds = CALENDAR.iter().enumerate();
    kinds.find_map(|(kind, labels)| Some((kind, labels.iter().position(|it| *it == label)?)))
}

impl Model {
    /// The names that have counters, in order.
    pub fn names(&self) -> Vec<String> {
        let names = BTreeSet::from_iter(self.values.keys().map(Key::name));
        names.into_iter().map(str::to_owned).collect()
    }

    /// The periods in which a name has counters: the calendar's, and then the others by their bytes.
    pub fn periods(&self, name: &str) -> Vec<Period> {
        let own = self.values.keys().filter(|key| key.name() == name);
        let mut labels = Vec::from_iter(BTreeSet::from_iter(own.filter_map(Key::period)));
        labels.sort_by_key(|label| place(label).unwrap_or((CALENDAR.len(), 0)));
        labels.into_iter().flat_map(Period::new).collect()
    }

    /// The values of each id with this prefix in these periods.
    pub fn terms(&self, name: &str, periods: &[Period], prefix: &str) -> BTreeMap<&str, Vec<i64>> {
        let mut terms = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in &self.values {
            if is_in(key, name, periods) && key.id().starts_with(prefix) {
                terms.entry(key.id()).or_default().push(*value);
            }
        }
        terms
    }

    /// The sums of those values, by id, or the `top` so many by value. `None` stands for an overflow.
    pub fn totals(
        &self,
        name: &str,
        periods: &[Period],
        prefix: &str,
        top: Option<usize>,
    ) -> Option<Vec<(String, i64)>> {
        let sum = |values: Vec<i64>| values.into_iter().map(i128::from).sum::<i128>();
        let terms = self.terms(name, periods, prefix).into_iter();
        let mut sums = Vec::from_iter(terms.map(|(id, values)| (id, sum(values))));
        if let Some(count) = top {
            sums.sort_by_key(|&(id, sum)| (Reverse(sum), id));
            sums.truncate(count);
        }
        sums.into_iter()
            .map(|(id, sum)| Some((id.to_owned(), sum.try_into().ok()?)))
            .collect()
    }

    /// How many different members the key's name and id have in these periods.
    pub fn distinct(&self, key: &Key, periods: &[Period]) -> u64 {
        let own = (self.members.iter())
            .filter(|(it, _)| it.id() == key.id() && is_in(it, key.name(), periods));
        BTreeSet::from_iter(own.map(|(_, member)| member)).len() as u64
    }

    /// Removes a name's counters in the older periods of one kind, and tells how many there were.
    /// `None` if the label is not the calendar's.
    pub fn purge_before(&mut self, name: &str, oldest_kept: &Period) -> Option<u64> {
        let (kind, kept) = place(oldest_kept.as_str())?;
        let older = CALENDAR[kind][..kept].iter().flat_map(|it| Period::new(it));
        let purge = |period: Period| self.purge(&Selection::new(name).in_period(&period));
        Some(older.map(purge).sum())
    }
}

pub(super) fn is_in(key: &Key, name: &str, periods: &[Period]) -> bool {
    key.name() == name && periods.iter().any(|it| Some(it.as_str()) == key.period())
}
