use counter_core::{Key, Reading, Result};
use counter_redis::protocol::{Claim, Connection, Connector, Posting, Update, Witness};

/// A deliberate bug: only reads are published. Only a test that gets hits can tell.
pub struct Forgetful<T>(pub T);

impl<T: Connector> Connector for Forgetful<T> {
    type Connection = Forgetful<T::Connection>;

    async fn connect(&self) -> Result<Self::Connection> {
        self.0.connect().await.map(Forgetful)
    }
}

impl<T: Connection> Connection for Forgetful<T> {
    async fn lookup(&self, keys: &[Key], known: &[Witness]) -> Result<Vec<Option<Reading>>> {
        self.0.lookup(keys, known).await
    }

    async fn claim(&self, keys: &[Key], attempt: u64, known: &[Witness]) -> Result<Vec<Claim>> {
        self.0.claim(keys, attempt, known).await
    }

    async fn publish(&self, updates: &[(Key, Update)], known: &[Witness]) -> Result<()> {
        let mut updates = updates.to_vec();
        updates.retain(|(_, update)| !matches!(update, Update::Raise { fills: None, .. }));
        self.0.publish(&updates, known).await
    }

    async fn post(&self, slot: usize, candidate: Witness) -> Result<Option<Posting>> {
        self.0.post(slot, candidate).await
    }
}
