//! Work on many members, made of ordinary batches, so that it runs on every store.

use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::{
    Batch, Counters, Entry, Error, ErrorKind, Key, Result, Selection, store::unfinished_purge,
};

/// Batches in flight together share a transaction.
const IN_FLIGHT: usize = 1_000;
const MOST_TRIES: usize = 100;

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

    /// Forgets the members of the selected counters and keeps their values, for periods that are
    /// over. Tells how many counters there were. It is not atomic; after an error, call it again.
    pub async fn purge_members(&self, selection: &Selection) -> Result<u64> {
        selection.validate_for_change()?;
        let (mut page, mut count) = (Vec::new(), 0);
        loop {
            let after = page.last().map(Entry::id);
            let listed = self.list_page(selection, after, IN_FLIGHT).await;
            page = listed.map_err(|error| unfinished_purge(error, count > 0))?;
            let all = future::try_join_all(page.iter().map(|entry| self.forget_members(entry)));
            all.await
                .map_err(|error| unfinished_purge(error, count > 0 || page.len() > 1))?;
            count += page.len() as u64;
            if page.len() < IN_FLIGHT {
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
