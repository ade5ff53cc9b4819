//! A SQLite database's files: the main one, and beside it the write-ahead log and that log's index.
//!
//! Nothing here opens a file that exists. Closing it would drop the locks that SQLite holds on it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::{Duration, Instant, SystemTime},
};

use counter_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// Scans wait for a log of this size to be emptied. SQLite's own checkpoints keep it near 4 MB.
pub(super) const LONG_WAL_BYTES: u64 = 16 << 20;
/// How long scans stop waiting, after another program's reader has kept the log from being emptied.
const CHECKPOINT_REST: Duration = Duration::from_secs(10);

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn wal_bytes(path: &Path) -> u64 {
    fs::metadata(beside(path, "-wal")).map_or(0, |it| it.len())
}

/// Makes an empty file that only its owner can read. SQLite gives its other files the same mode.
pub(super) fn create(path: &Path) -> Result<()> {
    // No other store of this process may lock the file before we have closed it.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    if !path.exists() {
        let failed = |cause| Error::invalid(format!("cannot create {}: {cause}", path.display()));
        options
            .append(true)
            .create(true)
            .open(path)
            .map_err(failed)?;
    }
    Ok(())
}

/// Processes that reach one file by two paths each keep a log of their own, and overwrite each other.
pub(super) fn check_has_one_path(path: &Path) -> Result<()> {
    let refuse = |why: &str| Err(Error::invalid(format!("{} {why}", path.display())));
    #[cfg(unix)]
    if fs::metadata(path)
        .is_ok_and(|it| it.is_file() && std::os::unix::fs::MetadataExt::nlink(&it) > 1)
    {
        return refuse(
            "has several hard links, and SQLite loses writes that come by another one; replace the others with copies",
        );
    }
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        let found = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
        if found.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return refuse(
                "is mounted by itself, so its -wal file, which has the latest counts, is not shared or kept; mount its folder",
            );
        }
    }
    Ok(())
}

/// When a file that nobody has open was last written. It is `None` while there is a log beside it.
pub(super) fn at_rest_since(path: &Path) -> Option<SystemTime> {
    let modified = fs::metadata(path).and_then(|it| it.modified()).ok();
    modified.filter(|_| !beside(path, "-wal").exists())
}

type FileId = (u64, u64);

#[cfg(unix)]
fn id_of(path: &Path) -> Option<FileId> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

/// Elsewhere a file that is open cannot be deleted.
#[cfg(not(unix))]
fn id_of(_: &Path) -> Option<FileId> {
    None
}

pub(super) struct WatchedFile {
    /// Each file, and which one stood at its path when it was first seen.
    files: [(PathBuf, OnceLock<FileId>); 3],
    gave_up: Mutex<Option<Instant>>,
}

impl WatchedFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            files: ["", "-wal", "-shm"].map(|it| (beside(&path, it), OnceLock::new())),
            gave_up: Mutex::default(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        for (path, first) in &self.files {
            let present = id_of(path);
            let first = present.map_or(first.get(), |id| Some(first.get_or_init(|| id)));
            if first.copied() != present {
                let message = format!("{} was deleted or replaced while in use", path.display());
                return Err(Error::new(ErrorKind::NotApplied, message));
            }
        }
        Ok(())
    }

    /// All connections of a process share one index, even if it was deleted before they were made.
    pub(super) fn check_has_index(&self) -> Result<()> {
        let index = &self.files[2].0;
        let message = || {
            format!(
                "{} was deleted while in use; close this process's other connections to the database",
                index.display()
            )
        };
        (index.exists().then_some(())).ok_or_else(|| Error::new(ErrorKind::NotApplied, message()))
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        let is_resting = self
            .gave_up
            .lock()
            .is_some_and(|at| at.elapsed() < CHECKPOINT_REST);
        !is_resting && wal_bytes(&self.files[0].0) > LONG_WAL_BYTES
    }

    pub(super) fn give_up_checkpoints(&self) {
        *self.gave_up.lock() = Some(Instant::now());
        let file = self.files[1].0.display();
        tracing::warn!(%file, "SQLite's log keeps growing, as a long read holds it open");
    }
}
