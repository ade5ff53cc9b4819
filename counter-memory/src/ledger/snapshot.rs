//! The ledger as journal records, and back.

use std::borrow::Cow;

use counter_core::{Key, settle::WriterId};

use super::{
    account::Account,
    chunks::summed,
    state::{Book, Ledger},
};
use crate::frozen::{Deltas, Frozen};
use crate::records::{Job, Record, Tail, put_add};

/// Where a replayed chunk belongs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// The store is known to hold it.
    Stored,
    Queue,
    Aside,
}

impl Ledger {
    /// The keys with a delta that the store has not confirmed.
    pub(crate) fn unconfirmed_keys(&self) -> Vec<Key> {
        let (in_doubt, unsent) = self.unconfirmed();
        let deltas = in_doubt.into_iter().chain(unsent);
        deltas
            .filter(|(_, delta)| *delta != 0)
            .map(|(key, _)| key)
            .collect()
    }

    /// Starts journaling, with a rewrite that holds what was replayed.
    pub(crate) fn attach_journal(&mut self, tail: Tail) {
        self.journaled = true;
        self.book.0.get_mut().journal = Some(tail);
    }

    /// Acts on the journal's state, if there is a journal.
    pub(crate) fn with_journal<T>(&self, act: impl FnOnce(&mut Tail) -> T) -> Option<T> {
        let mut book = self.journaled.then(|| self.book())?;
        book.journal.as_mut().map(act)
    }

    /// Lets those who read the journal without the database know which chunks are stored.
    pub(crate) fn note_confirmed(&self) {
        let book = &mut *self.book();
        if let Some(journal) = &mut book.journal
            // While adds are refused each write is a rewrite, which is cheap only after a flush.
            && (book.queue.is_empty() || journal.check().is_ok())
        {
            journal.note_confirmed(book.confirmed);
        }
    }

    /// What the journal's lane should write next.
    pub(crate) fn next_journal_job(&self) -> Option<Job> {
        let mut book = self.book();
        let mut journal = book.journal.take()?;
        let job = journal.next_job(book.writer, book.confirmed, |bytes| {
            self.snapshot(&book, bytes);
        });
        book.journal = Some(journal);
        job
    }

    /// With a journal, live deltas change only under the book's lock, so this sees one moment.
    fn snapshot(&self, book: &Book, bytes: &mut Vec<u8>) {
        // A key's record is at most half of its weight. Growing step by step would leave holes
        // in the heap, which take the process past its bound.
        bytes.reserve(self.load.bytes() / 2);
        if book.usurped {
            Record::Usurped.put(bytes);
        }
        // Chunks come first, as replaying one takes the live deltas of its keys, and their ties.
        let numbered = (book.confirmed + 1..).map(Some).zip(&book.queue);
        for (number, frozen) in numbered.chain(book.aside.chunks.iter().map(|it| (None, it))) {
            for batch in frozen.batches() {
                Record::Batch(batch.into()).put(bytes);
            }
            match number {
                Some(number) => Record::Chunk(number, Cow::Borrowed(frozen)).put(bytes),
                None => Record::Aside(Cow::Borrowed(frozen)).put(bytes),
            }
        }
        for shard in &self.shards {
            let mut shard = shard.lock();
            for (key, account) in shard.accounts() {
                Record::Spent((key.clone(), account.spent)).put(bytes);
            }
            for (key, pending) in &shard.pending {
                if pending.dirty && !pending.tied {
                    put_add(bytes, key, pending.live);
                }
            }
        }
        let live = |key: &Key| {
            let (hash, mut shard) = self.lock(key);
            Some((key.clone(), shard.find(hash, key)?.live))
        };
        for group in book.ties.groups() {
            Record::Batch(group.iter().filter_map(live).collect()).put(bytes);
        }
    }

    /// Repeats a journaled add, whatever the memory bound. `None` if it overflows, which a
    /// journaled one never did.
    pub(crate) fn replay_adds(&self, deltas: &[(Key, i64)]) -> Option<()> {
        for (key, delta) in deltas {
            let (hash, mut shard) = self.lock(key);
            let pending = self.entry(&mut shard, hash, key);
            pending.live = pending.live.checked_add(*delta)?;
            pending.dirty = true;
            pending.tied |= deltas.len() > 1;
        }
        if deltas.len() > 1 {
            self.book().ties.tie(deltas);
        }
        Some(())
    }

    /// Repeats a spend, whose add has a record of its own.
    pub(crate) fn replay_spent(&self, key: &Key, units: i64) -> Option<()> {
        let (_, mut shard) = self.lock(key);
        let account = self.open_account(&mut shard, key, Account::recovered);
        account.spent = account.spent.checked_add(units).filter(|_| units >= 0)?;
        Some(())
    }

    /// Repeats a cut. The chunk gets its ties from the batches that were replayed before it.
    pub(crate) fn replay_chunk(&self, mut frozen: Frozen, place: Place) {
        let mut book = self.book();
        let is_stored = place == Place::Stored;
        // The process may have sent the first one just before it died, and that may yet arrive.
        let is_first = place == Place::Queue && book.queue.is_empty();
        for hold in &frozen.holds {
            let key = hold.request.key();
            let (_, mut shard) = self.lock(key);
            let account = self.open_account(&mut shard, key, Account::recovered);
            account.in_doubt |= is_first;
            account.spent = 0;
            if !is_stored {
                account.enqueue(hold, true);
            }
        }
        for (key, delta) in &frozen.deltas {
            let (hash, mut shard) = self.lock(key);
            let pending = self.entry(&mut shard, hash, key);
            frozen.ties.extend(book.ties.take_group(key));
            pending.take_live();
            pending.sent |= is_first;
            if !is_stored {
                self.freeze(key, pending, *delta);
            } else if pending.chunks == 0 {
                self.forget(&mut shard, hash, key);
            }
        }
        book.in_doubt |= is_first;
        match place {
            Place::Stored => book.confirmed += 1,
            Place::Queue => book.queue.push_back(frozen),
            Place::Aside => book.aside.chunks.push(frozen),
        }
    }

    /// The deltas that are in numbered chunks, and the others.
    pub(crate) fn unconfirmed(&self) -> (Deltas, Deltas) {
        let book = self.book();
        let queued = book.queue.iter().flat_map(|it| it.deltas.clone());
        let mut others = Vec::from_iter(book.aside.chunks.iter().flat_map(|it| it.deltas.clone()));
        for shard in &self.shards {
            let shard = shard.lock();
            let live = shard.pending.iter().filter(|(_, pending)| pending.dirty);
            others.extend(live.map(|(key, pending)| (key.clone(), pending.live)));
        }
        (summed(queued.collect()), summed(others))
    }

    /// The writer and the number of its last confirmed chunk.
    pub(crate) fn position(&self) -> (WriterId, u64) {
        let book = self.book();
        (book.writer, book.confirmed)
    }
}
