use counter_core::{Key, Reading, Result};
use counter_redis::protocol::{Claim, Connection, Connector, Update};

/// A deliberate bug: only reads are published. Only a test that gets hits can tell.
pub struct Forgetful<T>(pub T);

impl<T: Connector> Connector for Forgetful<T> {
    type Connection = Forgetful<T::Connection>;

    async fn connect(&self) -> Result<Self::Connection> {
        self.0.connect().await.map(Forgetful)
    }
}

impl<T: Connection> Connection for Forgetful<T> {
    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Reading>>> {
        self.0.lookup(keys).await
    }

    async fn claim(&self, keys: &[Key], attempt: u64) -> Result<Vec<Claim>> {
        self.0.claim(keys, attempt).await
    }

    async fn publish(&self, updates: &[(Key, Update)]) -> Result<()> {
        let mut updates = updates.to_vec();
        updates.retain(|(_, update)| !matches!(update, Update::Raise { fills: None, .. }));
        self.0.publish(&updates).await
    }
}
