//! Purges, made of scans and ordinary batches where a store has no faster way.

use futures_util::future;

use crate::{
    Batch, Counters, Entry, Error, ErrorKind, Period, Purged, Result, Selection,
    limits::BATCH_OPERATIONS,
};

const PAGE_ROWS: usize = BATCH_OPERATIONS;
const MOST_TRIES: usize = 100;
/// After a store's own way has failed, this many pages go by batches, as each try holds others up.
const PAGES_BY_BATCHES: usize = 10;

impl Counters {
    /// Removes the selected counters and tells how many there were. It is not atomic; after an
    /// error, call it again. An empty prefix is refused. It waits as [`set`](Self::set) does.
    pub async fn purge(&self, selection: &Selection) -> Result<u64> {
        selection.validate_for_change()?;
        self.let_earlier_adds_land().await?;
        self.purge_now(selection, false).await
    }

    /// Removes a name's counters in the periods before `oldest_kept` that are of its kind, and tells
    /// how many there were. Otherwise it is as [`purge`](Self::purge).
    pub async fn purge_before(&self, name: &str, oldest_kept: &Period) -> Result<u64> {
        oldest_kept.calendar_start()?;
        self.let_earlier_adds_land().await?;
        let mut count = 0;
        for period in self
            .periods(name)
            .await?
            .iter()
            .filter(|it| it.is_before(oldest_kept))
        {
            count += self
                .purge_now(&Selection::new(name).in_period(period), count > 0)
                .await?;
        }
        Ok(count)
    }

    async fn purge_now(&self, selection: &Selection, has_begun: bool) -> Result<u64> {
        let (mut after, mut count, mut pages_by_batches) = (None::<String>, 0, 0);
        loop {
            let step = self
                .purge_step(selection, after.as_deref(), &mut pages_by_batches)
                .await;
            let step =
                step.map_err(|error| error.unfinished("the purge", has_begun || count > 0))?;
            (count, after) = (count + step.counters, step.last_id);
            if after.is_none() {
                return Ok(count);
            }
        }
    }

    async fn purge_step(
        &self,
        selection: &Selection,
        after: Option<&str>,
        pages_by_batches: &mut usize,
    ) -> Result<Purged> {
        if let Some(purger) = self.store().purger().filter(|_| *pages_by_batches == 0) {
            match purger
                .purge_some(selection, after.unwrap_or_default())
                .await?
            {
                Some(step) => return Ok(step),
                None => *pages_by_batches = PAGES_BY_BATCHES,
            }
        }
        *pages_by_batches = pages_by_batches.saturating_sub(1);
        self.purge_page(selection, after).await
    }

    async fn purge_page(&self, selection: &Selection, after: Option<&str>) -> Result<Purged> {
        let page = self.list_page(selection, after, PAGE_ROWS).await?;
        let parts = (self.partitions()).split(page.iter().map(Entry::key), |key| key);
        let is_split = parts.len() > 1;
        let remove = |keys: Vec<_>| self.apply(keys.into_iter().fold(Batch::new(), Batch::remove));
        let removed = future::try_join_all(parts.into_values().map(remove)).await;
        removed.map_err(|error| error.unfinished("the purge", is_split))?;
        Ok(Purged {
            counters: page.len() as u64,
            last_id: page.last().map(|it| it.id().to_owned()),
        })
    }

    /// Forgets the members of the selected counters and keeps their values, for periods that are
    /// over. Tells how many counters there were. It is not atomic; after an error, call it again.
    pub async fn purge_members(&self, selection: &Selection) -> Result<u64> {
        selection.validate_for_change()?;
        let (mut page, mut count) = (Vec::new(), 0);
        loop {
            let after = page.last().map(Entry::id);
            let listed = self.list_page(selection, after, PAGE_ROWS).await;
            page = listed.map_err(|error| error.unfinished("the purge", count > 0))?;
            let all = future::try_join_all(page.iter().map(|entry| self.forget_members(entry)));
            all.await
                .map_err(|error| error.unfinished("the purge", count > 0 || page.len() > 1))?;
            count += page.len() as u64;
            if page.len() < PAGE_ROWS {
                return Ok(count);
            }
        }
    }

    async fn forget_members(&self, entry: &Entry) -> Result<()> {
        let (key, mut value) = (entry.key(), entry.value());
        for _ in 0..MOST_TRIES {
            let unchanged = Batch::new().require(key, value..=value);
            let outcome = self.apply(unchanged.remove(key).set(key, value)).await?;
            if outcome.is_applied() {
                return Ok(());
            }
            value = outcome.value();
        }
        let message = format!("{key} keeps changing, so its members were not forgotten");
        Err(Error::new(ErrorKind::NotApplied, message))
    }
}
