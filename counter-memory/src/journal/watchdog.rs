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
        let watch = move || {
            let (mut oldest, mut looks) = (None::<Commit>, 0);
            while ended.recv_timeout(journal.deadline / LOOKS) == Err(Timeout) {
                ledger.with_journal(|tail| {
                    let owed = tail.oldest_owed();
                    let is_same = (owed.as_ref().zip(oldest.as_ref()))
                        .is_some_and(|(a, b)| Arc::ptr_eq(a, b));
                    (oldest, looks) = (owed, if is_same { looks + 1 } else { 0 });
                    if looks == LOOKS {
                        tail.stall(&journal.late());
                    }
                });
            }
        };
        let builder = thread::Builder::new().name("counter-journal".into());
        builder.spawn(watch).map(|_| Self(alive))
    }
}
