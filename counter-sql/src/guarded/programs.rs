//! Chooses the program for a plan, and does without one that the server turns down.

use std::time::{Duration, Instant};

use counter_core::{
    ErrorKind, Reading,
    commit::{Failure, Step},
    rules::Plan,
};
use parking_lot::Mutex;

use super::{
    compound::Compounds,
    function::Function,
    rows::{most_bytes, readings},
};
use crate::{dialect::Program, link::Link, tables::Layout};

/// For this long after the server has rejected a program, the locked path takes its place.
const PAUSE: Duration = Duration::from_secs(60);

enum Kind {
    Function(Function),
    Compound(Compounds),
}

pub(crate) struct Programs {
    kind: Kind,
    /// When one was last rejected: in a transaction of ours, and in a caller's.
    rejected: [Mutex<Option<Instant>>; 2],
}

impl Programs {
    pub(crate) fn new(layout: &Layout) -> Option<Self> {
        let kind = match layout.program? {
            Program::Function => Kind::Function(Function::new(layout)),
            Program::Compound => Kind::Compound(Compounds::default()),
        };
        let rejected = Default::default();
        Some(Self { kind, rejected })
    }

    pub(crate) fn can_apply(&self, link: &dyn Link, plan: &Plan, is_in_callers: bool) -> bool {
        let rejected = *self.rejected[usize::from(is_in_callers)].lock();
        rejected.is_none_or(|at| at.elapsed() > PAUSE)
            && most_bytes(plan) <= link.packet_bytes()
            && (matches!(self.kind, Kind::Function(_)) || Compounds::can_apply(plan))
    }

    /// Whether a program that fails may leave its own transaction open.
    pub(crate) fn needs_rollback(&self) -> bool {
        matches!(self.kind, Kind::Compound(_))
    }

    pub(crate) async fn apply(
        &self,
        link: &mut dyn Link,
        layout: &Layout,
        plan: &Plan,
        is_in_callers: bool,
    ) -> Step<Vec<Reading>> {
        let mut rows = Vec::new();
        let ran = match &self.kind {
            Kind::Function(it) => it.call(link, layout, plan, is_in_callers, &mut rows).await,
            Kind::Compound(it) => it.run(link, layout, plan, is_in_callers, &mut rows).await,
        };
        match ran {
            Ok(()) => readings(rows, plan),
            // A program gives its rows just before it commits.
            Err(failure) if !rows.is_empty() => Err(failure.during_commit()),
            Err(Failure::Rejected(error)) => {
                tracing::warn!(%error, "the server rejected a guarded commit, so writes take more round trips for a minute");
                *self.rejected[usize::from(is_in_callers)].lock() = Some(Instant::now());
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
}
