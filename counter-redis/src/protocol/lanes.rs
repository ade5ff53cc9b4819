use std::sync::Arc;

use counter_core::{
    CacheStats, Error, Key, Reading, Result, async_trait,
    protocol::{Clock, GatheredReads},
};

use super::{
    Connection, Update,
    link::Link,
    lookup::{Found, Lookups},
    publish::Publisher,
    witness::{Era, Witnesses},
};

/// The store's way to its driver, which keeps the ports' types out of the public one.
#[async_trait]
pub(crate) trait Lanes: Send + Sync {
    async fn look_up(&self, keys: &[Key]) -> Found;

    /// Reads keys that a lookup missed.
    async fn load(&self, keys: &[Key]) -> Result<Vec<Reading>>;

    /// To be noted before the call to the backing store that a publish follows.
    fn era(&self) -> Era;

    /// Returns once Redis has the updates, or this client has stopped trusting it.
    async fn publish(&self, updates: Vec<(Key, Update)>, era: Era);

    /// Stops trusting the entries, as this many readings were answered without a publish.
    fn give_up(&self, unpublished: usize, cause: Error);

    /// Stops trusting the entries that there are, as writes have gone round them.
    fn distrust(&self);

    /// Waits for the attempt to connect that is under way, and tells why if it fails.
    async fn connect_error(&self) -> Option<Error>;

    fn stats(&self) -> CacheStats;

    fn disconnect(&self);
}

pub(super) struct Handles<N, C> {
    pub link: Arc<Link<N, C>>,
    pub witnesses: Arc<Witnesses<N, C>>,
    pub lookups: Lookups<N, C>,
    pub loads: GatheredReads<C>,
    pub publisher: Publisher<N, C>,
}

#[async_trait]
impl<N: Connection, C: Clock> Lanes for Handles<N, C> {
    async fn look_up(&self, keys: &[Key]) -> Found {
        self.witnesses.ready().await;
        self.lookups.look_up(keys).await
    }

    async fn load(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.link.count_misses(keys.len());
        self.loads.read(keys).await
    }

    fn era(&self) -> Era {
        self.witnesses.era()
    }

    async fn publish(&self, updates: Vec<(Key, Update)>, era: Era) {
        self.publisher.publish(updates, era).await;
    }

    fn give_up(&self, unpublished: usize, cause: Error) {
        self.link.give_up(unpublished, cause);
    }

    fn distrust(&self) {
        self.link.publish_failed(0);
    }

    async fn connect_error(&self) -> Option<Error> {
        match self.link.connected().await {
            Some(_) => None,
            None => self.link.stats().last_error,
        }
    }

    fn stats(&self) -> CacheStats {
        let mut stats = self.link.stats();
        stats.bypassed |= self.witnesses.are_failing();
        stats
    }

    fn disconnect(&self) {
        self.link.close();
    }
}
