//! How many replicas a primary's writes wait for.
//!
//! A primary that loses a replica may be losing its role too: that is how a failover looks from there. So
//! a replica that has gone is still waited for, until those who could have promoted it have had time
//! to say so, and have not.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::time::Instant;

use super::{
    dialer::{Place, shown},
    locator::Locator,
};

const GRACE: Duration = Duration::from_secs(3);
/// After this long a wait ends, to see whether the replicas are still there.
const WAIT_MS: u64 = 200;

/// It outlives the connections to its primary.
pub(super) struct Replicas {
    pub(super) place: Place,
    pub(super) locator: Arc<Locator>,
    state: Mutex<State>,
}

struct State {
    wanted: usize,
    missing_since: Option<Instant>,
}

/// Whether the writes before a wait are safe.
pub(super) enum Verdict {
    Safe,
    /// So many replicas have them, of so many.
    NotYet(usize, usize),
    /// The server is no primary any more.
    Deposed,
}

impl Replicas {
    pub(super) fn new(place: Place, locator: Arc<Locator>) -> Self {
        let state = Mutex::new(State {
            wanted: locator.dialer.setup.replicas.unwrap_or(0),
            missing_since: None,
        });
        Self {
            place,
            locator,
            state,
        }
    }

    fn is_fixed(&self) -> bool {
        self.locator.dialer.setup.replicas.is_some()
    }

    pub(super) fn note_present(&self, present: usize) {
        let mut state = self.state.lock();
        if present < state.wanted {
            state.missing_since.get_or_insert_with(Instant::now);
        } else if !self.is_fixed() {
            (state.wanted, state.missing_since) = (present, None);
        }
    }

    /// Adds the commands whose answers [`judge`](Self::judge) takes, and tells whether the last is a `WAIT`.
    pub(super) fn ask(&self, pipeline: &mut Pipeline) -> bool {
        let wanted = self.state.lock().wanted;
        if !self.is_fixed() {
            pipeline.cmd("ROLE");
        }
        if wanted > 0 {
            pipeline.cmd("WAIT").arg(wanted).arg(WAIT_MS);
        }
        wanted > 0
    }

    pub(super) async fn judge(&self, answers: &[Value]) -> Verdict {
        let (mut confirmed, mut present) = (0, None);
        for answer in answers {
            match (answer, answer.as_sequence()) {
                (Value::Int(count), _) => confirmed = *count as usize,
                (_, Some([_, _, Value::Array(replicas)])) => present = Some(replicas.len()),
                _ => return Verdict::Deposed,
            }
        }
        if let Some(present) = present {
            self.note_present(present);
            let missing_since = self.state.lock().missing_since;
            if missing_since.is_some_and(|it| it.elapsed() > GRACE) {
                if !self.locator.is_primary(&self.place).await {
                    return Verdict::Deposed;
                }
                let primary = shown(&self.place);
                tracing::warn!(
                    primary,
                    present,
                    "a replica has gone, and writes no longer wait for it"
                );
                self.state.lock().wanted = present;
                self.note_present(present);
            }
        }
        match self.state.lock().wanted {
            wanted if confirmed >= wanted => Verdict::Safe,
            wanted => Verdict::NotYet(confirmed, wanted),
        }
    }
}
