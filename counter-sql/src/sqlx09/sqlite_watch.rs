//! Notices when a SQLite database's files are deleted or replaced, which SQLite itself does not.
//!
//! The store then stops for good. Other connections, of this process or another, may still have the
//! old files open, and a new connection beside them would write over their commits.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use counter_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::sqlite_file::{LONG_WAL_BYTES, beside};

/// How long scans stop waiting, after another program's reader has kept the log from being emptied.
const CHECKPOINT_REST: Duration = Duration::from_secs(10);

type FileId = (u64, u64);

#[cfg(unix)]
fn id_of(path: &Path) -> io::Result<Option<FileId>> {
    use std::os::unix::fs::MetadataExt;
    match std::fs::metadata(path) {
        Ok(found) => Ok(Some((found.dev(), found.ino()))),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Elsewhere a file that is open cannot be deleted.
#[cfg(not(unix))]
fn id_of(_: &Path) -> io::Result<Option<FileId>> {
    Ok(None)
}

fn gone(path: &Path) -> Error {
    let message = format!(
        "{} was deleted or replaced while in use; stop every process that has the database open, and then start them again",
        path.display()
    );
    Error::new(ErrorKind::NotApplied, message)
}

struct File {
    path: PathBuf,
    /// Which file stood at the path when one was first seen there.
    first: OnceLock<FileId>,
}

impl File {
    fn has_gone(&self) -> Result<bool> {
        // Another connection may see a new file between our look and our answer.
        let was_seen = self.first.get().is_some();
        let present = id_of(&self.path).map_err(|cause| {
            let message = format!("cannot look at {}: {cause}", self.path.display());
            Error::new(ErrorKind::NotApplied, message)
        })?;
        Ok(present.map_or(was_seen, |id| *self.first.get_or_init(|| id) != id))
    }
}

/// One store's watch over its database.
#[derive(Default)]
pub(super) struct Watch {
    /// The last connection to close deletes the log, so later ones start with other files.
    open: Mutex<Weak<OpenFiles>>,
    stopped: Arc<OnceLock<Error>>,
}

impl Watch {
    /// A new connection to a replaced main file would mix the old one's log into it.
    pub(super) fn check_before_connecting(&self) -> Result<()> {
        let open = self.open.lock();
        if let Some(files) = open.upgrade() {
            files.check_one(&files.main)?;
        }
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    /// The files of a connection that is open. It must let go of them before it closes.
    pub(super) fn join(&self, path: &Path, is_immutable: bool) -> Arc<OpenFiles> {
        let file = |suffix| File {
            path: beside(path, suffix),
            first: OnceLock::new(),
        };
        let mut open = self.open.lock();
        let files = open.upgrade().unwrap_or_else(|| {
            Arc::new(OpenFiles {
                main: file(""),
                log: file("-wal"),
                index: file("-shm"),
                is_immutable,
                stopped: self.stopped.clone(),
                gave_up: Mutex::default(),
            })
        });
        *open = Arc::downgrade(&files);
        files
    }
}

pub(super) struct OpenFiles {
    main: File,
    log: File,
    index: File,
    /// Such connections take no lock, so other readers' logs come and go beside them.
    is_immutable: bool,
    stopped: Arc<OnceLock<Error>>,
    gave_up: Mutex<Option<Instant>>,
}

impl OpenFiles {
    pub(super) fn check(&self) -> Result<()> {
        self.check_one(&self.main)?;
        if !self.is_immutable {
            self.check_one(&self.log)?;
            self.check_one(&self.index)?;
        }
        Ok(())
    }

    fn check_one(&self, file: &File) -> Result<()> {
        if file.has_gone()? {
            self.stopped.get_or_init(|| gone(&file.path));
        }
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    /// All connections of a process share one index, even if it was deleted before they were made.
    pub(super) fn check_has_index(&self) -> Result<()> {
        if matches!(self.index.path.try_exists(), Ok(false)) {
            self.stopped.get_or_init(|| gone(&self.index.path));
        }
        self.check()
    }

    /// Whether the latest commits are in a file that will vanish with the open connections.
    pub(super) fn has_lost_log(&self) -> bool {
        self.check().is_err() && self.log.has_gone().is_ok_and(|it| it)
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        let is_resting = self
            .gave_up
            .lock()
            .is_some_and(|at| at.elapsed() < CHECKPOINT_REST);
        !is_resting && (self.log.path.metadata()).is_ok_and(|it| it.len() > LONG_WAL_BYTES)
    }

    pub(super) fn give_up_checkpoints(&self) {
        *self.gave_up.lock() = Some(Instant::now());
        let file = self.log.path.display();
        tracing::warn!(%file, "SQLite's log keeps growing, as a long read holds it open");
    }
}
