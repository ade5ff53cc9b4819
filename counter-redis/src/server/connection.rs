use std::{sync::Arc, time::Duration};

use counter_core::{Error, ErrorKind, Key, Reading, Result};
use redis::{RedisError, Value, from_redis_value};

use super::{
    fault::Fault,
    greeting::Greeting,
    layout::{Layout, nonce_text, reading_text, witnesses_text},
    wire::{Request, Routing, Wire},
};
use crate::protocol::{Claim, Connection, Posting, Update, Witness};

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
    async fn entries(
        &self,
        request: Request<'_>,
        keys: &[Key],
        known: &[Witness],
    ) -> Result<Vec<Claim>> {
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
            Value::BulkString(entry) => self.layout.entry(name, entry, known),
            _ => Claim::Unavailable,
        };
        Ok(names.iter().zip(&values).map(entry).collect())
    }
}

impl Connection for RedisConnection {
    async fn lookup(&self, keys: &[Key], known: &[Witness]) -> Result<Vec<Option<Reading>>> {
        let filled = |entry| match entry {
            Claim::Filled(reading) => Some(reading),
            _ => None,
        };
        let request = match self.is_stamped {
            true => Request::GetStamped,
            false => Request::Get,
        };
        let entries = self.entries(request, keys, known).await?;
        Ok(entries.into_iter().map(filled).collect())
    }

    async fn claim(&self, keys: &[Key], attempt: u64, known: &[Witness]) -> Result<Vec<Claim>> {
        let arguments = self.layout.claim_arguments(attempt, self.is_stamped, known);
        self.entries(Request::Claim(&arguments), keys, known).await
    }

    async fn publish(&self, updates: &[(Key, Update)], known: &[Witness]) -> Result<()> {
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
        let known = witnesses_text(known);
        let request = Request::Publish(&arguments, &known);
        let published = self.wire.request(self.routing, request, &names).await;
        published.map(drop).map_err(unavailable)
    }

    async fn post(&self, slot: usize, candidate: Witness) -> Result<Option<Posting>> {
        let (name, arguments) = (
            [self.layout.slot(slot)],
            self.layout.post_arguments(candidate),
        );
        let posted = self
            .wire
            .request(self.routing, Request::Post(&arguments), &name);
        let reply = posted.await.map_err(unavailable)?;
        Ok(posting(reply))
    }
}

fn posting(reply: Vec<Value>) -> Option<Posting> {
    let (witness, life, left): (String, u64, u64) = from_redis_value(Value::Array(reply)).ok()?;
    // Redis keeps a key through the whole of its last millisecond.
    let left = left.saturating_add(1).min(life);
    Some(Posting {
        witness: Witness(u64::from_str_radix(&witness, 16).ok()?),
        age: Duration::from_millis(life - left),
        left: Duration::from_millis(left),
    })
}

fn unavailable(error: RedisError) -> Error {
    Fault::from(error)
        .into_error()
        .with_kind(ErrorKind::NotApplied)
}
