use std::fmt;

use smallvec::SmallVec;

use crate::{Key, Reading};

/// Why a batch was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The value would pass the cap.
    Cap,
    /// The cap has room, but reservations or write-behind writers hold it. They may yet give it back.
    HeldElsewhere,
    /// The value would fall below the floor.
    Floor,
    /// The value is outside the required range.
    OutOfRange,
    /// The member is already counted.
    AlreadyMember,
    /// The member is not counted.
    NotMember,
    /// The reservation is already open.
    AlreadyReserved,
    /// The reservation is already committed.
    AlreadyCommitted,
    /// The reservation has ended in a way that rules this step out.
    ReservationEnded,
    /// The reservation was never made, or ended too long ago to be remembered.
    NotReserved,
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
            Self::AlreadyReserved => "already_reserved",
            Self::AlreadyCommitted => "already_committed",
            Self::ReservationEnded => "reservation_ended",
            Self::NotReserved => "not_reserved",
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
            AlreadyReserved,
            AlreadyCommitted,
            ReservationEnded,
            NotReserved,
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
            Self::AlreadyReserved => "the reservation is already open",
            Self::AlreadyCommitted => "the reservation is already committed",
            Self::ReservationEnded => "the reservation has ended",
            Self::NotReserved => "there is no such reservation",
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
    late: bool,
}

impl Outcome {
    /// An applied batch, with the readings that it left, as [`readings`](Self::readings) orders them.
    pub fn applied(readings: Vec<(Key, Reading)>) -> Self {
        Self {
            refusal: None,
            readings: readings.into(),
            replay: false,
            late: false,
        }
    }

    /// As [`applied`](Self::applied), for a batch of one key. It allocates nothing.
    #[inline]
    pub(crate) fn applied_to(key: Key, reading: Reading) -> Self {
        Self {
            refusal: None,
            readings: SmallVec::from_buf([(key, reading)]),
            replay: false,
            late: false,
        }
    }

    /// A refused batch, with the readings that it found.
    pub fn refused(refusal: Refusal, readings: Vec<(Key, Reading)>) -> Self {
        Self {
            refusal: Some(refusal),
            readings: readings.into(),
            replay: false,
            late: false,
        }
    }

    /// The same outcome, as told again to a repeated token.
    pub fn into_replay(mut self) -> Self {
        self.replay = true;
        self
    }

    /// The same outcome, for a batch that did or did not commit a reservation after its expiry.
    pub fn with_late(self, late: bool) -> Self {
        Self { late, ..self }
    }

    /// This refusal of a repeat, as the success that it stands for.
    pub(crate) fn into_repeat(self) -> Self {
        Self {
            refusal: None,
            ..self
        }
        .into_replay()
    }

    /// The same outcome for all the keys of an earlier one, of which this batch had only some.
    pub(crate) fn with_readings_from(self, earlier: &Self) -> Self {
        let latest = |(key, old): &(Key, Reading)| (key.clone(), self.reading(key).unwrap_or(*old));
        let readings = earlier.readings.iter().map(latest).collect();
        Self {
            readings,
            late: self.late || earlier.late,
            ..self
        }
    }

    /// Whether the batch committed a reservation that had already expired, or was refused as the repeat
    /// of such a commit.
    pub fn is_late(&self) -> bool {
        self.late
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
