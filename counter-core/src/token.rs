//! What a store remembers of a token.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Outcome, Reading, Reason, Refusal};

/// The outcome of the batch that first used a token.
///
/// Through serde it has the form in which stores keep it, such as
/// `{"refused":[0,"cap"],"readings":[[5,0,8]]}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct TokenUse {
    refusal: Option<Refusal>,
    readings: Vec<Reading>,
    late: bool,
}

impl TokenUse {
    /// A use with this refusal, if it had one, and these readings.
    pub fn new(refusal: Option<Refusal>, readings: Vec<Reading>) -> Self {
        Self {
            refusal,
            readings,
            late: false,
        }
    }

    /// The same use, which was [late](Self::is_late) or not.
    #[must_use]
    pub fn with_late(self, late: bool) -> Self {
        Self { late, ..self }
    }

    /// See [`Outcome::is_late`].
    pub fn is_late(&self) -> bool {
        self.late
    }

    /// Whether the batch applied.
    pub fn is_applied(&self) -> bool {
        self.refusal.is_none()
    }

    /// The refusal, if the batch did not apply.
    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal
    }

    /// One reading for each of the batch's keys, in the order in which it first named them. The
    /// keys themselves are not kept.
    pub fn readings(&self) -> &[Reading] {
        &self.readings
    }
}

impl From<&Outcome> for TokenUse {
    fn from(outcome: &Outcome) -> Self {
        let readings = outcome.readings().iter().map(|(_, reading)| *reading);
        Self::new(outcome.refusal(), readings.collect()).with_late(outcome.is_late())
    }
}

/// For messages: `applied, and the value was 5`.
impl fmt::Display for TokenUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.refusal {
            None => f.write_str("applied")?,
            Some(refusal) => write!(f, "refused, as {}", refusal.reason())?,
        }
        let mut first = self.readings.iter().take(1);
        first.try_for_each(|it| write!(f, ", and the value was {}", it.value()))
    }
}

impl Error {
    /// The same error about a reused token, which also tells what became of its first batch.
    #[must_use]
    pub fn with_first_use(self, first: TokenUse) -> Self {
        self.with_remark(&format!("its first batch was {first}"))
            .attach(first)
    }

    /// After a token came back with other operations: the outcome of those that first used it.
    pub fn first_use(&self) -> Option<&TokenUse> {
        self.attached()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// The operation's index and the reason's code.
    refused: Option<(usize, String)>,
    /// Value (null if absent), held units and version.
    readings: Vec<(Option<i64>, i64, u64)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    late: bool,
}

impl From<TokenUse> for Stored {
    fn from(first: TokenUse) -> Self {
        let refused = |it: Refusal| (it.operation(), it.reason().code().to_owned());
        let reading = |it: &Reading| (it.exists().then_some(it.value()), it.held(), it.version());
        Self {
            refused: first.refusal.map(refused),
            readings: first.readings.iter().map(reading).collect(),
            late: first.late,
        }
    }
}

impl TryFrom<Stored> for TokenUse {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        let refusal = |(operation, code): (usize, String)| match Reason::from_code(&code) {
            Some(reason) => Ok(Refusal::new(operation, reason)),
            None => Err(format!("{code:?} is no reason for a refusal")),
        };
        let reading = |(value, held, version)| Reading::of(value, version).with_held(held);
        Ok(Self {
            refusal: stored.refused.map(refusal).transpose()?,
            readings: stored.readings.into_iter().map(reading).collect(),
            late: stored.late,
        })
    }
}
