//! A dump's lines: a header, one line for each row, and an end marker. Each is JSON.

use std::io::{self, BufRead, Read, Write};

use counter_core::{Batch, Consumer, Error, Key, Result, rules::ReservationState};
use serde::{Deserialize, Serialize};

use crate::tables::tokens;

/// The first had no reservations, pending adds or consumers, and no held or charged units.
const VERSION: u32 = 2;
/// Far above the line of the longest key, or of the outcome of the largest batch.
const LINE_BYTES: u64 = 1 << 20;

/// What a dump holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dumped {
    /// How many counters.
    pub counters: u64,
    /// How many members.
    pub members: u64,
    /// How many tokens.
    pub tokens: u64,
    /// How many reservations, open or ended.
    pub reservations: u64,
    /// How many pending adds.
    pub pending: u64,
    /// The write-behind writers that the dump could not wait for. It may lack their latest adds.
    pub unflushed: Vec<counter_core::Writer>,
}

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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Row {
    /// Name, period, id, value, version, the times at which it was made and last changed, the units
    /// that reservations hold, and those that were charged. An absent counter has no time of making.
    Counter(
        String,
        String,
        String,
        i64,
        i64,
        Option<i64>,
        i64,
        #[serde(default)] i64,
        #[serde(default)] i64,
    ),
    /// Name, period, id, member, and the time at which it joined.
    Member(String, String, String, String, i64),
    /// Token, fingerprint, outcome, and the time at which it expires.
    Token(String, String, String, i64),
    /// Name, period, id, its own id, amount, whether expiry charges, state, and the time it is due.
    Reservation(String, String, String, String, i64, i64, i64, i64),
    /// Name, period, id, delta, and the time at which it was recorded.
    Pending(String, String, String, i64, i64),
    /// Name and consumer.
    Consumer(String, String),
    /// Name, period, id, consumer, the number of the offer or 0, and the acknowledged value.
    Mark(String, String, String, String, i64, i64),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Totals {
    pub(super) counters: u64,
    pub(super) members: u64,
    pub(super) tokens: u64,
    #[serde(default)]
    pub(super) reservations: u64,
    #[serde(default)]
    pub(super) pending: u64,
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

impl Row {
    fn validate(&self) -> Result<()> {
        match self {
            Self::Counter(name, period, id, ..) | Self::Pending(name, period, id, ..) => {
                Key::from_parts(name, period, id).map(drop)
            }
            Self::Reservation(name, period, id, reservation, _, _, state, _) => {
                if !(0..ReservationState::ALL.len() as i64).contains(state) {
                    return Err(Error::invalid("the reservation's state is unknown"));
                }
                let key = Key::from_parts(name, period, id)?;
                Batch::new().cancel(&key, reservation).validate()
            }
            Self::Consumer(name, consumer) => Consumer::new(name, consumer).map(drop),
            Self::Mark(name, period, id, consumer, ..) => Key::from_parts(name, period, id)
                .and(Consumer::new(name, consumer))
                .map(drop),
            Self::Member(name, period, id, member, _) => Batch::new()
                .join(&Key::from_parts(name, period, id)?, member)
                .validate(),
            Self::Token(token, fingerprint, outcome, _) => {
                tokens::decode(fingerprint, outcome)
                    .map_err(|_| Error::invalid("the token's outcome is malformed"))?;
                Batch::new().token(token).validate()
            }
        }
    }
}

pub(super) struct Writer<W> {
    output: W,
    checksum: crc32fast::Hasher,
    totals: Totals,
}

impl<W: Write> Writer<W> {
    pub(super) fn start(output: W) -> io::Result<Self> {
        let mut writer = Self {
            output,
            checksum: crc32fast::Hasher::new(),
            totals: Totals::default(),
        };
        writer
            .line(&Line::CounterDump { version: VERSION })
            .map(|()| writer)
    }

    pub(super) fn row(&mut self, row: Row) -> io::Result<()> {
        self.totals.count(&row);
        self.line(&Line::Row(row))
    }

    pub(super) fn finish(mut self, version_floor: i64) -> io::Result<Totals> {
        let (totals, crc32) = (self.totals, self.checksum.clone().finalize());
        self.line(&Line::End {
            totals,
            version_floor,
            crc32,
        })?;
        self.output.flush().map(|()| totals)
    }

    fn line(&mut self, line: &Line) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(line)?;
        self.checksum.update(&bytes);
        bytes.push(b'\n');
        self.output.write_all(&bytes)
    }
}

pub(super) enum Item {
    Row(Row),
    /// The whole dump has been read, and is sound.
    End {
        totals: Totals,
        version_floor: i64,
    },
}

pub(super) struct Reader<R> {
    input: R,
    line: u64,
    checksum: crc32fast::Hasher,
    totals: Totals,
}

impl<R: BufRead> Reader<R> {
    pub(super) fn start(input: R) -> Result<Self> {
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

    pub(super) fn next(&mut self) -> Result<Item> {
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
                        totals,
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
