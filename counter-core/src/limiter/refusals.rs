//! Spares the store a client that keeps knocking.
//!
//! It keeps the values that refusals have shown, and no verdicts, so a changed limit or cost is judged
//! anew. Checks only raise values. So a check that does not fit a remembered value would not fit the
//! stored one either, unless that was reset or removed by hand.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::moment::{Moment, SECOND};
use crate::Key;

const MOST_KEYS: usize = 10_000;
/// How long a reset by another process can go unnoticed.
const LIFE: Moment = SECOND;

#[derive(Default)]
pub(super) struct Refusals(Mutex<Memory>);

/// All of it is forgotten at once, which needs no order among the keys.
#[derive(Default)]
struct Memory {
    since: Moment,
    values: HashMap<Key, i64>,
}

impl Refusals {
    /// The values of all the keys, or of none.
    pub(super) fn recall<'a>(
        &self,
        keys: impl Iterator<Item = &'a Key>,
        now: Moment,
    ) -> Option<Vec<i64>> {
        let mut memory = self.0.lock();
        if memory.since.abs_diff(now) >= LIFE as u64 {
            memory.since = now;
            memory.values.clear();
        }
        keys.map(|key| memory.values.get(key).copied()).collect()
    }

    /// Takes the values that a check of this moment has shown. An admitted one only updates known keys.
    pub(super) fn learn<'a>(
        &self,
        values: impl Iterator<Item = (&'a Key, i64)>,
        asked: Moment,
        is_refused: bool,
    ) {
        let mut memory = self.0.lock();
        // What an earlier check saw would be remembered for too long.
        let may_add = is_refused && asked >= memory.since;
        for (key, value) in values {
            if let Some(known) = memory.values.get_mut(key) {
                // Answers overtake each other, so a lower value is an older one.
                *known = value.max(*known);
            } else if may_add && memory.values.len() < MOST_KEYS {
                memory.values.insert(key.clone(), value);
            }
        }
    }

    pub(super) fn forget(&self, key: &Key) {
        self.0.lock().values.remove(key);
    }
}

#[test]
fn an_answer_that_comes_late_does_not_lower_a_value() {
    let (refusals, key) = (Refusals::default(), Key::new("n", 1).unwrap());
    refusals.learn([(&key, 28)].into_iter(), 0, true);
    refusals.learn([(&key, 22)].into_iter(), 0, false);
    assert_eq!(refusals.recall([&key].into_iter(), 0), Some(vec![28]));
}
