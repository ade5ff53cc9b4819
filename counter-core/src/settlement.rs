//! What a store answers to a chunk.

use crate::{Key, Reading};

/// What a store did with a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disposition {
    /// It was the next one. Its deltas are stored, but for the dropped ones, and the mark moved.
    Applied,
    /// It was not the next one, and nothing changed. If its number is the mark, it is a resend.
    Skipped,
    /// The writer is unknown, or retired with its holds released. Nothing changed.
    Fenced,
    /// The writer is retired, and nothing changed. Its holds were charged, so the units that it
    /// has spent from them are counted already.
    Charged,
    /// It was the next one, but some of its keys are [locked](Settlement::locked). Nothing changed,
    /// and no earlier sending of it can apply any more, so the writer may send other contents under
    /// its number. Only a chunk [with patience](crate::settle::Chunk::with_patience) is ever declined.
    Declined,
}

/// A store's answer to a chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    disposition: Disposition,
    mark: u64,
    dropped: Vec<usize>,
    readings: Vec<Reading>,
    holds: Vec<i64>,
    locked: Vec<Key>,
    flush_request: Option<u64>,
    tag: Option<u32>,
    mark_behind: Option<(u64, u64)>,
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
            holds: Vec::new(),
            locked: Vec::new(),
            flush_request: None,
            tag: None,
            mark_behind: None,
        }
    }

    /// The same answer, stating [`holds`](Self::holds).
    #[must_use]
    pub fn with_holds(self, holds: Vec<i64>) -> Self {
        Self { holds, ..self }
    }

    /// The same answer, naming [`locked`](Self::locked) keys.
    #[must_use]
    pub fn with_locked(self, locked: Vec<Key>) -> Self {
        Self { locked, ..self }
    }

    /// The same answer, for a writer that has been `asked` this often to flush and has met the request
    /// numbered `done`.
    #[must_use]
    pub fn with_flushes(self, asked: u64, done: u64) -> Self {
        let flush_request = (asked > done).then_some(asked);
        Self {
            flush_request,
            ..self
        }
    }

    /// The number of the latest [request to flush](crate::Writers::ask_to_flush), if the writer
    /// has yet to meet it.
    pub fn flush_request(&self) -> Option<u64> {
        self.flush_request
    }

    /// The same answer, stating a [`tag`](Self::tag).
    #[must_use]
    pub fn with_tag(self, tag: Option<u32>) -> Self {
        Self { tag, ..self }
    }

    /// The [tag](crate::settle::Chunk::with_tag) of the chunk at the mark. It tells a writer's own chunk from one
    /// that a copy of its journal sent under the same number.
    pub fn tag(&self) -> Option<u32> {
        self.tag
    }

    /// The same answer, with a [mark that was behind](Self::mark_behind) if `found` is below `confirmed`.
    #[must_use]
    pub fn with_mark_behind(self, found: u64, confirmed: u64) -> Self {
        let mark_behind = (found < confirmed).then_some((found, confirmed));
        Self {
            mark_behind: self.mark_behind.or(mark_behind),
            ..self
        }
    }

    /// A mark that a [partitioned](crate::Partitions) store found, and the later chunk that it had
    /// confirmed there. It has lost the chunks in between, and has applied this one all the same.
    pub fn mark_behind(&self) -> Option<(u64, u64)> {
        self.mark_behind
    }

    /// The same answer with other [`dropped`](Self::dropped) deltas.
    #[must_use]
    pub fn with_dropped(self, dropped: Vec<usize>) -> Self {
        Self { dropped, ..self }
    }

    /// The same answer with other [`readings`](Self::readings), for a store that wraps another.
    #[must_use]
    pub fn with_readings(self, readings: Vec<Reading>) -> Self {
        Self { readings, ..self }
    }

    /// Keys that another transaction keeps locked: at least one of a declined chunk's, and
    /// otherwise some of [`Chunk::probes`](crate::settle::Chunk::probes). Among very many keys it may miss some, and
    /// take others with their locked neighbours. A store without locks names none.
    pub fn locked(&self) -> &[Key] {
        &self.locked
    }

    /// For each of [`Chunk::holds`](crate::settle::Chunk::holds), the writer's whole hold at its present mark, whatever the
    /// disposition. A store without escrow states none.
    pub fn holds(&self) -> &[i64] {
        &self.holds
    }

    /// What the store did.
    pub fn disposition(&self) -> Disposition {
        self.disposition
    }

    /// The writer's mark now: a retired writer's last one, and 0 for an unknown writer.
    pub fn mark(&self) -> u64 {
        self.mark
    }

    /// The indexes in [`Chunk::deltas`](crate::settle::Chunk::deltas) of those that would have overflowed and were dropped.
    /// Told whenever the chunk's number is the mark, so a resend learns of them too.
    pub fn dropped(&self) -> &[usize] {
        &self.dropped
    }

    /// A reading for each of [`Chunk::reads`](crate::settle::Chunk::reads), taken after the mark reached its present value,
    /// whatever the disposition.
    pub fn readings(&self) -> &[Reading] {
        &self.readings
    }
}
