//! A folder that any number of processes share. Each journal has a slot in it: the folder itself,
//! which is where the first release looks, or `slot-1`, `slot-2` and so on inside it.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{
        self,
        ErrorKind::{AlreadyExists, NotFound, PermissionDenied},
    },
    path::{Path, PathBuf},
};

use counter_core::StoreId;
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use same_file::Handle;

pub(super) const JOURNAL: &str = "journal";
pub(super) const LOCK: &str = "lock";
/// Starts the name of a damaged journal that is kept.
pub(super) const DAMAGED: &str = "damaged-";
const SLOT: &str = "slot-";
/// Far more than the processes of one machine. It ends a search that can never succeed.
const MOST_SLOTS: usize = 100_000;

/// The slots of this process whose stores are closing, and will soon let go.
static LEAVING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// The default folder goes with its last journal. One that the user has named stays.
    is_default: bool,
}

/// A slot whose lock this process has taken.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(super) folder: Folder,
    pub(super) path: PathBuf,
    lock: Mutex<Option<Handle>>,
}

impl Folder {
    pub(crate) fn named(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        Ok(Self {
            path,
            is_default: false,
        })
    }

    /// This store's folder in the user's state folder.
    pub(crate) fn default_for(store: StoreId) -> io::Result<Self> {
        let state = match etcetera::choose_base_strategy() {
            Ok(folders) => Some(folders.state_dir().unwrap_or_else(|| folders.cache_dir())),
            // A container's user may have no home.
            Err(_) => env::var_os("XDG_STATE_HOME").map(PathBuf::from),
        };
        let state = state.filter(|path| path.is_absolute());
        let state = state.ok_or_else(|| io::Error::other("this user has no home folder"))?;
        let path = state.join("counter-store").join(store.to_string());
        Ok(Self {
            path,
            is_default: true,
        })
    }

    fn slot(&self, number: usize) -> PathBuf {
        match number {
            0 => self.path.clone(),
            _ => self.path.join(format!("{SLOT}{number}")),
        }
    }

    /// The slots that hold a journal, in order, as far as this user can see.
    pub(crate) fn occupied(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| slot_number(entry.file_name().to_str()?));
        let slots = BTreeSet::from_iter(numbers.chain([0]))
            .into_iter()
            .map(|it| self.slot(it));
        slots.filter(|slot| slot.join(JOURNAL).exists()).collect()
    }

    /// Whether a store of this process is about to let go of one of the slots.
    pub(crate) fn has_leavers(&self) -> bool {
        let is_here = |slot: &PathBuf| *slot == self.path || slot.parent() == Some(&self.path);
        LEAVING.lock().iter().any(is_here)
    }

    /// A slot with the journal of a process that has gone; `None` if it is in use, or empty by now.
    pub(crate) fn take_abandoned(&self, path: &Path) -> io::Result<Option<Slot>> {
        let slot = if_present(self.take(path))?.flatten();
        Ok(slot.filter(Slot::has_journal))
    }

    /// The first slot that is free and has no journal. It creates what is absent.
    pub(crate) fn take_empty(&self) -> io::Result<Slot> {
        for path in (0..MOST_SLOTS).map(|number| self.slot(number)) {
            match create_directories(&path).and_then(|()| self.take(&path)) {
                Ok(Some(slot)) if !slot.has_journal() => return Ok(slot),
                Ok(_) => {}
                // A process that closed has removed it just now. If that was after our attempt to
                // make it and before our look at what was in the way, it is said to exist.
                Err(cause)
                    if matches!(cause.kind(), NotFound | AlreadyExists) && self.can_exist() => {}
                Err(cause) if cause.kind() == PermissionDenied && self.is_anothers(&path) => {}
                Err(cause) => return Err(cause),
            }
        }
        Err(io::Error::other("no slot in it is free"))
    }

    fn can_exist(&self) -> bool {
        (0..3).any(|_| create_directories(&self.path).is_ok())
    }

    /// Whether a slot that we may not open is there because another user has made it.
    fn is_anothers(&self, slot: &Path) -> bool {
        slot.join(LOCK).exists() || (slot != self.path && slot.exists())
    }

    fn take(&self, path: &Path) -> io::Result<Option<Slot>> {
        let lock = private_file().append(true).open(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        let slot = Slot {
            folder: self.clone(),
            path: path.to_owned(),
            lock: Mutex::new(Some(Handle::from_file(lock)?)),
        };
        // Its last holder may have deleted the file between our opening and our locking.
        Ok(Some(slot).filter(Slot::is_ours))
    }
}

impl Slot {
    pub(super) fn has_journal(&self) -> bool {
        self.path.join(JOURNAL).try_exists().unwrap_or(true)
    }

    /// False once the lock has lost its name, after which the path may be another process's.
    pub(super) fn is_ours(&self) -> bool {
        let named = Handle::from_path(self.path.join(LOCK));
        match named {
            Ok(named) => self.lock.lock().as_ref() == Some(&named),
            // A process that has run out of descriptors still has its slot.
            Err(cause) => !is_absence(&cause) && self.lock.lock().is_some(),
        }
    }

    pub(super) fn announce_leaving(&self) {
        if let Some(_held) = &*self.lock.lock() {
            LEAVING.lock().insert(self.path.clone());
        }
    }

    /// Gives the slot up, and leaves nothing of one that has no journal.
    pub(super) fn release(&self) {
        let is_empty = self.is_ours() && !self.has_journal();
        let Some(lock) = self.lock.lock().take() else {
            return;
        };
        // What cannot be removed, mostly because it is not empty, does no harm.
        if is_empty && fs::remove_file(self.path.join(LOCK)).is_ok() {
            let own = usize::from(self.path != self.folder.path);
            let levels = own + if self.folder.is_default { 2 } else { 0 };
            let _ = self
                .path
                .ancestors()
                .take(levels)
                .try_for_each(fs::remove_dir);
        }
        // Closing is not enough while a child process that is just starting shares the descriptor.
        let _ = lock.as_file().unlock();
        LEAVING.lock().remove(&self.path);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.release();
    }
}

fn slot_number(name: &str) -> Option<usize> {
    name.strip_prefix(SLOT)?.parse().ok()
}

/// Whether a journals' folder may hold something of this name while it holds no journal.
pub(super) fn belongs(name: &str) -> bool {
    [LOCK, "lost+found"].contains(&name)
        || slot_number(name).is_some()
        || [DAMAGED, "reserve", "journal.", "."]
            .iter()
            .any(|it| name.starts_with(it))
}

/// Opens a file, which if it is absent is created for its owner alone.
pub(super) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn create_directories(path: &Path) -> io::Result<()> {
    let created = path.ancestors().take_while(|it| !it.exists()).count();
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    (path.ancestors().skip(1).take(created)).try_for_each(sync_directory)
}

fn is_absence(cause: &io::Error) -> bool {
    matches!(cause.kind(), NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if is_absence(&cause) => Ok(None),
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

/// Gives the file that is to replace the journal that one's permissions.
pub(super) fn keep_mode(journal: &Path, next: &File) -> io::Result<()> {
    let present = next.metadata()?.permissions();
    match if_present(fs::metadata(journal))?.map(|it| it.permissions()) {
        // Some file systems refuse to set even the mode that a file has.
        Some(wanted) if wanted != present => next.set_permissions(wanted),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_read_is_not_taken_for_an_absent_one() {
        let is_absent = |kind: io::ErrorKind| if_present::<()>(Err(kind.into())).is_ok();
        assert!(is_absent(NotFound) && is_absent(io::ErrorKind::NotADirectory));
        assert!(!is_absent(io::ErrorKind::PermissionDenied) && !is_absent(io::ErrorKind::Other));
    }
}
