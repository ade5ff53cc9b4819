use std::{slice, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Action, Batch, CounterStore, Durability, Error, ErrorKind, Freshness, Guarantee, Key, Outcome,
    Reading, Result,
    commit::{Database, Failure, Wait, apply_in},
    protocol::{Clock, timeout},
};

use super::reading;

const DEADLINE: Duration = Duration::from_secs(10);
const LOCK_LIFE: Duration = Duration::from_secs(1);
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// Redis as recipe (a) uses it. Each method is one command.
#[async_trait]
pub trait PlainCache: Send + Sync + 'static {
    /// `GET name`
    async fn get(&self, name: &str) -> Result<Option<i64>>;

    /// `INCRBY name delta`, which makes a missing entry one that never expires.
    async fn increment(&self, name: &str, delta: i64) -> Result<()>;

    /// `SET name value NX PX life`, and whether it was set.
    async fn set_if_absent(&self, name: &str, value: i64, life: Duration) -> Result<bool>;

    /// `DEL name`
    async fn delete(&self, name: &str) -> Result<()>;
}

/// Recipe (a): a cache that is initialised from the database's count under a lock, and incremented,
/// if present, inside the SQL transaction.
///
/// It takes adds, joins and leaves. The counter's own row stands for `SELECT COUNT(*)`.
pub struct CountedCache<C> {
    database: Arc<dyn Database>,
    cache: Arc<dyn PlainCache>,
    clock: C,
    ttl: Duration,
}

impl<C: Clock> CountedCache<C> {
    /// A real `database` comes from `SqlStore::protocol_database`.
    pub fn new(
        database: Arc<dyn Database>,
        cache: Arc<dyn PlainCache>,
        clock: C,
        ttl: Duration,
    ) -> Self {
        Self {
            database,
            cache,
            clock,
            ttl,
        }
    }

    async fn write(&self, batch: &Batch, deltas: &[i64]) -> Result<Outcome> {
        let mut session = self.database.session().await.map_err(Failure::into_error)?;
        (session.begin(Wait::Long).await).map_err(Failure::into_error)?;
        let outcome = apply_in(session.as_mut(), batch).await?;
        if outcome.is_applied() && !outcome.is_replay() {
            for (operation, &delta) in batch.operations().iter().zip(deltas) {
                let name = format!("count:{}", operation.key());
                if self.cache.get(&name).await.map_err(aborted)?.is_some() {
                    self.cache.increment(&name, delta).await.map_err(aborted)?;
                }
            }
        }
        match session.commit().await {
            Ok(()) => Ok(outcome),
            Err(Failure::Lost(error)) => Err(error.with_kind(ErrorKind::OutcomeUnknown)),
            Err(failure) => Err(aborted(failure.into_error())),
        }
    }

    async fn value(&self, key: &Key) -> Result<i64> {
        let (name, lock) = (format!("count:{key}"), format!("lock:{key}"));
        loop {
            if let Some(value) = self.cache.get(&name).await? {
                return Ok(value);
            }
            if self.cache.set_if_absent(&lock, 1, LOCK_LIFE).await? {
                break;
            }
            self.clock.sleep(LOCK_PAUSE).await;
        }
        let mut session = self.database.session().await.map_err(Failure::into_error)?;
        let counted = session.read(slice::from_ref(key)).await;
        let count = counted.map_err(Failure::into_error)?[0].value();
        self.cache.set_if_absent(&name, count, self.ttl).await?;
        self.cache.delete(&lock).await?;
        Ok(count)
    }

    async fn in_time<T>(
        &self,
        late: ErrorKind,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = timeout(&self.clock, DEADLINE, call).await;
        result.unwrap_or_else(|| Err(Error::new(late, format!("no answer within {DEADLINE:?}"))))
    }
}

fn aborted(error: Error) -> Error {
    error.with_kind(ErrorKind::TransactionAborted)
}

fn delta(action: &Action) -> Result<i64> {
    match action {
        Action::Add { delta, .. } => Ok(*delta),
        Action::Join { .. } => Ok(1),
        Action::Leave { .. } => Ok(-1),
        Action::Require { .. }
        | Action::Set { .. }
        | Action::Remove
        | Action::Raise { .. }
        | Action::Reservation { .. } => {
            let message = "this recipe takes only adds, joins and leaves";
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

#[async_trait]
impl<C: Clock> CounterStore for CountedCache<C> {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let deltas = batch.operations().iter().map(|op| delta(op.action()));
        let deltas: Vec<i64> = deltas.collect::<Result<_>>()?;
        let written = self.write(&batch, &deltas);
        self.in_time(ErrorKind::OutcomeUnknown, written).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let mut readings = Vec::with_capacity(keys.len());
        for key in keys {
            let value = self.in_time(ErrorKind::NotApplied, self.value(key));
            readings.push(reading(value.await?));
        }
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Cached { ttl: self.ttl }, Durability::Durable)
    }
}
