//! What a store remembers of a token.

use std::fmt;

use crate::{Outcome, Reading, Refusal};

/// The outcome of the batch that first used a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenUse {
    refusal: Option<Refusal>,
    readings: Vec<Reading>,
}

impl TokenUse {
    /// A use with this refusal, if it had one, and these readings.
    pub fn new(refusal: Option<Refusal>, readings: Vec<Reading>) -> Self {
        Self { refusal, readings }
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
        Self::new(outcome.refusal(), readings.collect())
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
