//! The values alone, for reports.

use counter_core::{
    Entry, Key, Period, Result, Selection,
    commit::{Failure, Step},
};
use futures_util::future::BoxFuture;

use super::{
    pointers::Pointers,
    stillness::{OnChange, Stillness},
};
use crate::partitioned::{
    link::Link,
    names::Table,
    port::Range,
    store::RedisStore,
    walk::{Source, Walk},
};

impl RedisStore {
    /// Visits every counter in key order, as they all were at one moment; only those of `name` and
    /// of `period`, where these are given. Memory stays bounded.
    ///
    /// # Errors
    /// If Redis fails, or with the first error of `visit`. Redis has no snapshots, so it also fails if
    /// anything in the store changes meanwhile. What it has visited by then is not of one moment.
    pub async fn export(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
        mut visit: impl FnMut(Entry) -> Result<()> + Send,
    ) -> Result<()> {
        let wanted = Wanted::new(name, period)?;
        let exported = export(self.link(), wanted, OnChange::Fail, &mut visit);
        exported.await.map_err(Failure::into_error)
    }

    /// As [`export`](Self::export), and it goes on through changes. Each counter that exists throughout
    /// is visited once, with a value that it had during the call.
    pub async fn export_anyway(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
        mut visit: impl FnMut(Entry) -> Result<()> + Send,
    ) -> Result<()> {
        let wanted = Wanted::new(name, period)?;
        let exported = export(self.link(), wanted, OnChange::GoOn, &mut visit);
        exported.await.map_err(Failure::into_error)
    }

    /// One of the counters that [`export`](Self::export) would visit and that has members, which
    /// an export leaves out.
    pub async fn find_members(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
    ) -> Result<Option<Key>> {
        let found = find_members(self.link(), Wanted::new(name, period)?);
        found.await.map_err(Failure::into_error)
    }
}

struct Wanted<'a> {
    /// What their encoded keys start with.
    start: String,
    period: Option<&'a str>,
}

impl<'a> Wanted<'a> {
    fn new(name: Option<&str>, period: Option<&'a Period>) -> Result<Self> {
        (name.iter()).try_for_each(|name| Selection::new(*name).validate())?;
        let period = period.map(Period::as_str);
        let parts = [name, period].into_iter().map_while(|it| it);
        let start = parts.flat_map(|it| [it, "\0"]).collect();
        Ok(Self { start, period })
    }

    fn has(&self, key: &Key) -> bool {
        self.period.is_none() || key.period() == self.period
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn export<'a>(
    link: &'a Link,
    wanted: Wanted<'a>,
    on_change: OnChange,
    visit: &'a mut (dyn FnMut(Entry) -> Result<()> + Send),
) -> BoxFuture<'a, Step<()>> {
    Box::pin(async move {
        let mut stillness = Stillness::begin(link, on_change).await?;
        let range = Range::of_counters(&[&wanted.start]);
        let mut walk = Walk::across(link, Source::Counters, &range, usize::MAX);
        while let Some((key, stored)) = walk.next_existing().await? {
            if wanted.has(&key) {
                visit(Entry::new(key, stored.row.reading.value())).map_err(Failure::Rejected)?;
            }
            stillness.pass_row().await?;
        }
        stillness.check().await
    })
}

fn find_members<'a>(link: &'a Link, wanted: Wanted<'a>) -> BoxFuture<'a, Step<Option<Key>>> {
    Box::pin(async move {
        let range = Table::Members.under(&[wanted.start.as_bytes()]);
        let mut members = Pointers::to_counters(link, &range);
        while let Some((key, ..)) = members.next_member().await? {
            if wanted.has(&key) {
                return Ok(Some(key));
            }
        }
        Ok(None)
    })
}
