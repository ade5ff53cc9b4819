//! Live deltas become chunks, which are sent and confirmed in order.

use std::{borrow::Cow, collections::BTreeSet, mem, time::Duration};

use counter_core::{
    Key, Result,
    settle::{Chunk, Disposition, HoldRequest, Settlement, WriterId},
};

use super::{
    readings::Ticket,
    shard::{Pending, Shard},
    state::{Book, Ledger},
};
use crate::{
    frozen::{Deltas, Frozen},
    records::{Record, tag},
};

/// One sending of the first chunk.
pub(crate) struct Attempt {
    pub(crate) chunk: Chunk,
    /// Whether an earlier attempt may have applied it.
    pub(crate) is_resend: bool,
    pub(crate) frozen: Frozen,
    /// For each of the chunk's reads: its index among the parts, and its ticket.
    tickets: Vec<(usize, Ticket)>,
}

/// What a failed `close` finds.
pub(crate) struct Leftovers {
    /// Certainly not stored, and no longer in the ledger.
    pub(crate) unsent: Deltas,
    /// The chunk whose outcome is unknown. It stays in the ledger.
    pub(crate) in_doubt: Deltas,
    /// How many counters the writer may still hold units of.
    pub(crate) holds: usize,
}

impl Ledger {
    /// Begins a round in one shard: appends its keys that have live deltas or holds, in no
    /// particular order. `errand` has the keys of the errand that goes with it.
    pub(crate) fn begin_round(
        &self,
        shard: usize,
        errand: Option<&BTreeSet<Key>>,
        keys: &mut Vec<Key>,
    ) {
        let mut shard = self.shards[shard].lock();
        for (key, account) in shard.accounts() {
            account.begin_round(errand.is_some_and(|it| it.contains(key)));
            keys.push(key.clone());
        }
        let live = shard.pending.iter().filter(|(_, pending)| pending.dirty);
        keys.extend(live.map(|(key, _)| key.clone()));
    }

    /// Freezes the live deltas of these keys, and of any keys tied to them, as the next chunk.
    /// A key that waits for a lock stays live, where its adds take no more memory, unless it is tied.
    pub(crate) fn cut(&self, keys: &[Key]) {
        self.cut_locked(&mut self.book(), keys);
    }

    pub(super) fn cut_locked(&self, book: &mut Book, keys: &[Key]) {
        let (mut deltas, mut holds) = (Vec::with_capacity(keys.len()), Vec::new());
        let mut take = |key: &Key, only_tied: bool| {
            let (hash, mut shard) = self.lock(key);
            let pending = shard.find(hash, key);
            let was_tied = pending.as_ref().is_some_and(|pending| pending.tied);
            if !was_tied && (only_tied || book.aside.is_stuck(key)) {
                return false;
            }
            if let Some(pending) = pending
                && let Some(delta) = pending.take_live()
            {
                self.freeze(key, pending, delta);
                deltas.push((key.clone(), delta));
            }
            // A direct write is judged by the store, which cannot tell that the units are its own.
            let is_written = shard
                .watched
                .get(key)
                .is_some_and(|it| it.writers > it.drawers);
            let give_back = is_written || shard.shut;
            if let Some(account) = shard.account(key) {
                holds.extend(account.cut(key, give_back));
                self.close_account_if_finished(&mut shard, key);
            }
            was_tied
        };
        let mut met_a_tie = false;
        for key in keys {
            met_a_tie |= take(key, false);
        }
        let ties = if met_a_tie {
            book.ties.take_all()
        } else {
            Vec::new()
        };
        for key in ties.iter().flatten() {
            // One that was taken above may have a new live delta, which must wait its turn.
            take(key, true);
        }
        deltas.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        holds.sort_unstable_by(|a, b| a.request.key().cmp(b.request.key()));
        let [free, waiting] = book.aside.split(Frozen {
            deltas,
            holds,
            ties,
        });
        if let Some(journal) = &mut book.journal {
            if let Some(free) = &free {
                let number = book.confirmed + book.queue.len() as u64 + 1;
                journal.note_confirmed(book.confirmed);
                journal.push(&Record::Chunk(number, Cow::Borrowed(free)));
            }
            if let Some(waiting) = &waiting {
                journal.push(&Record::Aside(Cow::Borrowed(waiting)));
            }
        }
        book.queue.extend(free);
        book.aside.chunks.extend(waiting);
    }

    pub(super) fn freeze(&self, key: &Key, pending: &mut Pending, delta: i64) {
        if pending.chunks > 0 {
            self.grow(self.load.of_repeat(key));
        }
        pending.freeze(delta);
    }

    fn thaw(&self, shard: &mut Shard, hash: u64, key: &Key, delta: i64) {
        let Some(pending) = shard.find(hash, key) else {
            return;
        };
        pending.thaw(delta);
        if pending.chunks > 0 {
            self.load.remove(self.load.of_repeat(key));
        } else if !pending.dirty {
            self.forget(shard, hash, key);
        }
    }

    /// Makes sure that this writer has a chunk to send, unless it has been replaced.
    pub(crate) fn queue_any_chunk(&self, writer: WriterId) {
        let book = &mut *self.book();
        if book.writer == writer && book.queue.is_empty() {
            if let Some(journal) = &mut book.journal {
                journal.push(&Record::Chunk(
                    book.confirmed + 1,
                    Cow::Owned(Frozen::default()),
                ));
            }
            book.queue.push_back(Frozen::default());
        }
    }

    pub(crate) fn queued_chunks(&self) -> usize {
        self.book().queue.len()
    }

    /// The first chunk, which asks for the readings that calls are waiting for. `None` if there is
    /// none, or if sending is barred.
    pub(crate) fn begin_attempt(
        &self,
        now: Duration,
        patience: Duration,
    ) -> Result<Option<Attempt>> {
        let mut book = self.book();
        let Some(frozen) = book.queue.front().filter(|_| !book.barred).cloned() else {
            return Ok(None);
        };
        let (writer, number, is_resend) = (book.writer, book.confirmed + 1, book.in_doubt);
        book.sending = true;
        drop(book);

        let (mut reads, mut tickets) = (Vec::new(), Vec::new());
        let mut holds = Vec::with_capacity(frozen.holds.len());
        for (index, part) in frozen.parts().enumerate() {
            let (hash, mut shard) = self.lock(part.key);
            if let Some(pending) = shard.find(hash, part.key).filter(|_| part.delta.is_some()) {
                pending.sent = true;
            }
            if let Some(account) = shard.account(part.key).filter(|_| part.hold.is_some()) {
                account.in_doubt = true;
            }
            if let Some(at) = part.hold {
                let delta = part.delta.map_or(0, |at| frozen.deltas[at].1);
                holds.push(with_expected_room(&shard, &frozen.holds[at].request, delta));
            }
            shard.disturb(part.key);
            if let Some(ticket) = Ticket::new(&shard, part.key, 0, now) {
                reads.push(part.key.clone());
                tickets.push((index, ticket));
            }
        }
        let chunk =
            Chunk::new(writer, number, frozen.deltas.clone(), reads)?.with_tag(tag(&frozen.deltas));
        Ok(Some(Attempt {
            chunk: chunk.with_holds(holds)?.with_patience(patience),
            is_resend,
            frozen,
            tickets,
        }))
    }

    /// Ends an attempt that did not confirm the chunk.
    pub(crate) fn fail_attempt(&self, in_doubt: bool) {
        let mut book = self.book();
        (book.sending, book.in_doubt) = (false, in_doubt);
    }

    /// Forgets the first chunk, which the store holds. Each key's delta leaves its pending state
    /// and enters its loaded value under one lock, so no read sees it twice or not at all.
    pub(crate) fn confirm(&self, attempt: &Attempt, settlement: &Settlement) {
        let mut replies = attempt.tickets.iter().zip(settlement.readings()).peekable();
        let mut dropped = settlement.dropped().to_vec();
        dropped.sort_unstable();
        for (index, part) in attempt.frozen.parts().enumerate() {
            let (key, (hash, mut shard)) = (part.key, self.lock(part.key));
            let mut has_no_room = false;
            if let Some((at, account)) = part.hold.zip(shard.account(key)) {
                let hold = settlement.holds().get(at).map_or(0, |&hold| hold.max(0));
                let (need, ..) = attempt.frozen.holds[at].request.ask();
                account.confirm(hold);
                // The answer to a resend only repeats the hold, and has expired nothing.
                has_no_room = hold < need && settlement.disposition() == Disposition::Applied;
            }
            let reply = replies.next_if(|((at, _), _)| *at == index);
            let installed = reply.is_some_and(|((_, ticket), reading)| {
                self.install_locked(&mut shard, key, *ticket, *reading, has_no_room)
            });
            if let Some(at) = part.delta {
                let delta = attempt.frozen.deltas[at].1;
                if !installed {
                    let is_stored = dropped.binary_search(&at).is_err();
                    self.absorb(&mut shard, key, is_stored.then_some(delta));
                }
                self.thaw(&mut shard, hash, key, delta);
            }
            if part.hold.is_some() {
                self.close_account_if_finished(&mut shard, key);
            }
        }
        let mut book = self.book();
        book.queue.pop_front();
        book.confirmed += 1;
        (book.sending, book.in_doubt) = (false, false);
    }

    /// Numbers the queued chunks afresh for a new writer. None of them may have been applied.
    pub(crate) fn change_writer(&self, writer: WriterId) {
        let mut book = self.book();
        (book.writer, book.confirmed) = (writer, 0);
        if let Some(journal) = &mut book.journal {
            journal.demand_rewrite();
        }
    }

    /// Keeps recovery from taking another process's chunks for ours.
    pub(crate) fn note_usurper(&self) {
        let mut book = self.book();
        book.usurped = true;
        if let Some(journal) = &mut book.journal {
            journal.demand_rewrite();
        }
    }

    /// Forbids or allows further attempts.
    pub(crate) fn bar_sending(&self, barred: bool) {
        self.book().barred = barred;
        self.progress.notify_waiters();
    }

    pub(crate) fn is_barred(&self) -> bool {
        self.book().barred
    }

    pub(crate) fn is_sending(&self) -> bool {
        self.book().sending
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        let book = self.book();
        book.sending || book.in_doubt
    }

    /// Takes out all that is certainly not stored. The ledger must be shut, and sending barred.
    pub(crate) fn take_leftovers(&self) -> Leftovers {
        let mut book = self.book();
        let kept = usize::from(book.sending || book.in_doubt).min(book.queue.len());
        // The holds stay in the store and will be charged, so what was spent is not handed back.
        let holds = self.account_keys();
        self.end_holds_locked(&mut book, true, kept);
        let aside = mem::take(&mut book.aside).chunks;
        let chunks = book.queue.drain(kept..).chain(aside);
        let mut unsent: Deltas = chunks.flat_map(|it| it.deltas).collect();
        for (key, delta) in &unsent {
            let (hash, mut shard) = self.lock(key);
            self.thaw(&mut shard, hash, key, *delta);
        }
        book.ties.take_all();
        for shard in &self.shards {
            shard.lock().pending.retain(|(key, pending)| {
                unsent.extend(pending.take_live().map(|delta| (key.clone(), delta)));
                if pending.chunks == 0 {
                    self.load.remove(self.load.of_key(key));
                }
                pending.chunks > 0
            });
        }
        let mut unsent = summed(unsent);
        unsent.retain(|(key, delta)| *delta != 0 || holds.binary_search(key).is_err());
        let in_doubt = book.queue.front().cloned().unwrap_or_default().deltas;
        Leftovers {
            unsent,
            in_doubt,
            holds: holds.len(),
        }
    }
}

/// The request, with the room that the loaded value leaves after the chunk's `delta`.
fn with_expected_room(shard: &Shard, request: &HoldRequest, delta: i64) -> HoldRequest {
    let Some(loaded) = shard.watched.get(request.key()).and_then(|it| it.loaded) else {
        return request.clone();
    };
    let taken = [loaded.reading.value(), loaded.reading.held(), delta];
    let (.., cap) = request.ask();
    request
        .clone()
        .expecting(taken.into_iter().fold(cap, i64::saturating_sub))
}

/// In key order, and with each key once unless its sum would overflow.
pub(super) fn summed(mut deltas: Deltas) -> Deltas {
    deltas.sort_by(|a, b| a.0.cmp(&b.0));
    deltas.dedup_by(|later, earlier| {
        let sum = earlier.1.checked_add(later.1);
        let sum = sum.filter(|_| later.0 == earlier.0);
        sum.map(|sum| earlier.1 = sum).is_some()
    });
    deltas
}
