//! Sums and distinct members over several periods.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use counter_core::{
    Key, Order, Result, Scan, Selection, Span, Total, limits::SCAN_ROWS, rules::Member,
};

use super::tables::{Tables, first_key};

impl Tables {
    pub(super) fn next_name(&self, after: &str) -> Result<Option<String>> {
        let mut later = self.counters.range(first_key(after.max("\u{1}"), "")?..);
        let found = later.find(|(key, row)| key.name() != after && row.reading.exists());
        Ok(found.map(|(key, _)| key.name().to_owned()))
    }

    pub(super) fn totals(
        &self,
        span: &Span,
        top: Option<usize>,
    ) -> Result<impl Iterator<Item = Result<Total>> + use<>> {
        let ((name, periods, prefix), mut sums) = (span.parts(), BTreeMap::<_, i128>::new());
        for period in periods {
            let selection = Selection::new(name).in_period(period).with_prefix(prefix);
            let scan = Scan::new(
                &selection,
                Order::Id {
                    after: String::new(),
                },
                SCAN_ROWS,
            )?;
            for (key, row) in self.selected(&scan)? {
                *sums.entry(key.id().to_owned()).or_default() += i128::from(row.reading.value());
            }
        }
        let mut sums = Vec::from_iter(sums);
        if let Some(count) = top {
            sums.sort_by_key(|(_, sum)| Reverse(*sum));
            sums.truncate(count);
        }
        Ok(sums.into_iter().map(|(id, sum)| Total::new(id, sum)))
    }

    pub(super) fn distinct(&self, span: &Span, id: &str) -> Result<u64> {
        let ((name, periods, _), mut members) = (span.parts(), BTreeSet::new());
        for period in periods {
            members.extend(self.list_members(
                &Key::from_parts(name, period.as_str(), id)?,
                "",
                usize::MAX,
            ));
        }
        Ok(members.len() as u64)
    }

    pub(super) fn members_in(&self, selection: &Selection, limit: usize) -> Result<Vec<Member>> {
        let (name, period, _) = selection.parts();
        let first = Member {
            key: first_key(name, period)?,
            generation: 0,
            member: String::new(),
        };
        let selected = self
            .members
            .range(first..)
            .take_while(|it| selection.contains(&it.key));
        Ok(selected.take(limit).cloned().collect())
    }
}
