//! Importing members, made of ordinary batches, so that it runs on every store.

use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::{Batch, Counters, Key, Result};

/// Batches in flight together share a transaction.
const IN_FLIGHT: usize = 1_000;

impl Counters {
    /// Makes these members of a counter and leaves its value alone, for members that the value
    /// already counts. Tells how many were new.
    ///
    /// # Errors
    /// A member past the [limits](crate::limits) changes nothing. After any other error some may
    /// be imported; call it again.
    pub async fn import_members(&self, key: &Key, members: &[impl AsRef<str>]) -> Result<u64> {
        let members = Vec::from_iter(members.iter().map(AsRef::as_ref));
        let import = |index: usize| Batch::new().join(key, members[index]).add(key, -1);
        (0..members.len()).try_for_each(|index| import(index).validate())?;
        let calls = stream::iter(0..members.len()).map(|index| self.apply(import(index)));
        let count =
            |new, outcome: crate::Outcome| future::ok(new + u64::from(outcome.is_applied()));
        calls.buffer_unordered(IN_FLIGHT).try_fold(0, count).await
    }
}
