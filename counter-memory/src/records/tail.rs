//! The records that are on their way to the file, and what is known about the file.

use std::{mem, sync::Arc};

use counter_core::{
    Error, Key, Result, StoreId,
    settle::{Standing, WriterId},
};
use tokio::sync::{Notify, SetOnce};

use super::{
    format::{FORMAT, FRAME_HEAD_BYTES, HEADER_BYTES, Header},
    record::{Record, put_add},
};
use crate::{JournalMode, WriteBehindConfig};

/// Set once a group of records is in the journal, or has failed to get there in time.
pub(crate) type Commit = Arc<SetOnce<Result<()>>>;

pub(crate) struct Tail {
    header: Header,
    place: Record<'static>,
    /// The next frame, with room for its head.
    frame: Vec<u8>,
    has_adds: bool,
    next: Commit,
    writing: Option<Commit>,
    /// Written to a file that has lost its name, and so waiting for the rewrite.
    stranded: Option<Commit>,
    must_rewrite: bool,
    /// Why the file is behind the ledger. Adds are refused, and no chunk is sent.
    trouble: Option<Error>,
    /// The failure since which the file has not made room for appends. Adds are refused, and each
    /// write is a rewrite, which a full disk still takes.
    cramp: Option<Error>,
    /// The last chunk that the file calls confirmed.
    noted: u64,
    length: u64,
    synced: u64,
    rewrite_at: u64,
    least_rewrite_at: u64,
    wake: Arc<Notify>,
}

/// One write, as a frame whose head is still blank: checksums are made outside the lock.
pub(crate) struct Job {
    header: Header,
    bytes: Vec<u8>,
    /// `None` to replace the file, in which case the bytes start with its header.
    pub(crate) offset: Option<u64>,
    synced: u64,
    /// Whether a caller waits for it to acknowledge an add.
    pub(crate) has_adds: bool,
}

/// How much of which file is written.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    generation: u64,
    length: u64,
}

impl Tail {
    pub(crate) fn new(
        config: &WriteBehindConfig,
        store: StoreId,
        generation: u64,
        standing: &Standing,
        wake: Arc<Notify>,
    ) -> Self {
        let header = Header {
            format: FORMAT,
            mode: config.journal_mode.unwrap_or_default(),
            store,
            writer: WriterId::new(0),
            confirmed: 0,
            generation,
        };
        Self {
            header,
            place: Record::Place(standing.place.clone().into(), standing.now),
            has_adds: false,
            frame: vec![0; FRAME_HEAD_BYTES],
            next: Commit::default(),
            writing: None,
            stranded: None,
            must_rewrite: true,
            trouble: None,
            cramp: None,
            noted: 0,
            length: 0,
            synced: 0,
            rewrite_at: 0,
            least_rewrite_at: config.journal_rewrite_bytes,
            wake,
        }
    }

    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// Whether adds are taken.
    pub(crate) fn check(&self) -> Result<()> {
        let refusal = self.trouble.as_ref().or(self.cramp.as_ref());
        refusal.cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn is_cramped(&self) -> bool {
        self.cramp.is_some()
    }

    /// Whether a write has failed, and none has succeeded since.
    pub(crate) fn has_failed(&self) -> bool {
        self.cramp.is_some() && self.trouble.is_some()
    }

    /// Whether no write has succeeded since one failed or was late.
    pub(crate) fn is_in_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    /// Takes adds again, unless there has been another failure.
    pub(crate) fn note_room(&mut self) {
        self.cramp.take_if(|_| self.trouble.is_none());
    }

    pub(crate) fn note_confirmed(&mut self, number: u64) {
        if number > self.noted {
            self.noted = number;
            self.push(&Record::Confirmed(number));
        }
    }

    /// The first commit that is still to be set, if anybody may be waiting for one.
    pub(crate) fn oldest_owed(&self) -> Option<Commit> {
        let next = (self.has_records() || self.must_rewrite).then(|| Arc::clone(&self.next));
        self.stranded.clone().or(self.writing.clone()).or(next)
    }

    /// Keeps this commit where a stall can fail it, or with `None` lets go of the last.
    pub(crate) fn strand(&mut self, commit: Option<Commit>) {
        self.stranded = commit;
    }

    fn has_records(&self) -> bool {
        self.frame.len() > FRAME_HEAD_BYTES
    }

    fn push_with(&mut self, put: impl FnOnce(&mut Vec<u8>)) -> Commit {
        if !self.has_records() {
            self.wake.notify_one();
        }
        put(&mut self.frame);
        Arc::clone(&self.next)
    }

    pub(crate) fn push(&mut self, record: &Record) -> Commit {
        self.has_adds |= matches!(record, Record::Batch(_));
        self.push_with(|frame| record.put(frame))
    }

    pub(crate) fn push_add(&mut self, key: &Key, delta: i64) -> Commit {
        self.has_adds = true;
        self.push_with(|frame| put_add(frame, key, delta))
    }

    /// The commit after which everything so far is in the file; `None` if it is already.
    pub(crate) fn outstanding(&self) -> Result<Option<Commit>> {
        self.trouble.clone().map_or(Ok(()), Err)?;
        if self.has_records() || self.must_rewrite {
            return Ok(Some(Arc::clone(&self.next)));
        }
        Ok(self.writing.clone())
    }

    pub(crate) fn demand_rewrite(&mut self) {
        self.must_rewrite = true;
        self.wake.notify_one();
    }

    pub(crate) fn outgrow(&mut self) {
        self.rewrite_at = 0;
    }

    /// `snapshot` appends records that give the ledger's present state.
    pub(crate) fn next_job(
        &mut self,
        writer: WriterId,
        confirmed: u64,
        snapshot: impl FnOnce(&mut Vec<u8>),
    ) -> Option<Job> {
        if !self.has_records() && !self.must_rewrite {
            return None;
        }
        let mut blank = Vec::with_capacity(self.frame.len().min(1 << 16));
        blank.resize(FRAME_HEAD_BYTES, 0);
        let mut bytes = mem::replace(&mut self.frame, blank);
        self.writing = Some(mem::take(&mut self.next));
        let mut offset = Some(self.length);
        if mem::take(&mut self.must_rewrite) || self.is_cramped() || self.length >= self.rewrite_at
        {
            self.noted = confirmed;
            (self.header.writer, self.header.confirmed) = (writer, confirmed);
            self.header.generation += 1;
            (offset, self.synced) = (None, 0);
            bytes = self.header.encode();
            bytes.resize(HEADER_BYTES + FRAME_HEAD_BYTES, 0);
            self.place.put(&mut bytes);
            snapshot(&mut bytes);
        }
        Some(Job {
            header: self.header,
            bytes,
            offset,
            synced: self.synced,
            has_adds: mem::take(&mut self.has_adds),
        })
    }

    /// Records a write of `bytes` at `offset`, and returns the commit to set.
    pub(crate) fn written(&mut self, offset: Option<u64>, bytes: u64) -> Option<Commit> {
        self.length = offset.unwrap_or(0) + bytes;
        if offset.is_none() {
            self.rewrite_at = self.least_rewrite_at.max(2 * bytes);
        }
        if offset.is_none() || self.header.mode == JournalMode::Synced {
            self.synced = self.length;
        }
        if !self.must_rewrite {
            self.trouble = None;
        }
        self.writing.take()
    }

    /// Fails every waiting add, and refuses new ones until a write succeeds.
    pub(crate) fn stall(&mut self, error: &Error) {
        self.trouble = Some(error.clone());
        let next = Some(mem::take(&mut self.next));
        for commit in [self.stranded.take(), self.writing.take(), next]
            .into_iter()
            .flatten()
        {
            let _ = commit.set(Err(error.clone()));
        }
    }

    /// After a failed write or sync, the file's end is unknown: a second sync can succeed though
    /// the first lost data. So the journal is rewritten from memory.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.stall(error);
        self.cramp = Some(error.clone());
        self.demand_rewrite();
    }

    /// What a sync that starts now would cover; `None` if that is synced already.
    pub(crate) fn unsynced(&self) -> Option<Extent> {
        // While a rewrite is in progress, the length is still that of the file before.
        let is_rewriting = self.synced == 0;
        (self.synced < self.length).then_some(Extent {
            generation: self.header.generation - u64::from(is_rewriting),
            length: self.length,
        })
    }

    pub(crate) fn mark_synced(&mut self, extent: Extent) {
        if extent.generation == self.header.generation {
            self.synced = self.synced.max(extent.length);
        }
    }
}

impl Job {
    pub(crate) fn into_bytes(mut self) -> Vec<u8> {
        let start = if self.offset.is_some() {
            0
        } else {
            HEADER_BYTES
        };
        let offset = self.offset.unwrap_or(HEADER_BYTES as u64);
        self.header
            .seal(&mut self.bytes[start..], offset, self.synced);
        self.bytes
    }
}
