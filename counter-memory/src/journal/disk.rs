//! One journal on a real disk.

use std::{
    fs::{self, File},
    io::{
        self,
        ErrorKind::{QuotaExceeded, StorageFull},
        Write,
    },
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use async_trait::async_trait;
use counter_core::Result;
use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use super::{
    folder::{DAMAGED, Folder, JOURNAL, Slot, if_present, keep_mode, private_file, sync_directory},
    refusal::failure,
    reserve,
};
use crate::ports::JournalFile;

const NEXT_JOURNAL: &str = "journal.new";

/// The shipped [`JournalFile`].
#[derive(Debug)]
pub struct DiskJournal(Arc<Files>);

#[derive(Debug)]
struct Files {
    slot: Mutex<Arc<Slot>>,
    /// Each operation holds this for reading, so none is in progress once it has been set.
    is_released: RwLock<bool>,
    is_leaving: AtomicBool,
    file: Mutex<Option<Arc<File>>>,
    /// Held throughout a rewrite.
    sizes: Mutex<Sizes>,
}

#[derive(Debug, Default)]
struct Sizes {
    journal: u64,
    /// The reserve has at least this many bytes.
    reserve: u64,
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl DiskJournal {
    /// Takes an empty slot in this folder, which is created if it is absent.
    pub async fn open(folder: &Path) -> Result<Self> {
        let path = folder.to_owned();
        let slot = blocking(move || Folder::named(&path)?.take_empty()).await;
        slot.map(Self::in_slot)
            .map_err(|cause| failure(&folder.display().to_string(), "open", cause))
    }

    pub(crate) fn in_slot(slot: Slot) -> Self {
        Self(Arc::new(Files {
            slot: Mutex::new(Arc::new(slot)),
            is_released: RwLock::new(false),
            is_leaving: AtomicBool::new(false),
            file: Mutex::new(None),
            sizes: Mutex::default(),
        }))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let files = Arc::clone(&self.0);
        blocking(move || match *files.is_released.read() {
            false => work(&files),
            true => Err(io::Error::other("it has been released")),
        })
        .await
    }
}

impl Files {
    fn slot(&self) -> Arc<Slot> {
        Arc::clone(&self.slot.lock())
    }

    fn file(&self) -> io::Result<Arc<File>> {
        let file = self.file.lock().clone();
        file.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// A folder that was only moved still has the counts, and so is not gone.
    fn is_gone(&self) -> bool {
        let is_unlinked = self.file().is_ok_and(|file| has_no_name(&file));
        let slot = self.slot();
        is_unlinked && !(slot.is_ours() && slot.has_journal())
    }

    /// Makes sure that the journal could be rewritten on a full disk after growing by this much.
    fn make_room(&self, more: u64) -> io::Result<()> {
        let mut sizes = self.sizes.lock();
        sizes.journal += more;
        if sizes.reserve < reserve::needed(sizes.journal) && !self.is_gone() {
            sizes.reserve = reserve::resize(&self.slot().path, sizes.journal)?;
        }
        Ok(())
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let mut sizes = self.sizes.lock();
        // `close` hands back what it cannot store, so that must not come to be in a journal too.
        if self.is_leaving.load(SeqCst) && self.is_gone() {
            return Ok(());
        }
        let mut slot = self.slot();
        if !slot.is_ours() {
            slot = Arc::new(slot.folder.take_empty()?);
            *self.slot.lock() = Arc::clone(&slot);
        }
        let journal = slot.path.join(JOURNAL);
        sizes.reserve = 0;
        let file = match replace_with_new_file(&slot.path, &journal, bytes) {
            Err(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
                reserve::spend(&slot.path, &journal, bytes)?.ok_or(cause)?
            }
            Err(cause) => return Err(cause),
            Ok(file) => {
                // The journal will grow as long again. The next append reports a failure.
                let length = sizes.journal.max(bytes.len() as u64);
                sizes.reserve = reserve::resize(&slot.path, length).unwrap_or(0);
                file
            }
        };
        sizes.journal = bytes.len() as u64;
        *self.file.lock() = Some(Arc::new(file));
        Ok(())
    }
}

#[cfg(unix)]
fn has_no_name(file: &File) -> bool {
    file.metadata()
        .is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0)
}

/// Other systems tell no count of links, so the name alone decides.
#[cfg(not(unix))]
fn has_no_name(_file: &File) -> bool {
    true
}

fn replace_with_new_file(directory: &Path, journal: &Path, bytes: &[u8]) -> io::Result<File> {
    let next = directory.join(NEXT_JOURNAL);
    let mut file = private_file().write(true).truncate(true).open(&next)?;
    let written = file
        .write_all(bytes)
        .and_then(|()| keep_mode(journal, &file));
    if let Err(cause) = written.and_then(|()| file.sync_all()) {
        // On a full disk the half-written file would keep it full.
        let _ = fs::remove_file(&next);
        return Err(cause);
    }
    fs::rename(&next, journal)?;
    sync_directory(directory).map(|()| file)
}

#[async_trait]
impl JournalFile for DiskJournal {
    fn place(&self) -> String {
        self.0.slot().path.join(JOURNAL).display().to_string()
    }

    async fn read(&self) -> io::Result<Option<Vec<u8>>> {
        self.run(|files| if_present(fs::read(files.slot().path.join(JOURNAL))))
            .await
    }

    async fn replace(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.run(move |files| files.replace(&bytes)).await
    }

    async fn append(&self, bytes: Vec<u8>, sync: bool) -> io::Result<()> {
        self.run(move |files| {
            let file = files.file()?;
            files.make_room(bytes.len() as u64)?;
            (&*file).write_all(&bytes)?;
            if sync { file.sync_data() } else { Ok(()) }
        })
        .await
    }

    async fn make_room(&self) -> io::Result<()> {
        self.run(|files| files.make_room(0)).await
    }

    async fn sync(&self) -> io::Result<()> {
        self.run(|files| files.file()?.sync_data()).await
    }

    async fn keep_damaged(&self, bytes: Vec<u8>) -> io::Result<String> {
        self.run(move |files| {
            let folder = &files.slot().folder.path;
            let path = folder.join(format!("{DAMAGED}{}", Uuid::new_v4().simple()));
            let mut file = private_file().write(true).open(&path)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            sync_directory(folder).map(|()| path.display().to_string())
        })
        .await
    }

    fn is_gone(&self) -> bool {
        // In a rewrite the old file loses its name before the new one takes its place here.
        self.0
            .sizes
            .try_lock()
            .is_some_and(|_idle| self.0.is_gone())
    }

    fn announce_leaving(&self) {
        self.0.is_leaving.store(true, SeqCst);
        self.0.slot().announce_leaving();
    }

    async fn remove(&self) -> io::Result<()> {
        self.run(|files| {
            let slot = files.slot();
            files.file.lock().take();
            if !slot.is_ours() {
                return Ok(());
            }
            reserve::remove(&slot.path)?;
            if_present(fs::remove_file(slot.path.join(NEXT_JOURNAL)))?;
            if_present(fs::remove_file(slot.path.join(JOURNAL)))?;
            sync_directory(&slot.path)
        })
        .await
    }

    async fn release(&self) {
        let files = Arc::clone(&self.0);
        let release = move || {
            *files.is_released.write() = true;
            files.slot().release();
        };
        // If the runtime is shutting down, the lock goes with the last reference instead.
        let _ = tokio::task::spawn_blocking(release).await;
    }
}
