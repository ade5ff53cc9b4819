//! What each consumer of a feed has yet to hear.

use std::collections::BTreeSet;

use counter_core::{Consumer, Key, Period};

use super::{Model, periods::is_in};

impl Model {
    /// What a whole round of a feed delivers, in key order. A removed counter has no value.
    pub fn poll(
        &mut self,
        consumer: &Consumer,
        periods: Option<&[Period]>,
    ) -> Vec<(Key, Option<i64>)> {
        let (name, told) = (
            consumer.name(),
            self.consumers.entry(consumer.clone()).or_default(),
        );
        let all = self.values.keys().chain(told.acknowledged.keys());
        let differing = all.filter(|&key| self.values.get(key) != told.acknowledged.get(key));
        let mut keys = BTreeSet::from_iter(differing.chain(&told.unacknowledged).cloned());
        keys.retain(|key| periods.map_or(key.name() == name, |it| is_in(key, name, it)));
        told.unacknowledged.extend(keys.iter().cloned());
        let with_value = |key: Key| (key.clone(), self.values.get(&key).copied());
        keys.into_iter().map(with_value).collect()
    }

    /// Acknowledges what the latest round has delivered.
    pub fn acknowledge(&mut self, consumer: &Consumer, changes: &[(Key, Option<i64>)]) {
        let told = self.consumers.entry(consumer.clone()).or_default();
        for (key, value) in changes {
            told.unacknowledged.remove(key);
            told.acknowledged.remove(key);
            told.acknowledged.extend(value.map(|it| (key.clone(), it)));
        }
    }

    /// The consumers, in order.
    pub fn consumers(&self) -> Vec<Consumer> {
        self.consumers.keys().cloned().collect()
    }

    /// Deletes a consumer, and tells whether there was one.
    pub fn delete_consumer(&mut self, consumer: &Consumer) -> bool {
        self.consumers.remove(consumer).is_some()
    }
}
