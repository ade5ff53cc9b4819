//! The calls on members that change no value.

use std::slice;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use tokio::task::coop::consume_budget;

use crate::{Batch, Counters, Key, Result};

/// Batches in flight together share a transaction.
const IN_FLIGHT: usize = 1_000;

impl Counters {
    /// Whether `member` is counted in this counter. Every stack asks its database.
    pub async fn is_member(&self, key: &Key, member: &str) -> Result<bool> {
        Ok(self.is_member_of(slice::from_ref(key), member).await? == [true])
    }

    /// As [`is_member`](Self::is_member), for each of the keys in order. They are not read at one moment.
    pub async fn is_member_of(&self, keys: &[Key], member: &str) -> Result<Vec<bool>> {
        consume_budget().await;
        self.store().records()?.has_member(keys, member).await
    }

    /// The next `limit` members of a counter that come after `after`, in the order of their bytes.
    pub async fn members_page(
        &self,
        key: &Key,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<String>> {
        consume_budget().await;
        let after = after.unwrap_or_default();
        self.store()
            .records()?
            .list_members(key, after, limit)
            .await
    }

    /// Forgets a person in every counter and period, or only in those of one `name`, and keeps the
    /// values. The person can then be counted anew. Tells of how many counters they were a member.
    ///
    /// It reads all members, and deletes in short transactions. A SQLite file is then rewritten, so
    /// that its bytes keep no trace; other writers wait for that.
    ///
    /// # Errors
    /// After any error some may be forgotten; call it again.
    pub async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        consume_budget().await;
        self.store().records()?.erase_member(member, name).await
    }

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
