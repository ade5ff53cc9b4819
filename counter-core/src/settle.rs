//! How write-behind hands its deltas to a backing store, exactly once.
//!
//! A writer gets an id from [`open_writer`](crate::CounterStore::open_writer) and sends numbered
//! [`Chunk`]s through [`settle`](crate::CounterStore::settle), one at a time. The store keeps the
//! writer's *mark*, the number of its last applied chunk, and applies only chunk `mark + 1`.

use std::time::Duration;

pub use crate::escrow::HoldRequest;
use crate::{Error, Key, Origin, Reading, Result, limits::CHUNK_KEYS};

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

/// One flush of one writer. Once sent, its deltas are resent unchanged until it is confirmed or
/// [declined](Disposition::Declined).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    writer: WriterId,
    number: u64,
    deltas: Vec<(Key, i64)>,
    reads: Vec<Key>,
    holds: Vec<HoldRequest>,
    origin: Option<Origin>,
    patience: Option<Duration>,
    probes: Vec<Key>,
    flush_done: u64,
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
        check_length(reads.len())?;
        sort_by_key(&mut deltas, |(key, _)| key)?;
        Ok(Self {
            writer,
            number,
            deltas,
            reads,
            holds: Vec::new(),
            origin: None,
            patience: None,
            probes: Vec::new(),
            flush_done: 0,
        })
    }

    /// The same chunk, which after its deltas changes the writer's holds. A delta that spends held
    /// units must come with a request that no longer keeps them.
    ///
    /// # Errors
    /// If a key has two requests, or there are more than the [limit](CHUNK_KEYS).
    pub fn with_holds(mut self, mut holds: Vec<HoldRequest>) -> Result<Self> {
        sort_by_key(&mut holds, HoldRequest::key)?;
        self.holds = holds;
        Ok(self)
    }

    /// The same chunk, which also says where its writer runs. A store keeps the last origin that a
    /// writer which is not retired has sent, whether or not the chunk applies.
    #[must_use]
    pub fn with_origin(self, origin: Origin) -> Self {
        let origin = Some(origin);
        Self { origin, ..self }
    }

    /// The same chunk, which a store may [decline](Disposition::Declined) once another transaction
    /// has kept one of its keys locked for about this long.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        let patience = Some(patience);
        Self { patience, ..self }
    }

    /// The same chunk, which also asks which of these keys are [locked](Settlement::locked).
    ///
    /// # Errors
    /// If a key comes twice, or there are more than the [limit](CHUNK_KEYS).
    pub fn with_probes(self, mut probes: Vec<Key>) -> Result<Self> {
        sort_by_key(&mut probes, |key| key)?;
        Ok(Self { probes, ..self })
    }

    /// The same chunk with other [`reads`](Self::reads), for a store that wraps another.
    ///
    /// # Errors
    /// If there are more than the [limit](CHUNK_KEYS).
    pub fn with_reads(self, reads: Vec<Key>) -> Result<Self> {
        check_length(reads.len())?;
        Ok(Self { reads, ..self })
    }

    /// The same chunk, which also says that the writer has stored all that it had acknowledged when it
    /// learnt of this [request](Settlement::flush_request). The store notes that whether or not the
    /// chunk applies, and never beyond the latest request that it knows.
    #[must_use]
    pub fn with_flush_done(self, flush_done: u64) -> Self {
        Self { flush_done, ..self }
    }

    /// The request to flush that the writer has met, or 0.
    pub fn flush_done(&self) -> u64 {
        self.flush_done
    }

    /// How long a lock may last before the chunk is declined; `None` if it must never be.
    pub fn patience(&self) -> Option<Duration> {
        self.patience
    }

    /// The keys whose locks the writer asks about, in order.
    pub fn probes(&self) -> &[Key] {
        &self.probes
    }

    /// Where the writer runs, if the chunk says.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    /// What the writer wants to hold, in key order.
    pub fn holds(&self) -> &[HoldRequest] {
        &self.holds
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

fn check_length(keys: usize) -> Result<()> {
    if keys > CHUNK_KEYS {
        let message = format!("the chunk has more than {CHUNK_KEYS} keys");
        return Err(Error::invalid(message));
    }
    Ok(())
}

fn sort_by_key<T>(items: &mut [T], key: impl Fn(&T) -> &Key) -> Result<()> {
    check_length(items.len())?;
    items.sort_unstable_by(|a, b| key(a).cmp(key(b)));
    match items.windows(2).find(|pair| key(&pair[0]) == key(&pair[1])) {
        Some([item, _]) => Err(Error::invalid(format!(
            "the chunk names {} twice",
            key(item)
        ))),
        _ => Ok(()),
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
    /// The writer is unknown, or retired with its holds released. Nothing changed.
    Fenced,
    /// The writer is retired, and nothing changed. Its holds were charged, so the units that it
    /// has spent from them are counted already.
    Charged,
    /// It was the next one, but some of its keys are [locked](Settlement::locked). Nothing changed,
    /// and no earlier sending of it can apply any more, so the writer may send other contents under
    /// its number. Only a chunk [with patience](Chunk::with_patience) is ever declined.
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

    /// The number of the latest [request to flush](crate::CounterStore::ask_to_flush), if the writer
    /// has yet to meet it.
    pub fn flush_request(&self) -> Option<u64> {
        self.flush_request
    }

    /// The same answer with other [`readings`](Self::readings), for a store that wraps another.
    #[must_use]
    pub fn with_readings(self, readings: Vec<Reading>) -> Self {
        Self { readings, ..self }
    }

    /// Keys that another transaction keeps locked: at least one of a declined chunk's, and
    /// otherwise some of [`Chunk::probes`]. Among very many keys it may miss some, and
    /// take others with their locked neighbours. A store without locks names none.
    pub fn locked(&self) -> &[Key] {
        &self.locked
    }

    /// For each of [`Chunk::holds`], the writer's whole hold at its present mark, whatever the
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
