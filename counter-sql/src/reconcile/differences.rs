//! What one look found, by key. A long list goes to a temporary file, so memory stays bounded.

use std::io::{self, BufReader, BufWriter, Seek, Write};

use counter_core::{Error, ErrorKind, Key, Result};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

const BYTES_IN_MEMORY: usize = 1 << 20;
/// [`Difference::other_writes`] of the counter `t`.
pub(super) const OTHER_WRITES: &str =
    "CASE WHEN t.created_ms IS NULL THEN -1 ELSE t.version - COALESCE(t.joint_writes, 0) END";

/// A counter whose value is not what the query gives.
#[derive(Serialize, Deserialize)]
pub(super) struct Difference {
    /// Encoded, so it sorts as keys do.
    pub(super) key: String,
    pub(super) value: i64,
    pub(super) true_value: i64,
    /// Whether the query gave a row for it. If not, its true value is taken for 0.
    pub(super) has_row: bool,
    pub(super) version: u64,
    /// Changes with every write that is not made by `apply_in`; -1 while the counter is absent.
    pub(super) other_writes: i64,
}

impl Difference {
    pub(super) fn key(&self) -> Result<Key> {
        Key::decode(&self.key)
    }

    pub(super) fn missing(&self) -> i128 {
        i128::from(self.true_value) - i128::from(self.value)
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        (&self.key, self.missing(), self.other_writes)
            == (&other.key, other.missing(), other.other_writes)
    }
}

pub(super) struct Differences {
    file: BufWriter<SpooledTempFile>,
    /// How many have no row.
    pub(super) absent: usize,
}

impl Differences {
    pub(super) fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY)),
            absent: 0,
        }
    }

    pub(super) fn push(&mut self, difference: &Difference) -> Result<()> {
        self.absent += usize::from(!difference.has_row);
        serde_json::to_writer(&mut self.file, difference).map_err(|cause| failed(cause.into()))
    }

    pub(super) fn read(&mut self) -> Result<impl Iterator<Item = Result<Difference>> + Send> {
        self.file
            .flush()
            .and_then(|()| self.file.rewind())
            .map_err(failed)?;
        let all = serde_json::Deserializer::from_reader(BufReader::new(self.file.get_mut()));
        Ok(all
            .into_iter()
            .map(|it| it.map_err(|cause| failed(cause.into()))))
    }
}

fn failed(cause: io::Error) -> Error {
    let message = format!("cannot keep the recount's differences in a temporary file: {cause}");
    Error::new(ErrorKind::NotApplied, message)
}
