//! Ends the waits for a journal whose runtime stands still, and with it the lane's own timer.
//!
//! A timer for each waiting add would do the same, and cost as much as all else that the add does.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError::Timeout},
    },
    thread,
};

use super::lane::Journal;
use crate::{ledger::Ledger, records::Commit};

/// How often it looks within one deadline. It counts looks, so a paused process fails no add.
const LOOKS: u32 = 8;

/// Its thread ends when this is dropped.
pub(crate) struct Watchdog(#[expect(dead_code, reason = "held to be dropped")] mpsc::Sender<()>);

impl Watchdog {
    pub(crate) fn start(journal: Arc<Journal>, ledger: Arc<Ledger>) -> io::Result<Self> {
        let (alive, ended) = mpsc::channel();
        // The thread ends a moment after its store, and must not keep the journal's slot locked meanwhile.
        let (pause, journal) = (journal.deadline / LOOKS, Arc::downgrade(&journal));
        let watch = move || {
            let (mut oldest, mut looks) = (None::<Commit>, 0);
            while ended.recv_timeout(pause) == Err(Timeout) {
                ledger.with_journal(|tail| {
                    let owed = tail.oldest_owed();
                    let is_same = (owed.as_ref().zip(oldest.as_ref()))
                        .is_some_and(|(a, b)| Arc::ptr_eq(a, b));
                    (oldest, looks) = (owed, if is_same { looks + 1 } else { 0 });
                    if looks == LOOKS
                        && let Some(journal) = journal.upgrade()
                    {
                        tail.stall(&journal.late());
                    }
                });
            }
        };
        let builder = thread::Builder::new().name("counter-journal".into());
        builder.spawn(watch).map(|_| Self(alive))
    }
}
