//! Questions about several periods at once, which the database answers from one snapshot.

use tokio::task::coop::consume_budget;

use crate::{
    Batch, Counters, Key, Period, Ranges, Result, Selection, Span, Total, limits::check_rows,
    sorted::sorted,
};

impl Counters {
    /// Adds `delta` to this key, and to its name and id in each of the periods, all or nothing. Like
    /// [`record`](Self::record), it needs nothing of the database on write-behind, where an add that
    /// overflows at its flush is dropped by itself.
    pub async fn record_across(&self, key: &Key, periods: &[Period], delta: i64) -> Result<()> {
        let keys = periods
            .iter()
            .map(|period| key.in_period(period))
            .chain([key.clone()]);
        self.record_all(&sorted(keys), delta).await
    }

    /// Adds `delta` to each of the keys, all or nothing, as [`record`](Self::record) does to one.
    pub async fn record_all(&self, keys: &[Key], delta: i64) -> Result<()> {
        self.record_batch(
            keys.iter()
                .fold(Batch::new(), |batch, key| batch.add(key, delta)),
        )
        .await
    }

    /// The names that have counters, in order.
    pub async fn names(&self) -> Result<Vec<String>> {
        self.ranges().await?.names().await
    }

    /// The periods in which a name has counters: hours, days, weeks and months, each oldest first, and
    /// then the application's own labels.
    pub async fn periods(&self, name: &str) -> Result<Vec<Period>> {
        self.store_own_adds().await?;
        let selections = self.store().records()?.selections(Some(name)).await?;
        let mut periods = Vec::from_iter(selections.iter().filter_map(Selection::period).cloned());
        periods.sort_by_cached_key(|it| it.start().ok_or(()));
        Ok(periods)
    }

    /// The `count` ids with the highest sums over a span, ties by id.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if one of those sums does not fit in an `i64`. On SQLite
    /// that goes for every id of the span, and for each step of its sum.
    pub async fn top_over(&self, span: &Span, count: usize) -> Result<Vec<Total>> {
        check_rows(count)?;
        let mut totals = Vec::new();
        let mut keep = |total| {
            totals.push(total);
            Ok(())
        };
        self.ranges()
            .await?
            .totals(span, Some(count), &mut keep)
            .await?;
        Ok(totals)
    }

    /// Gives `visit` the sum of each id over a span, by id, in constant memory. Its error ends the call.
    pub async fn list_over(
        &self,
        span: &Span,
        mut visit: impl FnMut(Total) -> Result<()> + Send,
    ) -> Result<()> {
        self.ranges().await?.totals(span, None, &mut visit).await
    }

    /// How many different members the key's name and id have in these periods. It is exact.
    pub async fn distinct(&self, key: &Key, periods: &[Period]) -> Result<u64> {
        self.ranges()
            .await?
            .distinct(&Span::new(key.name(), periods), key.id())
            .await
    }

    async fn ranges(&self) -> Result<&dyn Ranges> {
        consume_budget().await;
        self.store_own_adds().await?;
        self.store().records()?.ranges()
    }
}
