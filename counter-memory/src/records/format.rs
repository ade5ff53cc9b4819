//! The file's header and frames. `docs/formats.md` specifies them.

use std::time::Duration;

use counter_core::{StoreId, settle::WriterId};

use super::record::{Record, take};
use crate::JournalMode;

const FILE_MAGIC: [u8; 8] = *b"CNTRJRNL";
/// The format that is written. All earlier ones are read.
pub(crate) const FORMAT: u32 = 2;
/// Not UTF-8, so no key holds it.
const FRAME_MAGIC: [u8; 4] = [0xf7, 0xc0, 0xfe, 0xc1];
pub(crate) const HEADER_BYTES: usize = 57;
pub(crate) const FRAME_HEAD_BYTES: usize = 28;

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) format: u32,
    /// Tells recovery whether acknowledged records can be missing after a power loss.
    pub(crate) mode: JournalMode,
    pub(crate) store: StoreId,
    pub(crate) writer: WriterId,
    /// The number of the chunk before the first one in the file.
    pub(crate) confirmed: u64,
    /// Grows with each rewrite, so that blocks of an earlier file never pass for frames.
    pub(crate) generation: u64,
}

/// Why a file cannot be used.
pub(crate) enum Unreadable {
    NotAJournal,
    Format(u32),
    Usurped,
    /// In the header or frame that starts at this offset.
    Damaged(usize),
}

pub(crate) struct Contents<'a> {
    pub(crate) header: Header,
    /// Each intact frame's offset and records.
    pub(crate) frames: Vec<(usize, &'a [u8])>,
    /// The length of the torn tail after them.
    pub(crate) torn_bytes: usize,
    /// Whether it has bytes that cannot be read and may have been acknowledged.
    pub(crate) has_damage: bool,
}

/// What the records say about the file itself.
#[derive(Default)]
pub(crate) struct Notes {
    /// The last chunk that its writer knew to be stored.
    pub(crate) confirmed: u64,
    /// Format 1 names no place.
    pub(crate) place: Option<String>,
    /// The writer had not closed at this time.
    pub(crate) since: Duration,
    pub(crate) is_sealed: bool,
}

struct FrameHead {
    length: u64,
    checksum: u32,
}

impl Header {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::from(FILE_MAGIC);
        bytes.extend(self.format.to_le_bytes());
        bytes.push(u8::from(self.mode == JournalMode::Synced));
        bytes.extend(self.store.get().to_le_bytes());
        for number in [self.writer.get(), self.confirmed, self.generation] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        let mut rest = file;
        if take(&mut rest).is_some_and(|magic| magic != FILE_MAGIC) {
            return Err(Unreadable::NotAJournal);
        }
        let format = u32::from_le_bytes(take(&mut rest).ok_or(Unreadable::Damaged(0))?);
        if !(1..=FORMAT).contains(&format) {
            return Err(Unreadable::Format(format));
        }
        let header = Self::take_fields(format, &mut rest);
        let is_intact = |header: &Self| file.starts_with(&header.encode());
        header.filter(is_intact).ok_or(Unreadable::Damaged(0))
    }

    fn take_fields(format: u32, bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            format,
            mode: match take(bytes)? {
                [0] => JournalMode::Written,
                _ => JournalMode::Synced,
            },
            store: StoreId::new(u128::from_le_bytes(take(bytes)?)),
            writer: WriterId::new(u64::from_le_bytes(take(bytes)?)),
            confirmed: u64::from_le_bytes(take(bytes)?),
            generation: u64::from_le_bytes(take(bytes)?),
        })
    }

    /// Fills in the head of a frame: its first [`FRAME_HEAD_BYTES`], before the records.
    pub(crate) fn seal(&self, frame: &mut [u8], offset: u64, synced: u64) {
        let (head, records) = frame.split_at_mut(FRAME_HEAD_BYTES);
        head[..4].copy_from_slice(&FRAME_MAGIC);
        head[4..12].copy_from_slice(&(records.len() as u64).to_le_bytes());
        head[12..20].copy_from_slice(&synced.to_le_bytes());
        head[20..24].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        let checksum = self.head_checksum(offset, &head[..24]);
        head[24..].copy_from_slice(&checksum.to_le_bytes());
    }

    fn head_checksum(&self, offset: u64, fields: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for number in [self.writer.get(), self.generation, offset] {
            hasher.update(&number.to_le_bytes());
        }
        hasher.update(fields);
        hasher.finalize()
    }

    fn head_at(&self, file: &[u8], offset: usize) -> Option<FrameHead> {
        let start = file.get(offset..)?;
        let mut rest = start.strip_prefix(&FRAME_MAGIC)?;
        let length = u64::from_le_bytes(take(&mut rest)?);
        let _bytes_known_synced: [u8; 8] = take(&mut rest)?;
        let head = FrameHead {
            length,
            checksum: u32::from_le_bytes(take(&mut rest)?),
        };
        let checksum = u32::from_le_bytes(take(&mut rest)?);
        (checksum == self.head_checksum(offset as u64, &start[..24])).then_some(head)
    }

    fn records_at<'a>(&self, file: &'a [u8], offset: usize) -> Option<&'a [u8]> {
        let head = self.head_at(file, offset)?;
        let records = file[offset + FRAME_HEAD_BYTES..].get(..head.length.try_into().ok()?)?;
        (crc32fast::hash(records) == head.checksum).then_some(records)
    }
}

impl<'a> Contents<'a> {
    /// With `skips_damage` it reads on behind a damaged frame, in place of failing.
    pub(crate) fn parse(file: &'a [u8], skips_damage: bool) -> Result<Self, Unreadable> {
        let header = Header::decode(file)?;
        let (mut frames, mut end, mut has_damage) = (Vec::new(), HEADER_BYTES, false);
        loop {
            while let Some(records) = header.records_at(file, end) {
                frames.push((end, records));
                end += FRAME_HEAD_BYTES + records.len();
            }
            // Only the last write can be torn, and never the first, which is synced before the
            // file gets its name.
            match (end + 1..file.len()).find(|offset| header.head_at(file, *offset).is_some()) {
                None if !frames.is_empty() => break,
                Some(next) if skips_damage && !frames.is_empty() => {
                    (end, has_damage) = (next, true)
                }
                _ => return Err(Unreadable::Damaged(end)),
            }
        }
        // A write that is cut short or blank was never acknowledged. A whole one may have been.
        let tail = &file[end..];
        let is_short = match tail.len().checked_sub(FRAME_HEAD_BYTES) {
            Some(rest) => header
                .head_at(file, end)
                .is_some_and(|it| it.length > rest as u64),
            None => true,
        };
        Ok(Self {
            header,
            frames,
            torn_bytes: tail.len(),
            has_damage: has_damage || !(is_short || tail.iter().all(|byte| *byte == 0)),
        })
    }

    pub(crate) fn notes(&self) -> Notes {
        let mut notes = Notes {
            confirmed: self.header.confirmed,
            ..Notes::default()
        };
        for (_, record) in self.records().map_while(Result::ok) {
            match record {
                Record::Confirmed(number) => notes.confirmed = notes.confirmed.max(number),
                Record::Place(place, since) => {
                    (notes.place, notes.since) = (Some(place.into()), since)
                }
                Record::Sealed => notes.is_sealed = true,
                _ => {}
            }
        }
        notes
    }

    /// Each record, with the offset of its frame.
    pub(crate) fn records(&self) -> impl Iterator<Item = Result<(usize, Record<'a>), Unreadable>> {
        self.frames.iter().flat_map(|&(offset, mut rest)| {
            std::iter::from_fn(move || {
                let record = (!rest.is_empty()).then(|| Record::take(&mut rest))?;
                Some(
                    record
                        .map(|it| (offset, it))
                        .ok_or(Unreadable::Damaged(offset)),
                )
            })
        })
    }
}
