//! Spares most searches the look-up of the cache's witness, which has scenarios of its own.

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Entry, Guarantee, Key, Maintenance, Merged, OpenReservation, Outcome,
    Reading, Records, Result, Selection, Stats, StoreId, TokenUse, Writers, commit::GroupCommit,
    feed::Feeds,
};

use super::mailbox::Mailbox;

/// The SQL store, which knows every token while the mailbox says that a witness lasts.
pub struct Witnessed {
    pub store: GroupCommit,
    pub mailbox: Mailbox,
}

#[async_trait]
impl CounterStore for Witnessed {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.store.apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.store.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.store.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.store.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.store.guarantee()
    }

    fn stats(&self) -> Stats {
        let mut stats = self.store.stats();
        stats.pending.get_or_insert_default().recorded = self.mailbox.state().recorded;
        stats
    }

    fn records(&self) -> Result<&dyn Records> {
        Ok(self)
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.store.writers()
    }
}

#[async_trait]
impl Records for Witnessed {
    fn store_id(&self) -> Result<StoreId> {
        self.store.records()?.store_id()
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        self.store.records()?.feeds()
    }

    /// Only a cache looks tokens up.
    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        if self.mailbox.state().has_lasting_witness {
            return Ok(Some(TokenUse::new(None, Vec::new())));
        }
        self.store.records()?.token_use(token).await
    }

    /// Deleting a token that nobody will use again would only multiply the states.
    async fn forget_tokens(&self, _tokens: &[String]) -> Result<()> {
        Ok(())
    }

    async fn has_member(&self, keys: &[Key], member: &str) -> Result<Vec<bool>> {
        self.store.records()?.has_member(keys, member).await
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Result<Vec<String>> {
        self.store.records()?.list_members(key, after, limit).await
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        self.store.records()?.erase_member(member, name).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        self.store
            .records()?
            .list_reservations(name, after, limit)
            .await
    }

    async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>> {
        self.store.records()?.selections(name).await
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        self.store.records()?.entries(keys).await
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        self.store.records()?.merge(from, to).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.store.records()?.maintain().await
    }
}
