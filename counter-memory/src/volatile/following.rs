//! One consumer of a feed, with its marks.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{
    Key,
    feed::{ConsumerRow, Mark},
};

#[derive(Clone, Default, Hash)]
pub struct Following {
    pub owner: u64,
    pub cursor: Option<Key>,
    pub lease_ends: Duration,
    pub marks: BTreeMap<Key, Mark>,
}

impl Following {
    pub(super) fn row(&self, now: Duration) -> ConsumerRow {
        ConsumerRow {
            owner: self.owner,
            is_leased: self.lease_ends > now,
            cursor: self.cursor.clone(),
        }
    }
}
