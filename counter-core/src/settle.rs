//! How write-behind hands its deltas to a backing store, exactly once.
//!
//! A writer gets an id from [`open_writer`](crate::CounterStore::open_writer) and sends numbered
//! [`Chunk`]s through [`settle`](crate::CounterStore::settle), one at a time. The store keeps the
//! writer's *mark*, the number of its last applied chunk, and applies only chunk `mark + 1`.

use crate::{Error, Key, Reading, Result, limits::CHUNK_KEYS};

/// A write-behind writer. A store never gives out the same id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(u64);

impl WriterId {
    /// The id with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// Its number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl std::fmt::Display for WriterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// One flush of one writer. Once sent, its deltas are resent unchanged until confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    writer: WriterId,
    number: u64,
    deltas: Vec<(Key, i64)>,
    reads: Vec<Key>,
}

impl Chunk {
    /// A chunk that adds `deltas` and then reads `reads`. Numbers start at 1; a chunk numbered 0
    /// never applies, and so only asks for the mark.
    ///
    /// # Errors
    /// If a key has two deltas, or either list is past the [limit](CHUNK_KEYS).
    pub fn new(
        writer: WriterId,
        number: u64,
        mut deltas: Vec<(Key, i64)>,
        reads: Vec<Key>,
    ) -> Result<Self> {
        if deltas.len().max(reads.len()) > CHUNK_KEYS {
            return Err(Error::invalid(format!(
                "the chunk has more than {CHUNK_KEYS} keys"
            )));
        }
        deltas.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = deltas.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let key = &pair[0].0;
            return Err(Error::invalid(format!("the chunk names {key} twice")));
        }
        Ok(Self {
            writer,
            number,
            deltas,
            reads,
        })
    }

    /// Whose it is.
    pub fn writer(&self) -> WriterId {
        self.writer
    }

    /// Its place in the writer's sequence.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// What to add, in key order.
    pub fn deltas(&self) -> &[(Key, i64)] {
        &self.deltas
    }

    /// The keys whose readings the writer wants back.
    pub fn reads(&self) -> &[Key] {
        &self.reads
    }
}

/// What a store did with a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disposition {
    /// It was the next one. Its deltas are stored, but for the dropped ones, and the mark moved.
    Applied,
    /// It was not the next one, and nothing changed. If its number is the mark, it is a resend.
    Skipped,
    /// The writer is retired or unknown, and nothing changed.
    Fenced,
}

/// A store's answer to a chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    disposition: Disposition,
    mark: u64,
    dropped: Vec<usize>,
    readings: Vec<Reading>,
}

impl Settlement {
    /// An answer; see the accessors for what each part must hold.
    pub fn new(
        disposition: Disposition,
        mark: u64,
        dropped: Vec<usize>,
        readings: Vec<Reading>,
    ) -> Self {
        Self {
            disposition,
            mark,
            dropped,
            readings,
        }
    }

    /// What the store did.
    pub fn disposition(&self) -> Disposition {
        self.disposition
    }

    /// The writer's mark now: a retired writer's last one, and 0 for an unknown writer.
    pub fn mark(&self) -> u64 {
        self.mark
    }

    /// The indexes in [`Chunk::deltas`] of those that would have overflowed and were dropped.
    /// Told whenever the chunk's number is the mark, so a resend learns of them too.
    pub fn dropped(&self) -> &[usize] {
        &self.dropped
    }

    /// A reading for each of [`Chunk::reads`], taken after the mark reached its present value,
    /// whatever the disposition.
    pub fn readings(&self) -> &[Reading] {
        &self.readings
    }
}
