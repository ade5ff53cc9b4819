//! Keeps memory from answering for the keys of a batch that has no token and may still apply.

use std::{collections::VecDeque, time::Duration};

use parking_lot::Mutex;

use crate::ledger::Claim;

/// No attempt of unknown outcome can arrive later than this.
pub(crate) const LONGEST_DOUBT: Duration = Duration::from_secs(300);
/// With this many batches in doubt, further ones take tokens.
const MOST_DOUBTS: usize = 10_000;

/// The claims of each batch, with the time at which they end.
#[derive(Default)]
pub(crate) struct Doubts(Mutex<VecDeque<(Duration, Vec<Claim>)>>);

impl Doubts {
    pub(crate) fn keep(&self, claims: Vec<Claim>, now: Duration) {
        self.0.lock().push_back((now + LONGEST_DOUBT, claims));
    }

    /// Ends the claims that are due, and tells whether there is room for more.
    pub(crate) fn expire(&self, now: Duration) -> bool {
        let mut doubts = self.0.lock();
        while doubts.front().is_some_and(|(until, _)| *until < now) {
            doubts.pop_front();
        }
        doubts.len() < MOST_DOUBTS
    }
}
