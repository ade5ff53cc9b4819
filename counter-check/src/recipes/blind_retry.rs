use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Batch, CounterStore, ErrorKind, Guarantee, Key, Outcome, Reading, Result};

const RETRIES: usize = 3;

/// Recipe (f): a write that fails is sent again, whether or not it may have applied.
pub struct BlindRetry(Arc<dyn CounterStore>);

impl BlindRetry {
    /// Retries the writes to `store`.
    pub fn new(store: Arc<dyn CounterStore>) -> Self {
        Self(store)
    }
}

#[async_trait]
impl CounterStore for BlindRetry {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        use ErrorKind::{NotApplied, OutcomeUnknown};
        for _ in 0..RETRIES {
            match self.0.apply(batch.clone()).await {
                Err(error) if matches!(error.kind(), NotApplied | OutcomeUnknown) => {}
                result => return result,
            }
        }
        let last = self.0.apply(batch).await;
        last.map_err(|error| error.with_kind(OutcomeUnknown))
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.0.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }
}
