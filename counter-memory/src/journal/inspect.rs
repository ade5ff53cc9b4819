//! What a journal holds, read without its database and without its lock.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use counter_core::{
    Error, Key, Result, StoreId,
    protocol::{AnyClock, TokioClock},
    settle::WriterId,
};

use super::{
    folder::{self, Folder, JOURNAL, LOCK, if_present},
    refusal::{failure, unreadable},
    replay::replay,
};
use crate::{
    JournalMode, WriteBehindConfig,
    clean::MokaCache,
    ledger::{Ledger, Load},
    records::Contents,
};

/// What a journal held at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalContents {
    path: PathBuf,
    store: StoreId,
    place: Option<String>,
    writer: WriterId,
    mode: JournalMode,
    is_in_use: bool,
    bytes: u64,
    torn_bytes: u64,
    unsent: Vec<(Key, i64)>,
    in_doubt: Vec<(Key, i64)>,
}

/// Refuses a path that is no folder, or a folder that holds other things and no journal.
pub(crate) fn require_journals_folder(folder: &Folder) -> Result<()> {
    let name = folder.path.display().to_string();
    let entries =
        if_present(fs::read_dir(&folder.path)).map_err(|cause| failure(&name, "read", cause))?;
    let belongs = |entry: fs::DirEntry| folder::belongs(&entry.file_name().to_string_lossy());
    match entries.is_some_and(|entries| entries.flatten().all(belongs))
        || !folder.occupied().is_empty()
    {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "{name} is not a journal's folder; check the path"
        ))),
    }
}

fn is_locked(slot: &Path) -> io::Result<bool> {
    let Some(lock) = if_present(File::open(slot.join(LOCK)))? else {
        return Ok(false);
    };
    match lock.try_lock_shared() {
        Ok(()) => lock.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

impl JournalContents {
    /// Reads each journal in this folder, whether or not a process has it open. It changes nothing,
    /// needs neither the database nor a runtime, and blocks while it reads.
    ///
    /// # Errors
    /// If the folder is absent or is one for other things, or a journal cannot be read.
    pub fn read_all(folder: impl AsRef<Path>) -> Result<Vec<Self>> {
        let name = folder.as_ref().display().to_string();
        let folder =
            Folder::named(folder.as_ref()).map_err(|cause| failure(&name, "read", cause))?;
        require_journals_folder(&folder)?;
        let slots = folder.occupied();
        slots
            .iter()
            .filter_map(|slot| Self::read(slot).transpose())
            .collect()
    }

    /// `None` if its process has closed meanwhile.
    fn read(slot: &Path) -> Result<Option<Self>> {
        let path = slot.join(JOURNAL);
        let name = path.display().to_string();
        let cannot_read = |cause| failure(&name, "read", cause);
        let is_in_use = is_locked(slot).map_err(cannot_read)?;
        let Some(file) = if_present(fs::read(&path)).map_err(cannot_read)? else {
            return Ok(None);
        };
        let contents = Contents::parse(&file, false).map_err(|why| unreadable(&name, &why))?;
        let (header, notes) = (contents.header, contents.notes());
        let (config, clean) = (WriteBehindConfig::new(), Arc::new(MokaCache::new(0)));
        let load = Load::new(&config, true, AnyClock::new(TokioClock::default()));
        let ledger = Ledger::new(&config, load, clean, 0, header.writer, header.confirmed);
        replay(&contents, &ledger, notes.confirmed).map_err(|why| unreadable(&name, &why))?;
        let (in_doubt, unsent) = ledger.unconfirmed();
        Ok(Some(Self {
            path,
            store: header.store,
            place: notes.place,
            writer: header.writer,
            mode: header.mode,
            is_in_use,
            bytes: file.len() as u64,
            torn_bytes: contents.torn_bytes as u64,
            unsent,
            in_doubt,
        }))
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The store that it belongs to.
    pub fn store_id(&self) -> StoreId {
        self.store
    }

    /// Where that store was configured to be. A journal of the first release does not say.
    pub fn place(&self) -> Option<&str> {
        self.place.as_deref()
    }

    /// The writer that it flushes as.
    pub fn writer(&self) -> WriterId {
        self.writer
    }

    /// The mode that it was written in.
    pub fn mode(&self) -> JournalMode {
        self.mode
    }

    /// Whether a store has it open.
    pub fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The bytes at its end that hold no whole write: a crash cut it short, or it is in progress.
    pub fn torn_bytes(&self) -> u64 {
        self.torn_bytes
    }

    /// The deltas that have certainly not reached the database, in key order. A key comes twice
    /// only if its sum would overflow.
    pub fn unsent(&self) -> &[(Key, i64)] {
        &self.unsent
    }

    /// As [`unsent`](Self::unsent), for the deltas that were ready to be sent and that the journal
    /// does not know to be stored. Only the database can tell, so never add them by hand. A
    /// running store notes within a heartbeat what has been confirmed.
    pub fn in_doubt(&self) -> &[(Key, i64)] {
        &self.in_doubt
    }
}
