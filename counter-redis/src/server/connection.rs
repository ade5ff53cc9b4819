use std::sync::Arc;

use counter_core::{Error, ErrorKind, Key, Reading, Result};
use redis::{RedisError, Value};

use super::{
    fault::Fault,
    greeting::Greeting,
    layout::{Layout, nonce_text, reading_text},
    wire::{Request, Routing, Wire},
};
use crate::protocol::{Claim, Connection, Update};

/// The real [`Connection`].
pub struct RedisConnection {
    pub(super) wire: Wire,
    pub(super) layout: Arc<Layout>,
    pub(super) greeting: Greeting,
    pub(super) routing: Routing,
    /// Whether entries are stamped with their server's run, because a proxy may hide a restart.
    pub(super) is_stamped: bool,
}

impl RedisConnection {
    async fn entries(&self, request: Request<'_>, keys: &[Key]) -> Result<Vec<Claim>> {
        let names: Vec<Vec<u8>> = keys.iter().map(|key| self.layout.key(key)).collect();
        let values = self.wire.request(self.routing, request, &names).await;
        let values = values.map_err(unavailable)?;
        if let Wire::Cluster(cluster) = &self.wire {
            cluster.check_unbroken().map_err(unavailable)?;
        }
        if values.len() != names.len() {
            let message = "Redis answered with the wrong number of entries";
            return Err(Error::new(ErrorKind::NotApplied, message));
        }
        let entry = |(name, value): (&Vec<u8>, &Value)| match value {
            Value::BulkString(entry) => self.layout.entry(name, entry),
            _ => Claim::Unavailable,
        };
        Ok(names.iter().zip(&values).map(entry).collect())
    }
}

impl Connection for RedisConnection {
    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Reading>>> {
        let filled = |entry| match entry {
            Claim::Filled(reading) => Some(reading),
            _ => None,
        };
        let request = match self.is_stamped {
            true => Request::GetStamped,
            false => Request::Get,
        };
        let entries = self.entries(request, keys).await?;
        Ok(entries.into_iter().map(filled).collect())
    }

    async fn claim(&self, keys: &[Key], attempt: u64) -> Result<Vec<Claim>> {
        let arguments = self.layout.claim_arguments(attempt, self.is_stamped);
        self.entries(Request::Claim(&arguments), keys).await
    }

    async fn publish(&self, updates: &[(Key, Update)]) -> Result<()> {
        let mut names = Vec::with_capacity(updates.len());
        let mut arguments = Vec::with_capacity(2 * updates.len());
        for (key, update) in updates {
            let name = self.layout.key(key);
            arguments.extend(match *update {
                Update::Raise { reading, fills } => [
                    reading_text(&name, reading),
                    fills.map(nonce_text).unwrap_or_default(),
                ],
                Update::Evict => Default::default(),
            });
            names.push(name);
        }
        let request = Request::Publish(&arguments);
        let published = self.wire.request(self.routing, request, &names).await;
        published.map(drop).map_err(unavailable)
    }
}

fn unavailable(error: RedisError) -> Error {
    Fault::from(error)
        .into_error()
        .with_kind(ErrorKind::NotApplied)
}
