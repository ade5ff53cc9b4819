//! One key's share of a history, in the form that every check works on.

use counter_core::{Action, Key, Reading, Reason, Refusal};

use super::{Loss, Process, Time};

/// The end of what never ended.
pub const NEVER: Time = Time::MAX;

/// A member, numbered within its key.
pub type Member = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Add {
        delta: i64,
        floor: Option<i64>,
        cap: Option<i64>,
    },
    Require {
        min: i64,
        max: i64,
    },
    Join {
        member: Member,
        cap: Option<i64>,
    },
    Leave {
        member: Member,
    },
    Set(i64),
    Remove,
}

impl Step {
    pub fn delta(self) -> i64 {
        match self {
            Self::Add { delta, .. } => delta,
            Self::Join { .. } => 1,
            Self::Leave { .. } => -1,
            _ => 0,
        }
    }

    /// The cap, if it can refuse this step.
    pub fn cap(self) -> Option<i64> {
        match self {
            Self::Add { delta, cap, .. } if delta > 0 => cap,
            Self::Join { cap, .. } => cap,
            _ => None,
        }
    }

    /// The member, and whether it joins.
    pub fn member(self) -> Option<(Member, bool)> {
        match self {
            Self::Join { member, .. } => Some((member, true)),
            Self::Leave { member } => Some((member, false)),
            _ => None,
        }
    }

    /// The value that replaces the counter's.
    pub fn reset(self) -> Option<i64> {
        match self {
            Self::Set(value) => Some(value),
            Self::Remove => Some(0),
            _ => None,
        }
    }
}

/// What a call does to the value, if it takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A read, a refused batch or a bare requirement.
    None,
    Add(i128),
    Reset(i128),
}

impl Effect {
    pub fn then(self, step: Step) -> Self {
        match (self, step.reset()) {
            (_, Some(value)) => Self::Reset(value.into()),
            _ if matches!(step, Step::Require { .. }) => self,
            (Self::None, _) => Self::Add(step.delta().into()),
            (Self::Add(sum), _) => Self::Add(sum + i128::from(step.delta())),
            (Self::Reset(sum), _) => Self::Reset(sum + i128::from(step.delta())),
        }
    }

    pub fn delta(self) -> i128 {
        match self {
            Self::Add(delta) => delta,
            _ => 0,
        }
    }
}

/// One run of a process, from its start to its crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Life {
    pub process: Process,
    pub crash: Time,
}

/// A call as one key sees it. All the attempts under one token are one of these.
#[derive(Clone, Debug)]
pub struct Op {
    pub call: usize,
    pub life: Life,
    pub start: Time,
    /// [`NEVER`] unless it was answered.
    pub end: Time,
    pub answered: bool,
    pub steps: std::ops::Range<usize>,
    pub effect: Effect,
    pub seen: Option<Reading>,
    pub refusal: Option<Refusal>,
    pub is_final: bool,
    /// The least loss that covers it, if write-behind may buffer it.
    pub buffered: Option<Loss>,
    /// When a flush by its process is known to have stored it.
    pub flushed: Time,
    /// It was acknowledged so long before its process crashed that it had to be stored by then.
    pub is_overdue: bool,
}

impl Op {
    pub fn writes(&self) -> bool {
        self.effect != Effect::None
    }

    /// The value that it found, if its answer tells.
    pub fn found(&self) -> Option<i128> {
        let seen = i128::from(self.seen?.value());
        match self.effect {
            Effect::Reset(_) => None,
            effect => Some(seen - effect.delta()),
        }
    }

    /// Whether its process crashed while it may have been in a buffer only.
    pub fn is_losable(&self, loss: Loss) -> bool {
        self.is_at_risk(loss) && !self.is_overdue
    }

    /// The same, whatever its age.
    pub fn is_at_risk(&self, loss: Loss) -> bool {
        let is_unflushed = self.life.crash != NEVER && self.flushed == NEVER;
        is_unflushed && self.buffered.is_some_and(|least| least <= loss)
    }
}

/// Whether it is one of the reasons that are found before any bound.
pub fn is_about_a_name(reason: Reason) -> bool {
    use Reason::{Cap, Floor, HeldElsewhere, OutOfRange};
    !matches!(reason, Cap | HeldElsewhere | Floor | OutOfRange)
}

/// A call on a key that is raised or has reservations, with the actions that it asked for there.
pub struct Whole<'h> {
    /// Without steps or an effect.
    pub op: Op,
    /// Each with its index in the batch.
    pub actions: Vec<(usize, &'h Action)>,
    /// For each action, unless it is a raise or is on a reservation.
    pub steps: Vec<Option<Step>>,
    /// Whether the batch has only one operation.
    pub is_alone: bool,
    /// Whether a commit on this key was late, if the answer tells.
    pub late: Option<bool>,
}

pub struct Track<'h> {
    pub key: &'h Key,
    /// By start.
    pub ops: Vec<Op>,
    pub steps: Vec<Step>,
    /// Each step's index in its batch.
    pub positions: Vec<usize>,
    pub members: Vec<&'h str>,
    /// Whether readings tell an absent counter from a written 0.
    pub tells_absence: bool,
    /// By start, if the key is raised or has reservations. `ops` then holds what they amount to.
    pub wholes: Vec<Whole<'h>>,
    /// Whether any of `ops` is only one of the things that its call may have done.
    pub is_vague: bool,
    /// Whether some call may have done too many things to list in `ops`.
    pub is_opaque: bool,
    /// Whether a capped add may have made write-behind hold some of its units.
    pub may_be_escrowed: bool,
}

impl Track<'_> {
    pub fn steps(&self, op: &Op) -> &[Step] {
        &self.steps[op.steps.clone()]
    }

    /// The calls that wrote, or may have, and began by `time`; the latest first.
    pub fn writes_by(&self, time: Time) -> impl Iterator<Item = &Op> {
        let begun = self.ops.partition_point(|op| op.start <= time);
        self.ops[..begun].iter().rev().filter(|op| op.writes())
    }
}
