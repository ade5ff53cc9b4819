//! Sets aside the chunks that the store has declined, and queues them again when their keys come free.

use std::{mem, ops::Bound};

use counter_core::Key;

use super::{
    aside::Aside,
    chunks::Attempt,
    state::{Book, Ledger},
};
use crate::frozen::Frozen;

impl Book {
    /// Deals these chunks and then those set aside to the queue's end or aside, by the keys that
    /// are locked. The journal is rewritten, as it has them in other places.
    fn deal(&mut self, first: impl IntoIterator<Item = Frozen>) {
        self.aside.stuck = self.aside.locked.clone();
        for frozen in first.into_iter().chain(mem::take(&mut self.aside.chunks)) {
            let [free, waiting] = self.aside.split(frozen);
            self.queue.extend(free);
            self.aside.chunks.extend(waiting);
        }
        if let Some(journal) = &mut self.journal {
            journal.demand_rewrite();
        }
    }
}

impl Ledger {
    /// Ends an attempt that the store has declined, and takes what depends on the locked keys out
    /// of the queue. No queued chunk can apply any more, so all may change.
    pub(crate) fn decline(&self, attempt: &Attempt, locked: &[Key]) {
        for part in attempt.frozen.parts() {
            let (hash, mut shard) = self.lock(part.key);
            if let Some(pending) = shard.find(hash, part.key) {
                pending.sent = false;
            }
            if let Some(account) = shard.account(part.key).filter(|_| part.hold.is_some()) {
                account.in_doubt = false;
            }
        }
        let mut book = self.book();
        (book.sending, book.in_doubt) = (false, false);
        book.aside.locked.extend(locked.iter().cloned());
        let queue = mem::take(&mut book.queue);
        book.deal(queue);
    }

    /// Queues what waited only for these keys, and has the flusher cut what they have gained since.
    pub(crate) fn release(&self, freed: &[Key]) {
        let mut book = self.book();
        for key in freed {
            book.aside.locked.remove(key);
        }
        let stuck = mem::take(&mut book.aside.stuck);
        book.deal([]);
        book.releases += 1;
        for key in stuck.difference(&book.aside.stuck) {
            self.renew(key);
        }
        drop(book);
        self.progress.notify_waiters();
    }

    /// How often keys were released.
    pub(crate) fn releases(&self) -> u64 {
        self.book().releases
    }

    /// Whether a flush of these keys, or of all, has stored them: none of them waits for a lock,
    /// and nothing was queued behind that flush since `releases` was read before it.
    pub(crate) fn is_past_locks(&self, keys: Option<&[Key]>, releases: u64) -> bool {
        let book = self.book();
        let Aside { stuck, chunks, .. } = &book.aside;
        let waits = |key| stuck.contains(key) || chunks.iter().any(|it| it.has(key));
        let is_any_waiting = keys.map_or(!stuck.is_empty(), |keys| keys.iter().any(waits));
        book.releases == releases && !is_any_waiting
    }

    pub(crate) fn locked_count(&self) -> usize {
        self.book().aside.locked.len()
    }

    /// The first locked keys past `after`.
    pub(crate) fn locked_keys(&self, after: Option<&Key>, most: usize) -> Vec<Key> {
        let range = (
            after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        let book = self.book();
        let keys = book.aside.locked.range::<Key, _>(range);
        keys.take(most).cloned().collect()
    }
}
