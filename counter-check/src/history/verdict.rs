//! The questions that the checker answers, and its answers.

use std::fmt;

use counter_core::Key;

use super::{Call, CallId, History, Time};

/// The most calls that a witness lists.
const WITNESS_CALLS: usize = 24;

/// A rung of consistency, or a rule that holds on every rung. All but
/// [`NoTornBatch`](Self::NoTornBatch) and [`Progress`](Self::Progress) judge each key alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Check {
    /// Every call takes effect at one moment between its start and its end.
    Linearizable,
    /// Every value told counts the writes acknowledged before its call began, and none begun after
    /// it ended.
    Bounds,
    /// As `Bounds`, but a write may take this long after its acknowledgement to show.
    Stale(Time),
    /// As `Bounds`, but only a process's own writes have to show.
    OwnWrites,
    /// As `Converged`, but a crashed process's unflushed plain adds may be missing, as far back as
    /// [`losing_at_most`](super::Checker::losing_at_most) allows.
    CrashLoss,
    /// Every final read is the acknowledged writes plus some of the unknown ones.
    Converged,
    /// No capped add or reservation passed its cap. The value and the open reservations pass one only
    /// by commits that were late or above their estimate.
    Caps,
    /// No member, token, commit or other write was counted twice.
    CountedOnce,
    /// One choice of whole batches explains the final reads of all keys together.
    NoTornBatch,
    /// Some write applied, [enough](super::Checker::answering) of the writes and of the reads were
    /// answered, and so was a final read of each key that had one.
    Progress,
    /// No add was refused for a cap that the writes, with those of unknown outcome, cannot have
    /// reached. Escrow promises this only while no process crashes or stalls.
    Delivers,
}

impl Check {
    /// The rules that every store keeps, whatever its rung.
    pub const RULES: [Self; 4] = [
        Self::Caps,
        Self::CountedOnce,
        Self::NoTornBatch,
        Self::Progress,
    ];

    /// The rungs, in the order in which reports try them.
    pub const fn rungs(staleness: Time) -> [Self; 5] {
        [
            Self::Linearizable,
            Self::Bounds,
            Self::Stale(staleness),
            Self::CrashLoss,
            Self::Converged,
        ]
    }

    /// A short name for tables, as `counter-check history --check` spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Linearizable => "linearizable",
            Self::Bounds => "bounds",
            Self::Stale(_) => "stale",
            Self::OwnWrites => "own-writes",
            Self::CrashLoss => "crash-loss",
            Self::Converged => "final",
            Self::Caps => "caps",
            Self::CountedOnce => "counted-once",
            Self::NoTornBatch => "no-torn-batch",
            Self::Progress => "progress",
            Self::Delivers => "delivers",
        }
    }
}

/// Which acknowledged adds a process may lose when it crashes before flushing them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Loss {
    /// None.
    #[default]
    Nothing,
    /// Batches of adds with no bound and no token.
    PlainAdds,
    /// Those, and capped adds with no token, which escrow buffers.
    PlainAndCappedAdds,
}

/// The answer to a [`Check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// The history passes.
    Holds,
    /// The history fails, and this shows why.
    Violated(Witness),
    /// The budget ran out on this key. Never a pass.
    Undecided(Key),
}

impl Verdict {
    /// Whether the history passes.
    pub fn holds(&self) -> bool {
        matches!(self, Self::Holds)
    }

    /// The witness of a violation.
    pub fn witness(&self) -> Option<&Witness> {
        match self {
            Self::Violated(witness) => Some(witness),
            _ => None,
        }
    }

    /// `holds`, `violated` or `undecided`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Violated(_) => "violated",
            Self::Undecided(_) => "undecided",
        }
    }

    /// The first violation; failing that, the first undecided verdict.
    pub(super) fn all(verdicts: impl IntoIterator<Item = Self>) -> Self {
        let mut worst = Self::Holds;
        for verdict in verdicts {
            match verdict {
                Self::Violated(_) => return verdict,
                Self::Undecided(_) if worst.holds() => worst = verdict,
                _ => {}
            }
        }
        worst
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds => f.write_str("holds"),
            Self::Violated(witness) => write!(f, "violated: {witness}"),
            Self::Undecided(key) => write!(f, "undecided: the search budget ran out on {key}"),
        }
    }
}

/// The history has nothing that a check could find wrong, which is not a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NothingToJudge(pub(super) String);

impl NothingToJudge {
    /// What the history lacks.
    pub fn reason(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NothingToJudge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing to judge: {}", self.0)
    }
}

impl std::error::Error for NothingToJudge {}

/// A violation in one sentence, with the few calls that show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Witness {
    summary: String,
    calls: Vec<(CallId, Call)>,
    omitted: usize,
}

impl Witness {
    /// Of too many calls, it keeps those that come first.
    pub(super) fn new(
        history: &History,
        summary: String,
        calls: impl IntoIterator<Item = usize>,
    ) -> Self {
        let (mut kept, mut omitted) = (Vec::new(), 0);
        for call in calls {
            match kept.contains(&call) {
                false if kept.len() < WITNESS_CALLS => kept.push(call),
                false => omitted += 1,
                true => {}
            }
        }
        kept.sort_unstable_by_key(|&call| (history.calls[call].start, call));
        let copy = |call| (CallId(call), history.calls[call].clone());
        Self {
            summary,
            calls: kept.into_iter().map(copy).collect(),
            omitted,
        }
    }

    /// What is wrong.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The timeline: at most 24 calls, by start.
    pub fn calls(&self) -> &[(CallId, Call)] {
        &self.calls
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        for (_, call) in &self.calls {
            write!(f, "\n  {call}")?;
        }
        if self.omitted > 0 {
            write!(f, "\n  and {} more", self.omitted)?;
        }
        Ok(())
    }
}
