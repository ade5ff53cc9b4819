//! The order in which a round goes through the keys. It starts where the last one stopped, so that a
//! consumer which never gets far still reaches every key in time.

use std::collections::VecDeque;

use super::Stretch;
use crate::{Key, Period};

/// Each stretch that is left, with the key at which it stops early.
#[derive(Debug, Default)]
pub(super) struct Round(VecDeque<(Stretch, Option<Key>)>);

impl Round {
    /// `periods` are sorted. Without them, the round takes every period.
    pub(super) fn new(periods: Option<&[Period]>, cursor: Option<&Key>) -> Self {
        let whole = |period: &Period| Stretch {
            period: period.to_string(),
            is_one_period: true,
            ..Stretch::default()
        };
        let stretches = periods.map_or_else(
            || vec![Stretch::default()],
            |all| all.iter().map(whole).collect(),
        );
        let mut left = VecDeque::from_iter(stretches.into_iter().map(|it| (it, None)));
        let has = |it: &Stretch, key: &Key| !it.is_one_period || it.period == key.parts().1;
        if let Some((at, cursor)) =
            cursor.and_then(|key| Some((left.iter().position(|it| has(&it.0, key))?, key)))
        {
            left.rotate_left(at);
            left.push_back((left[0].0.clone(), Some(cursor.clone())));
            left[0].0.go_past(cursor);
        }
        Self(left)
    }

    pub(super) fn next(&self) -> Option<&(Stretch, Option<Key>)> {
        self.0.front()
    }

    /// `last` is the last key that was looked at, unless the stretch has come to its end.
    pub(super) fn advance(&mut self, last: Option<&Key>) {
        match last.zip(self.0.front_mut()) {
            Some((last, (stretch, _))) => stretch.go_past(last),
            None => drop(self.0.pop_front()),
        }
    }
}

impl Stretch {
    pub(crate) fn go_past(&mut self, key: &Key) {
        (self.period, self.after) = (key.parts().1.to_owned(), key.id().to_owned());
    }
}
