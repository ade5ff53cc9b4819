//! The journal's directory on a real disk.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{
        self,
        ErrorKind::{QuotaExceeded, StorageFull},
        Write,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};

use super::{failure, reserve};
use crate::protocol::JournalFile;

const JOURNAL: &str = "journal";
const NEXT_JOURNAL: &str = "journal.new";
const LOCK: &str = "lock";

/// A store that was just dropped, or a process that was just killed, lets go within moments.
const LOCK_ATTEMPTS: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// Why a write-behind store did not open: another store has its journal open.
///
/// A program that only reads can then open the same database without write-behind.
#[derive(Debug)]
pub struct JournalInUse(());

impl JournalInUse {
    /// Whether this is the cause of the error.
    pub fn caused(error: &Error) -> bool {
        std::error::Error::source(error).is_some_and(|source| source.is::<Self>())
    }
}

impl fmt::Display for JournalInUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another store holds the journal's lock")
    }
}

impl std::error::Error for JournalInUse {}

/// The shipped [`JournalFile`].
#[derive(Debug)]
pub struct DiskJournal(Arc<Directory>);

#[derive(Debug)]
struct Directory {
    path: PathBuf,
    /// Each operation holds this for reading, so none is in progress once it has been released.
    lock: RwLock<Option<Lock>>,
    file: Mutex<Option<Arc<File>>>,
    sizes: Mutex<Sizes>,
}

#[derive(Debug, Default)]
struct Sizes {
    journal: u64,
    /// The reserve has at least this many bytes.
    reserve: u64,
}

#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is just starting shares the descriptor.
        let _ = self.0.unlock();
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl DiskJournal {
    /// Creates the directory if it is absent, and locks it.
    pub async fn open(directory: &Path) -> Result<Self> {
        let path = directory.to_owned();
        let place = directory.display().to_string();
        match blocking(move || Directory::open(path)).await {
            Ok(Some(directory)) => Ok(Self(Arc::new(directory))),
            Ok(None) => Err(Error::new(
                ErrorKind::NotApplied,
                format!(
                    "the journal {place} is in use; close the store or process that has it, or \
                     give each its own directory"
                ),
            )
            .with_source(JournalInUse(()))),
            Err(cause) => Err(failure(&place, "open", cause)),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let directory = Arc::clone(&self.0);
        blocking(move || match &*directory.lock.read() {
            Some(_) => work(&directory),
            None => Err(io::Error::other("it has been released")),
        })
        .await
    }
}

impl Directory {
    /// `None` if somebody else has the lock.
    fn open(path: PathBuf) -> io::Result<Option<Self>> {
        let path = std::path::absolute(path)?;
        let created = path.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&path)?;
        (path.ancestors().skip(1).take(created)).try_for_each(sync_directory)?;
        let lock = (File::options().create(true).append(true)).open(path.join(LOCK))?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => {
                    return Ok(Some(Self {
                        path,
                        lock: RwLock::new(Some(Lock(lock))),
                        file: Mutex::new(None),
                        sizes: Mutex::default(),
                    }));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
        }
        Ok(None)
    }

    fn file(&self) -> io::Result<Arc<File>> {
        let file = self.file.lock().clone();
        file.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// Makes sure that the journal could be rewritten on a full disk after growing by this much.
    fn make_room(&self, more: u64) -> io::Result<()> {
        let mut sizes = self.sizes.lock();
        sizes.journal += more;
        if sizes.reserve < reserve::needed(sizes.journal) {
            sizes.reserve = reserve::resize(&self.path, sizes.journal)?;
        }
        Ok(())
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let (journal, mut sizes) = (self.path.join(JOURNAL), self.sizes.lock());
        sizes.reserve = 0;
        let file = match self.replace_with_new_file(&journal, bytes) {
            Err(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
                reserve::spend(&self.path, &journal, bytes)?.ok_or(cause)?
            }
            Err(cause) => return Err(cause),
            Ok(file) => {
                // The journal will grow as long again. The next append reports a failure.
                let length = sizes.journal.max(bytes.len() as u64);
                sizes.reserve = reserve::resize(&self.path, length).unwrap_or(0);
                file
            }
        };
        sizes.journal = bytes.len() as u64;
        *self.file.lock() = Some(Arc::new(file));
        Ok(())
    }

    fn replace_with_new_file(&self, journal: &Path, bytes: &[u8]) -> io::Result<File> {
        let next = self.path.join(NEXT_JOURNAL);
        let mut file = File::create(&next)?;
        if let Err(cause) = file.write_all(bytes).and_then(|()| file.sync_all()) {
            // On a full disk the half-written file would keep it full.
            let _ = fs::remove_file(&next);
            return Err(cause);
        }
        fs::rename(&next, journal)?;
        sync_directory(&self.path).map(|()| file)
    }
}

/// Whether the directory's lock is held, and the journal's bytes; each `None` if there is no such
/// file.
pub(super) fn look_into(directory: &Path) -> io::Result<(Option<bool>, Option<Vec<u8>>)> {
    // A store that opens meanwhile waits out this moment.
    let is_held = |lock: File| match lock.try_lock_shared() {
        Ok(()) => lock.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause),
    };
    let lock = if_present(File::open(directory.join(LOCK)).and_then(is_held))?;
    Ok((lock, if_present(fs::read(directory.join(JOURNAL)))?))
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Makes a change of the names in it durable, where the system lets a directory be opened.
pub(super) fn sync_directory(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(path)?.sync_all()?;
    }
    Ok(())
}

#[async_trait]
impl JournalFile for DiskJournal {
    fn place(&self) -> String {
        self.0.path.join(JOURNAL).display().to_string()
    }

    fn boot(&self) -> Option<u128> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        uuid::Uuid::try_parse(id.trim()).ok().map(|id| id.as_u128())
    }

    async fn read(&self) -> io::Result<Option<Vec<u8>>> {
        self.run(|directory| if_present(fs::read(directory.path.join(JOURNAL))))
            .await
    }

    async fn replace(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.run(move |directory| directory.replace(&bytes)).await
    }

    async fn append(&self, bytes: Vec<u8>, sync: bool) -> io::Result<()> {
        self.run(move |directory| {
            let file = directory.file()?;
            directory.make_room(bytes.len() as u64)?;
            (&*file).write_all(&bytes)?;
            if sync { file.sync_data() } else { Ok(()) }
        })
        .await
    }

    async fn make_room(&self) -> io::Result<()> {
        self.run(|directory| directory.make_room(0)).await
    }

    async fn sync(&self) -> io::Result<()> {
        self.run(|directory| directory.file()?.sync_data()).await
    }

    async fn remove(&self) -> io::Result<()> {
        self.run(|directory| {
            directory.file.lock().take();
            fs::remove_file(directory.path.join(JOURNAL))?;
            reserve::remove(&directory.path)?;
            sync_directory(&directory.path)
        })
        .await
    }

    async fn release(&self) {
        let directory = Arc::clone(&self.0);
        let release = move || directory.lock.write().take();
        // If the runtime is shutting down, the lock goes with the last reference instead.
        let _ = tokio::task::spawn_blocking(move || drop(release())).await;
    }
}
