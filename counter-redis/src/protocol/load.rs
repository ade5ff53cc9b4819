//! A miss: claim the entry, read the backing store, publish.

use std::sync::Arc;

use counter_core::{CounterStore, Error, Key, Reading, Result, protocol::Clock};

use super::{
    Claim, Connection, Update,
    link::{Link, OnFailure},
    publish::Publisher,
    witness::Witnesses,
};

pub(super) struct Loader<N, C, A> {
    pub backing: Arc<dyn CounterStore>,
    pub link: Arc<Link<N, C>>,
    pub witnesses: Arc<Witnesses<N, C>>,
    pub publisher: Publisher<N, C>,
    pub attempts: A,
}

impl<N: Connection, C: Clock, A: Fn() -> u64> Loader<N, C, A> {
    #[tracing::instrument(name = "cache_miss", level = "debug", skip_all, fields(keys = keys.len()))]
    pub async fn load(&self, keys: Vec<Key>) -> Result<Vec<Reading>> {
        // The claim comes first, so that any write which this read misses finds the entry there.
        let claims = self.claim(&keys).await;
        let unfilled: Vec<Key> = (keys.iter().zip(&claims))
            .filter(|(_, claim)| !matches!(claim, Claim::Filled(_)))
            .map(|(key, _)| key.clone())
            .collect();
        let era = self.witnesses.era();
        let mut loaded = Vec::new().into_iter();
        if !unfilled.is_empty() {
            loaded = self.backing.read(&unfilled).await?.into_iter();
        }

        let mut readings = Vec::with_capacity(keys.len());
        let mut updates = Vec::with_capacity(unfilled.len());
        for (key, claim) in keys.into_iter().zip(claims) {
            let fills = match claim {
                Claim::Filled(reading) => {
                    readings.push(reading);
                    continue;
                }
                Claim::Unfilled(nonce) => Some(nonce),
                Claim::Unavailable => None,
            };
            let too_few = || Error::invalid("the store answered a read with too few readings");
            let reading = loaded.next().ok_or_else(too_few)?;
            readings.push(reading);
            updates.push((key, Update::Raise { reading, fills }));
        }
        self.publisher.publish(updates, era).await;
        Ok(readings)
    }

    /// A client that trusts no entry creates none either: after an outage, other clients may not
    /// be publishing yet.
    async fn claim(&self, keys: &[Key]) -> Vec<Claim> {
        let (mut claims, known) = (None, self.witnesses.known());
        if let Some(connection) = self.link.trusted().filter(|_| !known.is_empty()) {
            let claim = connection.claim(keys, (self.attempts)(), &known);
            claims = (self.link.call(&connection, OnFailure::Reconnect, claim)).await;
        }
        claims.unwrap_or_else(|| vec![Claim::Unavailable; keys.len()])
    }
}
