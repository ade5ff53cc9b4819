//! What a feed asks of the tables.

use std::time::Duration;

use counter_core::{
    Consumer, ConsumerStatus, Key, Result,
    feed::{FeedChange, Stretch, Window},
};

use super::{following::Following, tables::Tables};

impl Tables {
    pub(super) fn store_feed(&mut self, change: &FeedChange, now: Duration) {
        let following = self.consumers.entry(change.consumer.clone()).or_default();
        if let Some((owner, cursor, life)) = change.row.clone() {
            (following.owner, following.cursor, following.lease_ends) = (owner, cursor, now + life);
        }
        for (key, mark) in &change.marks {
            match mark {
                Some(mark) => following.marks.insert(key.clone(), *mark),
                None => following.marks.remove(key),
            };
        }
        if change.is_deleted {
            self.consumers.remove(&change.consumer);
        }
    }

    /// The first `limit` counters of the consumer's name in the stretch, and as many of its marks.
    pub fn feed_window(
        &self,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Result<Window> {
        let (name, period, after) = (consumer.name(), &*stretch.period, &*stretch.after);
        let first = &Key::from_parts(name, period, after.max("\u{1}"))?;
        let is_within =
            |key: &Key| key.name() == name && (!stretch.is_one_period || key.parts().1 == period);
        let is_later = |key: &Key| key.parts() != (name, period, after);
        let values = self
            .counters
            .range(first..)
            .take_while(|it| is_within(it.0));
        let values = values.filter(|(key, row)| is_later(key) && row.reading.exists());
        let marks = self
            .consumers
            .get(consumer)
            .into_iter()
            .flat_map(|it| it.marks.range(first..));
        let marks = marks
            .take_while(|it| is_within(it.0))
            .filter(|it| is_later(it.0));
        Ok(Window {
            values: values
                .take(limit)
                .map(|(key, row)| (key.clone(), row.reading.value()))
                .collect(),
            marks: marks
                .take(limit)
                .map(|(key, mark)| (key.clone(), *mark))
                .collect(),
        })
    }

    pub(super) fn list_consumers(&self, now: Duration) -> Vec<ConsumerStatus> {
        let describe = |(consumer, it): (&Consumer, &Following)| {
            ConsumerStatus::new(
                consumer.clone(),
                it.lease_ends > now,
                now.saturating_sub(it.lease_ends),
            )
        };
        self.consumers.iter().map(describe).collect()
    }
}
