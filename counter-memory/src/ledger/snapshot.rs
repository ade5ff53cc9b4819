//! The ledger as journal records, and back.

use std::borrow::Cow;

use counter_core::{Key, settle::WriterId};

use super::{Book, Deltas, Frozen, Ledger, account::Account, chunks::summed};
use crate::journal::{Job, Record, Tail, put_add};

impl Ledger {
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
        if book.usurped {
            Record::Usurped.put(bytes);
        }
        // Chunks come first, as replaying one takes the live deltas of its keys.
        for (number, frozen) in (book.confirmed + 1..).zip(&book.queue) {
            Record::Chunk(number, Cow::Borrowed(frozen)).put(bytes);
        }
        let mut tied = Vec::with_capacity(book.tied.len());
        for shard in &self.shards {
            let mut shard = shard.lock();
            for (key, account) in shard.accounts() {
                Record::Spent((key.clone(), account.spent)).put(bytes);
            }
            for (key, pending) in &shard.pending {
                if pending.tied {
                    tied.push((key.clone(), pending.live));
                } else if pending.dirty {
                    put_add(bytes, key, pending.live);
                }
            }
        }
        if !tied.is_empty() {
            Record::Batch(tied.into()).put(bytes);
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
            let newly_tied = deltas.len() > 1 && !pending.tied;
            pending.tied |= newly_tied;
            drop(shard);
            if newly_tied {
                self.book().tied.push(key.clone());
            }
        }
        Some(())
    }

    /// Repeats a spend, whose add has a record of its own.
    pub(crate) fn replay_spent(&self, key: &Key, units: i64) -> Option<()> {
        let (_, mut shard) = self.lock(key);
        let account = self.open_account(&mut shard, key, Account::default);
        account.spent = account.spent.checked_add(units).filter(|_| units >= 0)?;
        Some(())
    }

    /// Repeats a cut. The chunk is queued unless the store is known to hold it.
    pub(crate) fn replay_chunk(&self, frozen: &Frozen, is_stored: bool) {
        let mut book = self.book();
        // The process may have sent the first one just before it died, and that may yet arrive.
        let is_first = !is_stored && book.queue.is_empty();
        for hold in &frozen.holds {
            let key = hold.request.key();
            let (_, mut shard) = self.lock(key);
            let account = self.open_account(&mut shard, key, Account::default);
            account.in_doubt |= is_first;
            account.spent = 0;
            if !is_stored {
                account.enqueue(hold);
            }
        }
        for (key, delta) in &frozen.deltas {
            let (hash, mut shard) = self.lock(key);
            let pending = self.entry(&mut shard, hash, key);
            if pending.tied {
                book.tied.clear();
            }
            pending.take_live();
            pending.sent |= is_first;
            if is_stored {
                self.forget(&mut shard, hash, key);
            } else {
                self.freeze(pending, *delta);
            }
        }
        if is_stored {
            book.confirmed += 1;
        } else {
            book.in_doubt = true;
            book.queue.push_back(frozen.clone());
        }
    }

    /// The deltas that are in numbered chunks, and the others.
    pub(crate) fn unconfirmed(&self) -> (Deltas, Deltas) {
        let book = self.book();
        let queued = book.queue.iter().flat_map(|it| it.deltas.clone());
        let mut others = Vec::new();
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
