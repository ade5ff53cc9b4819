//! Histories in files: our own format, and Jepsen's.

mod edn;
mod export;
mod form;
mod jepsen;
mod line;
mod native;
mod operation;
mod step;
mod syntax;

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use counter_core::Key;
use encoding_rs::{DecoderResult, UTF_8};
pub use native::{Recorder, Ticket};

use super::History;

/// Why a file is not a history. Displays with the path and the line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError {
    path: Option<PathBuf>,
    place: Option<(usize, usize)>,
    message: String,
}

impl ReadError {
    fn new(message: impl fmt::Display) -> Self {
        Self {
            path: None,
            place: None,
            message: message.to_string(),
        }
    }

    /// An error at this byte of the text.
    fn at(text: &str, offset: usize, message: impl fmt::Display) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        Self {
            place: Some((before.matches('\n').count() + 1, line.chars().count() + 1)),
            ..Self::new(message)
        }
    }

    fn of_json(error: &serde_json::Error) -> Self {
        let (line, column, message) = (error.line(), error.column(), error.to_string());
        let place = format!(" at line {line} column {column}");
        Self {
            place: Some((line, column.max(1))),
            ..Self::new(message.trim_end_matches(&place))
        }
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.map(|(line, _)| line)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.display())?;
        }
        if let Some((line, column)) = self.place {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ReadError {}

impl History {
    /// Reads our own format, or Jepsen's as EDN or JSON, whichever the bytes are.
    ///
    /// # Errors
    /// If they are neither, naming the place.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReadError> {
        let text = decode(bytes)?;
        if text.trim().is_empty() {
            return Err(ReadError::new("the file is empty"));
        }
        if !native::has_header(&text) {
            return jepsen::read(&text);
        }
        let mut history = Self::new();
        native::read(&text, &mut history)?;
        Ok(history)
    }

    /// [`parse`](Self::parse), from a file.
    ///
    /// # Errors
    /// As `parse`, or if the file cannot be read.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        with_bytes(path.as_ref(), Self::parse)
    }

    /// Merges the [`Recorder`] files of one run. A process that was killed before it had written
    /// its header adds nothing.
    ///
    /// # Errors
    /// If a file cannot be read or is in another format, or all are empty.
    pub fn read_all(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self, ReadError> {
        let (mut history, mut is_empty) = (Self::new(), true);
        for path in paths {
            with_bytes(path.as_ref(), |bytes| {
                let text = decode(bytes)?;
                if native::is_cut_header(&text) {
                    return Ok(());
                }
                if !native::has_header(&text) {
                    let message =
                        "only files that begin with a counter-history header can be merged";
                    return Err(ReadError::at(&text, 0, message));
                }
                is_empty = false;
                native::read(&text, &mut history)
            })?;
        }
        match is_empty {
            true => Err(ReadError::new("every file is empty")),
            false => Ok(history),
        }
    }

    /// Writes our own format, which keeps everything.
    ///
    /// # Errors
    /// The writer's.
    pub fn write(&self, out: impl io::Write) -> io::Result<()> {
        native::write(self, out)
    }

    /// Writes one key's adds and reads as Jepsen's EDN. That format has no caps, members or
    /// tokens, and its adds tell no value, so a violation may not survive the export.
    ///
    /// # Errors
    /// The writer's, or [`InvalidInput`](io::ErrorKind::InvalidInput), before anything is written,
    /// if the key is ever set, removed, raised or reserved, or the history has no call on it.
    pub fn write_jepsen(&self, key: &Key, out: impl io::Write) -> io::Result<()> {
        export::write(self, key, out)
    }
}

/// UTF-8, or UTF-16 with a byte order mark. To replace bad bytes would make different ids equal.
fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    let mut decoder = UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text =
        String::with_capacity(room.ok_or_else(|| ReadError::new("the file is too large"))?);
    let mut feed = |bytes, text: &mut String, is_last| {
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, text, is_last);
        result == DecoderResult::InputEmpty
    };
    if !feed(bytes, &mut text, false) {
        let message = format!("these bytes are not {}", decoder.encoding().name());
        return Err(ReadError::at(&text, text.len(), message));
    }
    // A killed writer can stop inside a character. The readers deal with the event that it cuts.
    if !feed(&[], &mut text, true) {
        text.push(char::REPLACEMENT_CHARACTER);
    }
    Ok(text)
}

fn with_bytes<T>(
    path: &Path,
    read: impl FnOnce(&[u8]) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let result = fs::read(path).map_err(ReadError::new);
    result
        .and_then(|bytes| read(&bytes))
        .map_err(|error| ReadError {
            path: Some(path.to_owned()),
            ..error
        })
}
