//! A *draw* is a capped add that the store takes from a hold which its writer has lent to it.
//!
//! It commits together with the rest of its batch, and locks only the hold's row. The drawn units move
//! into the counter with the writer's next request for that hold, or at its retirement.

use std::collections::BTreeMap;

use crate::{Action, Batch, Error, ErrorKind, Key, batch::Draws, settle::WriterId};

struct Overdrawn;

impl Batch {
    /// The same batch, whose adds to these keys draw on the writer's holds. That does not change its
    /// fingerprint. A key is passed over unless its only operation is a positive capped add, or a
    /// `require`, which reads the counter with the units drawn so far.
    #[doc(hidden)]
    pub fn drawing_on(mut self, writer: WriterId, keys: impl IntoIterator<Item = Key>) -> Self {
        let mut counts = BTreeMap::from_iter(keys.into_iter().map(|key| (key, 0)));
        for operation in self.operations() {
            let can_draw = matches!(
                operation.action(),
                Action::Add {
                    delta: 1..,
                    cap: Some(_),
                    ..
                } | Action::Require { .. }
            );
            if let Some(count) = counts.get_mut(operation.key()) {
                *count += if can_draw { 1 } else { 2 };
            }
        }
        counts.retain(|_, count| *count == 1);
        let keys = Vec::from_iter(counts.into_keys());
        self.draws = (!keys.is_empty()).then(|| Box::new(Draws { writer, keys }));
        self
    }

    /// The writer whose hold it draws on for this key. The key's reading in the outcome then counts
    /// the units that have been drawn, under the version of a row that does not count them yet.
    #[doc(hidden)]
    pub fn draws_on(&self, key: &Key) -> Option<WriterId> {
        let draws = self.draws.as_ref()?;
        draws.keys.binary_search(key).ok().map(|_| draws.writer)
    }
}

impl Error {
    pub(crate) fn overdrawn(key: &Key) -> Self {
        let message = format!("the writer has lent too few units of {key}");
        Self::new(ErrorKind::NotApplied, message).attach(Overdrawn)
    }

    /// Whether a batch failed because a hold did not cover its draw. Its token is still unused.
    #[doc(hidden)]
    pub fn is_overdrawn(&self) -> bool {
        self.attached::<Overdrawn>().is_some()
    }
}
