use std::fmt;

use smallvec::SmallVec;

use crate::{Key, Reading};

/// Why a batch was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The value would pass the cap.
    Cap,
    /// The cap has room, but write-behind writers hold it. They may yet give it back.
    HeldElsewhere,
    /// The value would fall below the floor.
    Floor,
    /// The value is outside the required range.
    OutOfRange,
    /// The member is already counted.
    AlreadyMember,
    /// The member is not counted.
    NotMember,
}

impl Reason {
    /// A name for scripts and stored data, which never changes: `cap`, `already_member` and so on.
    pub const fn code(self) -> &'static str {
        match self {
            Self::Cap => "cap",
            Self::HeldElsewhere => "held_elsewhere",
            Self::Floor => "floor",
            Self::OutOfRange => "out_of_range",
            Self::AlreadyMember => "already_member",
            Self::NotMember => "not_member",
        }
    }

    /// The reason with this [`code`](Self::code).
    pub fn from_code(code: &str) -> Option<Self> {
        use Reason::*;
        let all = [
            Cap,
            HeldElsewhere,
            Floor,
            OutOfRange,
            AlreadyMember,
            NotMember,
        ];
        all.into_iter().find(|reason| reason.code() == code)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cap => "the cap would be passed",
            Self::HeldElsewhere => "the rest of the cap is held elsewhere",
            Self::Floor => "the floor would be passed",
            Self::OutOfRange => "the value is outside the required range",
            Self::AlreadyMember => "the member is already counted",
            Self::NotMember => "the member is not counted",
        })
    }
}

/// Which operation refused a batch, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    operation: usize,
    reason: Reason,
}

impl Refusal {
    /// A refusal by the operation at this index.
    pub const fn new(operation: usize, reason: Reason) -> Self {
        Self { operation, reason }
    }

    /// The operation's index in the batch, from 0.
    pub const fn operation(&self) -> usize {
        self.operation
    }

    /// Why it refused.
    pub const fn reason(&self) -> Reason {
        self.reason
    }
}

/// What became of a batch: applied or refused, with the readings of its keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use = "the batch may have been refused"]
pub struct Outcome {
    refusal: Option<Refusal>,
    readings: SmallVec<[(Key, Reading); 1]>,
    replay: bool,
}

impl Outcome {
    /// An applied batch, with the readings that it left, as [`readings`](Self::readings) orders them.
    pub fn applied(readings: Vec<(Key, Reading)>) -> Self {
        Self {
            refusal: None,
            readings: readings.into(),
            replay: false,
        }
    }

    /// As [`applied`](Self::applied), for a batch of one key. It allocates nothing.
    #[inline]
    pub(crate) fn applied_to(key: Key, reading: Reading) -> Self {
        Self {
            refusal: None,
            readings: SmallVec::from_buf([(key, reading)]),
            replay: false,
        }
    }

    /// A refused batch, with the readings that it found.
    pub fn refused(refusal: Refusal, readings: Vec<(Key, Reading)>) -> Self {
        Self {
            refusal: Some(refusal),
            readings: readings.into(),
            replay: false,
        }
    }

    /// The same outcome, as told again to a repeated token.
    pub fn into_replay(mut self) -> Self {
        self.replay = true;
        self
    }

    /// Whether the batch applied, now or (for a replay) the first time.
    #[inline]
    pub fn is_applied(&self) -> bool {
        self.refusal.is_none()
    }

    /// The refusal, if the batch did not apply.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// The refusal's reason.
    pub fn reason(&self) -> Option<Reason> {
        self.refusal.map(|refusal| refusal.reason)
    }

    /// Whether the token was seen before. If so, the refusal and the readings are those of the
    /// first time. That can be this same call's, if the store retried it after a lost reply.
    pub fn is_replay(&self) -> bool {
        self.replay
    }

    /// The value of the batch's first key; 0 for an empty batch.
    pub fn value(&self) -> i64 {
        self.readings.first().map_or(0, |(_, first)| first.value())
    }

    /// The reading of one of the batch's keys.
    pub fn reading(&self, key: &Key) -> Option<Reading> {
        let found = self.readings.iter().find(|(other, _)| other == key);
        found.map(|(_, reading)| *reading)
    }

    /// One reading for each key, in the order in which the batch first names them.
    pub fn readings(&self) -> &[(Key, Reading)] {
        &self.readings
    }
}

/// The outcome of a batch inside the caller's own transaction.
///
/// Check [`outcome`](Self::outcome) before committing. After the commit, hand the receipt to
/// [`Counters::refresh`](crate::Counters::refresh), so that a cache sees the write at once.
#[derive(Debug)]
#[must_use = "the batch may have been refused, and a cache needs this receipt after the commit"]
pub struct Receipt(Outcome);

impl Receipt {
    /// The receipt of a batch that is not committed yet.
    pub fn new(outcome: Outcome) -> Self {
        Self(outcome)
    }

    /// What the batch does if the transaction commits.
    pub fn outcome(&self) -> &Outcome {
        &self.0
    }
}
