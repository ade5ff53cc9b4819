//! How write-behind hands its deltas to a backing store, exactly once.
//!
//! A writer gets an id from [`open_writer`](crate::Writers::open_writer) and sends numbered
//! [`Chunk`]s through [`settle`](crate::Writers::settle), one at a time. The store keeps the
//! writer's *mark*, the number of its last applied chunk, and applies only chunk `mark + 1`.

use std::time::Duration;

use crate::{Error, Key, Origin, Result, limits::CHUNK_KEYS};
pub use crate::{
    escrow::HoldRequest,
    settlement::{Disposition, Settlement},
    standing::Standing,
    writer_id::WriterId,
};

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
    opens_writer: bool,
    tag: Option<u32>,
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
            opens_writer: false,
            tag: None,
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

    /// The same chunk, before which the store registers its writer, with mark 0, if that is unknown.
    #[must_use]
    pub fn opening_writer(self) -> Self {
        Self {
            opens_writer: true,
            ..self
        }
    }

    /// The same chunk with a checksum of its contents, which the store [keeps](Settlement::tag) if
    /// the chunk applies.
    #[must_use]
    pub fn with_tag(self, tag: u32) -> Self {
        let tag = Some(tag);
        Self { tag, ..self }
    }

    /// Whether an unknown writer is to be registered first.
    pub fn opens_writer(&self) -> bool {
        self.opens_writer
    }

    /// The writer's checksum of it, if it has one.
    pub fn tag(&self) -> Option<u32> {
        self.tag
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
