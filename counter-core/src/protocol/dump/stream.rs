//! A dump's lines: a header, one line for each row, and an end marker. Each is JSON.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};

use super::row::Row;
use crate::{Dumped, Error, ErrorKind, Result};

/// The first had no reservations, pending adds or consumers, and no held or charged units.
const VERSION: u32 = 2;
/// Far above the line of the longest key, or of the outcome of the largest batch.
const LINE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    CounterDump {
        version: u32,
    },
    End {
        #[serde(flatten)]
        totals: Totals,
        version_floor: i64,
        /// Of every line before this one, without its line end.
        crc32: u32,
    },
    #[serde(untagged)]
    Row(Row),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
    counters: u64,
    members: u64,
    tokens: u64,
    #[serde(default)]
    reservations: u64,
    #[serde(default)]
    pending: u64,
}

impl Totals {
    fn count(&mut self, row: &Row) {
        match row {
            Row::Counter(..) => self.counters += 1,
            Row::Member(..) => self.members += 1,
            Row::Token(..) => self.tokens += 1,
            Row::Reservation(..) => self.reservations += 1,
            Row::Pending(..) => self.pending += 1,
            Row::Consumer(..) | Row::Mark(..) => {}
        }
    }
}

impl From<Totals> for Dumped {
    fn from(totals: Totals) -> Self {
        Self {
            counters: totals.counters,
            members: totals.members,
            tokens: totals.tokens,
            reservations: totals.reservations,
            pending: totals.pending,
            unflushed: Vec::new(),
        }
    }
}

/// Writes a dump. One that is not [finished](Self::finish) lacks its end marker, and cannot be restored.
pub struct Writer<W> {
    output: W,
    checksum: crc32fast::Hasher,
    totals: Totals,
}

impl<W: Write> Writer<W> {
    /// Writes the header.
    pub fn start(output: W) -> Result<Self> {
        let mut writer = Self {
            output,
            checksum: crc32fast::Hasher::new(),
            totals: Totals::default(),
        };
        writer
            .line(&Line::CounterDump { version: VERSION })
            .map(|()| writer)
    }

    /// Writes a row.
    pub fn row(&mut self, row: Row) -> Result<()> {
        self.totals.count(&row);
        self.line(&Line::Row(row))
    }

    /// Writes the end marker, with the version of every counter that has no row.
    pub fn finish(mut self, version_floor: i64) -> Result<Dumped> {
        let (totals, crc32) = (self.totals, self.checksum.clone().finalize());
        self.line(&Line::End {
            totals,
            version_floor,
            crc32,
        })?;
        self.output.flush().map_err(cannot_write)?;
        Ok(totals.into())
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        let mut bytes = serde_json::to_vec(line).map_err(|it| cannot_write(it.into()))?;
        self.checksum.update(&bytes);
        bytes.push(b'\n');
        self.output.write_all(&bytes).map_err(cannot_write)
    }
}

fn cannot_write(cause: io::Error) -> Error {
    Error::new(
        ErrorKind::NotApplied,
        format!("cannot write the dump: {cause}"),
    )
    .with_source(cause)
}

/// What comes next in a dump.
#[allow(missing_docs)]
pub enum Item {
    Row(Row),
    /// The whole dump has been read, and is sound.
    End {
        dumped: Dumped,
        version_floor: i64,
    },
}

/// Reads a dump, and checks each line.
pub struct Reader<R> {
    input: R,
    line: u64,
    checksum: crc32fast::Hasher,
    totals: Totals,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub fn start(input: R) -> Result<Self> {
        let mut reader = Self {
            input,
            line: 0,
            checksum: crc32fast::Hasher::new(),
            totals: Totals::default(),
        };
        let header = reader.next_line()?.unwrap_or_default();
        reader.checksum.update(&header);
        match serde_json::from_slice(&header) {
            Ok(Line::CounterDump {
                version: 1..=VERSION,
            }) => Ok(reader),
            Ok(Line::CounterDump { version }) => Err(Error::invalid(format!(
                "the dump has version {version}, and this release reads none above {VERSION}; upgrade counter-store"
            ))),
            _ => Err(Error::invalid(
                "this is not a dump as `counter dump` writes it, in UTF-8 and not compressed; a CSV file is for `counter import`",
            )),
        }
    }

    /// Reads the rest, and keeps nothing of it.
    pub fn check(mut self) -> Result<Dumped> {
        loop {
            if let Item::End { dumped, .. } = self.next_item()? {
                return Ok(dumped);
            }
        }
    }

    /// A dump that is damaged may give wrong rows before it fails.
    pub fn next_item(&mut self) -> Result<Item> {
        let cut_short = |line| {
            Error::invalid(format!(
                "the dump is cut short: it stops at line {line}, before its end marker"
            ))
        };
        let bytes = self.next_line()?.ok_or_else(|| cut_short(self.line))?;
        let line = self.line;
        let damaged =
            |why: &str| Error::invalid(format!("the dump is damaged at line {line}: {why}"));
        match serde_json::from_slice(&bytes) {
            Ok(Line::Row(row)) => {
                row.validate().map_err(|error| damaged(error.message()))?;
                self.checksum.update(&bytes);
                self.totals.count(&row);
                Ok(Item::Row(row))
            }
            Ok(Line::End {
                totals,
                version_floor,
                crc32,
            }) => {
                if totals != self.totals || crc32 != self.checksum.clone().finalize() {
                    return Err(damaged(
                        "the lines before the end marker are not those that were written",
                    ));
                }
                match self.next_line()? {
                    None => Ok(Item::End {
                        dumped: totals.into(),
                        version_floor,
                    }),
                    Some(_) => Err(damaged("more follows the end marker")),
                }
            }
            Err(cause) if cause.is_eof() && self.next_line()?.is_none() => Err(cut_short(line)),
            _ => Err(damaged("it is no line of a dump")),
        }
    }

    /// The next line that is not empty. A byte order mark and a carriage return are no part of it.
    fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        while bytes.trim_ascii().is_empty() {
            bytes.clear();
            let read = self
                .input
                .by_ref()
                .take(LINE_BYTES)
                .read_until(b'\n', &mut bytes);
            if read.map_err(|cause| Error::invalid(format!("cannot read the dump: {cause}")))? == 0
            {
                return Ok(None);
            }
            self.line += 1;
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        Ok(Some(bytes.trim_ascii().to_vec()))
    }
}
