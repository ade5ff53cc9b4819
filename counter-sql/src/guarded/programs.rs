//! Chooses the program for a plan, and does without one that the server turns down.

use std::time::{Duration, Instant};

use counter_core::{
    ErrorKind, Reading,
    commit::{Failure, Step},
    protocol::Backoff,
    rules::{Plan, WritersPart},
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    chunk_compound::ChunkCompound,
    compound::Compounds,
    function::Function,
    rows::{Applied, most_bytes, readings},
};
use crate::{dialect::Program, link::Link, tables::Layout};

/// For at least this long after the server has rejected a program, the locked path takes its place.
const PAUSE: Duration = Duration::from_secs(60);

/// InnoDB waits for a lock either not at all or for whole seconds, so a compound statement that meets
/// one is sent again after these pauses. Pausing in the server would save trips, but its `SLEEP` goes
/// by the time of day: a clock that is set back an hour keeps the statement asleep for that hour.
const LOCK_PAUSES: Backoff = Backoff::new(Duration::from_micros(500), Duration::from_millis(8));
const RESENDS: u32 = 5;

/// When the server last rejected a program.
#[derive(Default)]
struct Rejections {
    own: Option<Instant>,
    /// A failure ends a caller's transaction, so this stands until a program of our own has run.
    any: Option<Instant>,
}

enum Kind {
    Function(Function),
    Compound(Compounds, ChunkCompound),
}

pub(crate) struct Programs {
    kind: Kind,
    rejections: Mutex<Rejections>,
}

impl Programs {
    pub(crate) fn new(layout: &Layout) -> Option<Self> {
        let kind = match layout.program? {
            Program::Function => Kind::Function(Function::new(layout)),
            Program::Compound => Kind::Compound(Compounds::default(), ChunkCompound::new(layout)),
        };
        let rejections = Mutex::default();
        Some(Self { kind, rejections })
    }

    pub(crate) fn can_apply(&self, link: &dyn Link, plan: &Plan, is_in_callers: bool) -> bool {
        let is_trusted = match is_in_callers {
            true => self.rejections.lock().any.is_none(),
            false => self
                .rejections
                .lock()
                .own
                .is_none_or(|at| at.elapsed() > PAUSE),
        };
        is_trusted
            && !(is_in_callers && plan.writer.is_some())
            && most_bytes(plan) <= link.packet_bytes()
            && (matches!(self.kind, Kind::Function(_)) || Compounds::can_apply(plan, is_in_callers))
    }

    /// Whether a program that fails may leave its own transaction open.
    pub(crate) fn needs_rollback(&self) -> bool {
        matches!(self.kind, Kind::Compound(..))
    }

    pub(crate) async fn apply(
        &self,
        link: &mut dyn Link,
        layout: &Layout,
        plan: &Plan,
        is_in_callers: bool,
    ) -> Step<Vec<Reading>> {
        let mut rows = Vec::new();
        let polls = matches!(self.kind, Kind::Compound(..)) && !is_in_callers;
        let mut pauses = (0..RESENDS)
            .filter(|_| polls)
            .map(|it| LOCK_PAUSES.after(it));
        let ran = loop {
            let ran = self.run(link, layout, plan, is_in_callers, &mut rows).await;
            match (&ran, pauses.next()) {
                (Err(Failure::Blocked(_)), Some(pause)) if rows.is_empty() => sleep(pause).await,
                _ => break ran,
            }
        };
        match ran {
            Ok(()) => {
                self.rejections
                    .lock()
                    .any
                    .take_if(|at| at.elapsed() > PAUSE);
                readings(rows, plan)
            }
            // A program gives its rows just before it commits.
            Err(failure) if !rows.is_empty() => Err(failure.during_commit()),
            Err(Failure::Rejected(error)) => {
                tracing::warn!(%error, "the server rejected a guarded commit, so writes take more round trips for a while");
                let mut rejections = self.rejections.lock();
                rejections.any = Some(Instant::now());
                if !is_in_callers {
                    rejections.own = rejections.any;
                }
                Err(match error.kind() {
                    // The locked path finds out whether the cause bars it too.
                    _ if !is_in_callers => Failure::Conflict(error),
                    // MariaDB cannot parse a program in its Oracle mode.
                    ErrorKind::Unsupported => Failure::Missed,
                    _ => Failure::Rejected(error),
                })
            }
            Err(failure) => Err(failure),
        }
    }

    async fn run(
        &self,
        link: &mut dyn Link,
        layout: &Layout,
        plan: &Plan,
        is_in_callers: bool,
        rows: &mut Vec<Step<Applied>>,
    ) -> Step<()> {
        match &self.kind {
            Kind::Function(it) => it.call(link, layout, plan, is_in_callers, rows).await,
            Kind::Compound(for_batches, for_chunks) => match &plan.writer {
                Some((writer, WritersPart::Chunk(chunk))) => {
                    for_chunks.run(link, plan, (*writer, chunk), rows).await
                }
                Some((_, WritersPart::Draws)) | None => {
                    for_batches
                        .run(link, layout, plan, is_in_callers, rows)
                        .await
                }
            },
        }
    }
}
