use counter_core::{
    Batch, CounterStore, Counters, Entry, Guarantee, Key, Laggards, Maintenance, Outcome, Peek,
    Reading, Result, Retirement, Scan, Selection, Stats, StoreId, TokenUse, Writer, async_trait,
    settle::{Chunk, Settlement, WriterId},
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
#[deny(clippy::missing_trait_methods)]
impl CounterStore for Warming {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.fill(&batch.keys()).await?;
        self.cache.apply(batch).await
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.fill(std::slice::from_ref(key)).await?;
        self.cache.record(key, delta).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let keys = chunk.deltas().iter().map(|(key, _)| key.clone());
        self.fill(&Vec::from_iter(keys)).await?;
        self.cache.store().settle(chunk).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.fill(&[]).await?;
        self.cache.store().read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.cache.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.cache.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.cache.guarantee()
    }

    fn try_record(&self, key: &Key, delta: i64) -> bool {
        self.cache.store().try_record(key, delta)
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.cache.store().refresh(keys).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.cache.store().scan(scan).await
    }

    async fn purge(&self, selection: &Selection) -> Result<u64> {
        self.cache.store().purge(selection).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.cache.maintain().await
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.cache.store().store_id().await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.cache.store().open_writer().await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.cache.store().retire_writer(writer, how).await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.cache.store().ask_to_flush(writer).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.cache.store().wait_for_writers().await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.cache.store().token_use(token).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.cache.store().forget_tokens(tokens).await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.cache.writers().await
    }

    fn try_add_capped(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        self.cache.store().try_add_capped(key, delta, cap)
    }

    fn peek(&self, key: &Key, delta: i64, cap: i64) -> Peek {
        self.cache.peek(key, delta, cap)
    }

    fn stats(&self) -> Stats {
        self.cache.stats()
    }
}
