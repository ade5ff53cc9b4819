//! A journal file in memory, on a disk that can fill up, fail to sync and hang.

use std::{io, sync::Arc};

use counter_check::suite::wrapped;
use counter_core::{Counters, Origin, Result, async_trait, protocol::TokioClock};
use counter_memory::{
    WriteBehindConfig,
    protocol::{self, JournalFile, MokaCache, Ports},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::RwLock, task::AbortHandle};

use crate::remote::Remote;

#[derive(Default)]
pub struct Disk {
    pub bytes: Option<Vec<u8>>,
    pub synced: usize,
    /// The damaged journals that were kept.
    pub kept: Vec<Vec<u8>>,
    pub replacements: usize,
    pub appends: usize,
    pub full: bool,
    /// How many rewrites a full disk still takes.
    pub reserves: usize,
    /// Appends fail as on a full disk, while all else works.
    pub failing_appends: bool,
    /// Fails the next sync, and loses what that should have saved, as Linux may.
    pub failing_sync: bool,
}

#[derive(Clone, Default)]
pub struct MemoryFile {
    disk: Arc<Mutex<Disk>>,
    /// Appends hang while the test holds this for writing.
    pub gate: Arc<RwLock<()>>,
    /// With one, the store sends heartbeats.
    pub origin: Option<Origin>,
    driver: Arc<Mutex<Option<AbortHandle>>>,
}

impl MemoryFile {
    pub fn holding(bytes: Vec<u8>) -> Self {
        let file = Self::default();
        file.disk().bytes = Some(bytes);
        file
    }

    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.disk.lock()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.disk().bytes.clone().unwrap()
    }

    /// The least that a power loss leaves.
    pub fn after_power_loss(&self) -> Self {
        let synced = self.disk().synced;
        Self::holding(self.bytes()[..synced].to_vec())
    }

    /// Ends the store's background work first, as a store that is merely dropped would flush.
    pub fn crash(&self, store: Counters) {
        self.driver.lock().take().unwrap().abort();
        drop(store);
    }

    pub async fn open(&self, backing: &Remote, config: WriteBehindConfig) -> Result<Counters> {
        let ports = Ports {
            backing: wrapped(backing.clone()).store().clone(),
            journal: Some(Arc::new(self.clone())),
            clock: TokioClock::default(),
            clean: Arc::new(MokaCache::new(100)),
            token_prefix: uuid::Uuid::new_v4().to_string(),
            seed: 1,
            origin: self.origin.clone(),
        };
        let (store, driver) = protocol::open(ports, config).await?;
        *self.driver.lock() = Some(tokio::spawn(driver).abort_handle());
        Ok(Counters::new(store))
    }
}

impl Disk {
    fn sync(&mut self) -> io::Result<()> {
        let bytes = self.bytes.as_mut().unwrap();
        if std::mem::take(&mut self.failing_sync) {
            bytes[self.synced..].fill(0);
            return Err(io::Error::other("input/output error"));
        }
        self.synced = bytes.len();
        Ok(())
    }
}

#[async_trait]
impl JournalFile for MemoryFile {
    fn place(&self) -> String {
        "in memory".into()
    }

    async fn keep_damaged(&self, bytes: Vec<u8>) -> io::Result<String> {
        self.disk().kept.push(bytes);
        Ok("a copy in memory".into())
    }

    async fn read(&self) -> io::Result<Option<Vec<u8>>> {
        Ok(self.disk().bytes.clone())
    }

    async fn replace(&self, bytes: Vec<u8>) -> io::Result<()> {
        let mut disk = self.disk();
        if disk.full {
            disk.reserves = (disk.reserves.checked_sub(1)).ok_or(io::ErrorKind::StorageFull)?;
        }
        (disk.synced, disk.bytes) = (bytes.len(), Some(bytes));
        disk.replacements += 1;
        Ok(())
    }

    async fn append(&self, bytes: Vec<u8>, sync: bool) -> io::Result<()> {
        drop(self.gate.read().await);
        let mut disk = self.disk();
        let fails = disk.full || disk.failing_appends;
        let fits = bytes.len() / if fails { 2 } else { 1 };
        disk.bytes.as_mut().unwrap().extend(&bytes[..fits]);
        disk.appends += 1;
        if fails {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if sync { disk.sync() } else { Ok(()) }
    }

    async fn make_room(&self) -> io::Result<()> {
        match self.disk().full {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    async fn sync(&self) -> io::Result<()> {
        self.disk().sync()
    }

    async fn remove(&self) -> io::Result<()> {
        self.disk().bytes = None;
        Ok(())
    }

    async fn release(&self) {}
}
