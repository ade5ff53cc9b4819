//! How write-behind reaches the world.

use std::{io, sync::Arc};

use async_trait::async_trait;
use counter_core::{CounterStore, Origin};

use crate::clean::CleanCache;

/// Everything through which the protocol reaches the world.
pub struct Ports<C> {
    /// The store behind. It gets `refresh`, `apply`, `settle`, the writer calls and `close`.
    pub backing: Arc<dyn CounterStore>,
    /// The journal, if there is one. The configuration's directory is not looked at.
    pub journal: Option<Arc<dyn JournalFile>>,
    /// Time.
    pub clock: C,
    /// Where loaded values are kept.
    pub clean: Arc<dyn CleanCache>,
    /// Starts each token that the store makes up. It must differ at every opening.
    pub token_prefix: String,
    /// Seeds the hash of keys.
    pub seed: u64,
    /// What heartbeats say, and how often. Without it there are none.
    pub origin: Option<Origin>,
}

/// One file that outlives the process.
///
/// `sync` may overlap the other calls; they never overlap each other. After a failed `append` or
/// `sync` the protocol trusts nothing that it wrote, and calls only `replace` until `make_room`
/// succeeds.
#[async_trait]
pub trait JournalFile: Send + Sync + 'static {
    /// Where it is, for messages.
    fn place(&self) -> String;

    /// The whole file, or `None` if there is none.
    async fn read(&self) -> io::Result<Option<Vec<u8>>>;

    /// Replaces or creates the file atomically; on success it is synced. It should work on a full
    /// disk, for bytes that say no more than the file did.
    async fn replace(&self, bytes: Vec<u8>) -> io::Result<()>;

    /// Adds to the end of the file that `replace` made. With `sync`, syncs it too.
    async fn append(&self, bytes: Vec<u8>, sync: bool) -> io::Result<()>;

    /// Succeeds if there is room for appends.
    async fn make_room(&self) -> io::Result<()>;

    /// Makes every completed append survive a power loss.
    async fn sync(&self) -> io::Result<()>;

    /// Stores the bytes of a damaged journal where nothing deletes them, and tells where.
    async fn keep_damaged(&self, _bytes: Vec<u8>) -> io::Result<String> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Whether somebody has deleted the file. Appends still succeed, and `replace` makes a new one.
    fn is_gone(&self) -> bool {
        false
    }

    /// Says that the store takes no more adds, and will soon `release`. From then on a file that is
    /// gone stays so. It does not block.
    fn announce_leaving(&self) {}

    /// Deletes the file.
    async fn remove(&self) -> io::Result<()>;

    /// Lets another process open the journal, once calls in progress are over.
    async fn release(&self);
}
