use counter_check::suite::Wrapper;
use counter_core::{
    Batch, Counters, Key, Outcome, Reading, Result, async_trait,
    settle::{Chunk, Settlement},
};

use super::Tally;
use crate::support::stats;

/// The cache as the suites call it. Left to themselves, most cases read a key only after writing
/// it, which is a miss.
pub struct Warming {
    pub cache: Counters,
    pub fills_first: bool,
    pub tally: Tally,
}

impl Warming {
    async fn fill(&self, keys: &[Key]) -> Result<()> {
        let stats = stats(&self.cache);
        // A closed cache is bypassed too, and says so here.
        self.cache.get_many(&[]).await?;
        // The suite's lost messages can cost it its witness for a moment.
        let is_excused = (stats.last_error.iter()).any(|it| it.message().contains("suite lost"));
        assert!(
            !stats.bypassed || is_excused,
            "the cache is bypassed: {stats:?}"
        );
        if self.fills_first {
            self.cache.get_many(keys).await?;
        }
        Ok(())
    }
}

impl Drop for Warming {
    fn drop(&mut self) {
        self.tally.count(stats(&self.cache));
    }
}

#[async_trait]
impl Wrapper for Warming {
    fn inner(&self) -> &Counters {
        &self.cache
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.fill(&batch.keys()).await?;
        self.cache.apply(batch).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let keys = chunk.deltas().iter().map(|(key, _)| key.clone());
        self.fill(&Vec::from_iter(keys)).await?;
        self.cache.store().writers()?.settle(chunk).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.fill(&[]).await?;
        self.cache.store().read(keys).await
    }
}
