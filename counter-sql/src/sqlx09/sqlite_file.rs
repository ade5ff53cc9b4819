//! A SQLite database's files: the main one, and beside it the write-ahead log and that log's index.
//!
//! Nothing here opens a file that exists. Closing it would drop the locks that SQLite holds on it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use counter_core::{Error, Result};
use parking_lot::Mutex;

/// Scans wait for a log of this size to be emptied. SQLite's own checkpoints keep it near 4 MB.
pub(super) const LONG_WAL_BYTES: u64 = 16 << 20;

/// SQLite keeps its other files beside the target of a symbolic link.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut name = target.into_os_string();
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
