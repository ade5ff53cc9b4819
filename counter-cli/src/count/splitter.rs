//! Cuts input into lines, in bounded memory.

use std::{
    io::{self, BufRead, BufReader, Read},
    mem,
};

/// The longest line of any format.
pub const LINE_BYTES: usize = 1 << 20;

pub struct Splitter {
    input: BufReader<Box<dyn Read + Send>>,
    limit: usize,
    /// What has come of the next line.
    unfinished: Vec<u8>,
    /// The last line was too long, and its end has not come yet.
    is_skipping: bool,
}

impl Splitter {
    pub fn new(input: BufReader<Box<dyn Read + Send>>, limit: usize) -> Self {
        Self {
            input,
            limit,
            unfinished: Vec::new(),
            is_skipping: false,
        }
    }

    /// The next line with its end, or the first `limit + 1` bytes of a longer one. After `None`, a file
    /// that has grown gives more.
    pub fn line(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let room = self.limit + 1 - self.unfinished.len();
            let mut limited = self.input.by_ref().take(room as u64);
            limited.read_until(b'\n', &mut self.unfinished)?;
            let has_end = self.unfinished.ends_with(b"\n");
            if !has_end && self.unfinished.len() <= self.limit {
                return Ok(None);
            }
            let line = mem::take(&mut self.unfinished);
            if !mem::replace(&mut self.is_skipping, !has_end) {
                return Ok(Some(line));
            }
        }
    }

    /// The last line, if it has no end.
    pub fn unfinished(&self) -> Option<&[u8]> {
        Some(&self.unfinished[..]).filter(|it| !it.is_empty() && !self.is_skipping)
    }

    /// Whether a whole line has already left the input.
    pub fn holds_a_line(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }
}
