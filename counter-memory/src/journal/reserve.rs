//! Disk space that is kept beside the journal, so that a full disk can still take a rewrite.
//!
//! No chunk may be sent before the journal has it. Without this, a full disk would stop flushing.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use super::folder::{if_present, keep_mode, private_file, sync_directory};

const RESERVE: &str = "reserve";
const NEXT_RESERVE: &str = "reserve.new";

/// Room for the adds of the write that fails, and the step by which the reserve grows.
const SPARE_BYTES: u64 = 64 << 10;

/// What a rewrite of a journal of this length can need: a batch comes again in its chunk.
pub(super) fn needed(journal_bytes: u64) -> u64 {
    2 * journal_bytes + SPARE_BYTES
}

/// Makes the reserve fit a journal of this length, and tells its size.
pub(super) fn resize(directory: &Path, journal_bytes: u64) -> io::Result<u64> {
    let mut file = private_file().append(true).open(directory.join(RESERVE))?;
    let (present, wanted) = (file.metadata()?.len(), needed(journal_bytes) + SPARE_BYTES);
    match wanted.checked_sub(present) {
        // Only bytes that are written take their space.
        Some(missing) => drop(io::copy(&mut io::repeat(0).take(missing), &mut file)?),
        None => file.set_len(wanted)?,
    }
    Ok(wanted)
}

/// Writes over the reserve, whose blocks no other program can take, and makes that the journal.
/// The old journal's blocks become the next reserve. `None` if there is no reserve.
pub(super) fn spend(directory: &Path, journal: &Path, bytes: &[u8]) -> io::Result<Option<File>> {
    let (reserve, next) = (directory.join(RESERVE), directory.join(NEXT_RESERVE));
    let Some(mut file) = if_present(File::options().write(true).open(&reserve))? else {
        return Ok(None);
    };
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    keep_mode(journal, &file)?;
    file.sync_all()?;
    if_present(fs::remove_file(&next))?;
    let is_kept = fs::hard_link(journal, &next).is_ok();
    fs::rename(&reserve, journal)?;
    // The old journal must have lost its name for good before anything can write over it.
    sync_directory(directory)?;
    if is_kept {
        fs::rename(&next, &reserve)?;
    }
    Ok(Some(file))
}

pub(super) fn remove(directory: &Path) -> io::Result<()> {
    let remove = |name| if_present(fs::remove_file(directory.join(name))).map(drop);
    [RESERVE, NEXT_RESERVE].into_iter().try_for_each(remove)
}
