//! Reads a file that may grow, or be emptied and filled again, while it is read.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    count::splitter::{LINE_BYTES, Splitter},
    text,
};

const BLOCK_BYTES: usize = 64 << 10;
const OVERLAP_BYTES: usize = 4 << 10;

/// A number of lines from the start of a file, with the checksum of them all.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Prefix {
    pub lines: u64,
    pub checksum: u64,
}

impl Prefix {
    /// Positions are stored with this checksum, so it must never change.
    fn and(self, line: &[u8]) -> Self {
        Self {
            lines: self.lines + 1,
            checksum: xxh3_64_with_seed(line, self.checksum),
        }
    }
}

/// Gives the whole lines of a file, with their checksums.
pub struct Reader {
    lines: Splitter,
    /// What has been read of the file.
    read: Prefix,
    /// Where each line that was read after `kept` ends.
    ends: VecDeque<Prefix>,
    kept: Prefix,
    /// Whether it can go on after the file's end, once there is more.
    pub can_follow: bool,
}

impl Reader {
    pub fn new(file: &File) -> io::Result<Self> {
        let blocks = Blocks {
            file: file.try_clone()?,
            offset: 0,
            overlap: Vec::new(),
        };
        let mut input = BufReader::with_capacity(BLOCK_BYTES, blocks);
        let can_follow = text::is_plain(io::BufRead::fill_buf(&mut input)?);
        Ok(Self {
            lines: Splitter::new(text::unpacked(input)?, LINE_BYTES),
            read: Prefix::default(),
            ends: VecDeque::new(),
            kept: Prefix::default(),
            can_follow,
        })
    }

    /// The lines that are done with.
    pub fn kept(&self) -> Prefix {
        self.kept
    }

    /// Where each line that has been read since then ends.
    pub fn ends(&self) -> impl Iterator<Item = Prefix> {
        self.ends.iter().copied()
    }

    pub fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let line = self.lines.line()?;
        if let Some(line) = &line {
            self.read = self.read.and(line);
            self.ends.push_back(self.read);
        }
        Ok(line)
    }

    /// Is done with the first `lines` lines, and gives their checksum. `None` means that it has read
    /// past them, or that the file ends before.
    pub fn pass(&mut self, lines: u64) -> io::Result<Option<Prefix>> {
        while self.read.lines < lines && self.line()?.is_some() {
            self.ends.clear();
        }
        self.ends.clear();
        self.kept = self.read;
        Ok(Some(self.kept).filter(|it| it.lines == lines))
    }

    pub fn has_unfinished_line(&self) -> bool {
        self.lines.unfinished().is_some()
    }
}

/// The error of a read that did not find the bytes before it as they were.
#[derive(Debug)]
struct Rewritten;

impl std::fmt::Display for Rewritten {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the file was rewritten")
    }
}

impl std::error::Error for Rewritten {}

pub fn is_rewritten(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref().and_then(io::Error::get_ref);
    cause.is_some_and(|it| it.is::<Rewritten>())
}

/// Checks after each read that the bytes before it are still there, so that the start of one content is
/// never joined to the rest of another.
struct Blocks {
    file: File,
    offset: u64,
    overlap: Vec<u8>,
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let count = self.file.read(buffer)?;
        let (length, mut before) = (self.overlap.len() as u64, Vec::new());
        self.file.seek(SeekFrom::Start(self.offset - length))?;
        (&self.file).take(length).read_to_end(&mut before)?;
        if before != self.overlap {
            return Err(io::Error::other(Rewritten));
        }
        self.offset += count as u64;
        self.overlap.extend_from_slice(&buffer[..count]);
        let surplus = self.overlap.len().saturating_sub(OVERLAP_BYTES);
        self.overlap.drain(..surplus);
        Ok(count)
    }
}
