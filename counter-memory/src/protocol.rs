//! The write-behind protocol over ports, for the model checker.
//!
//! Exempt from the compatibility promise, like every module named `protocol`.

use counter_core::{Result, protocol::Clock};
use futures_util::future::join_all;

use crate::{WriteBehind, WriteBehindConfig, records::Tail};
pub use crate::{
    clean::{CleanCache, Loaded, MapCache, MokaCache},
    journal::DiskJournal,
    ports::{JournalFile, Ports},
    volatile::Tables,
};

/// Recovers the journal, if any, and returns the store and its driver.
///
/// Calls that need the backing store or the journal make progress only while the driver is polled.
/// It ends when the store is closed or after the flush that dropping its last handle starts.
pub async fn open<C: Clock>(
    ports: Ports<C>,
    config: WriteBehindConfig,
) -> Result<(WriteBehind, impl Future<Output = ()> + Send + 'static)> {
    let (store, lanes) = crate::open::start(ports, config, false).await?;
    Ok((store, async move {
        join_all(lanes).await;
    }))
}

/// Has the journal's next write replace the file, as it would if the file had grown too long.
pub fn outgrow_journal(store: &WriteBehind) {
    store.parts.shared.ledger.with_journal(Tail::outgrow);
}
