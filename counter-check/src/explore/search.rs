//! The bounds of a search.

use super::{Fault, Scenario, Subject, Violation};

/// A search of one scenario on one subject.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    pub(super) subject: Subject,
    pub(super) scenario: Scenario,
    pub(super) faults: usize,
    pub(super) pauses: usize,
    pub(super) kinds: Vec<Fault>,
    pub(super) most_states: usize,
    pub(super) prunes: bool,
    /// Ends the search at the first violation like this one.
    pub(super) goal: Option<Violation>,
}

impl Search {
    /// With at most one fault of any kind, one pause, and 5 million states.
    pub fn new(subject: Subject, scenario: Scenario) -> Self {
        Self {
            subject,
            scenario,
            faults: 1,
            pauses: 1,
            kinds: Fault::ALL.into(),
            most_states: 5_000_000,
            prunes: true,
            goal: None,
        }
    }

    /// The most faults in one schedule.
    pub fn faults(self, faults: usize) -> Self {
        Self { faults, ..self }
    }

    /// How often time may pass, for up to a second, although a call could start.
    pub fn pauses(self, pauses: usize) -> Self {
        Self { pauses, ..self }
    }

    /// Injects only these kinds of fault.
    pub fn only(self, kinds: &[Fault]) -> Self {
        let kinds = kinds.into();
        Self { kinds, ..self }
    }

    /// Stops, unfinished, after this many states. Each takes up to 500 bytes.
    pub fn most_states(self, most_states: usize) -> Self {
        Self {
            most_states,
            ..self
        }
    }

    /// Follows every schedule to its end, even through states that it has seen.
    pub fn unpruned(self) -> Self {
        let prunes = false;
        Self { prunes, ..self }
    }
}
