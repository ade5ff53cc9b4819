//! Makes a counterexample small.

use super::{Counterexample, Search};

/// What one attempt at a smaller counterexample may spend.
const SHRINKING_STATES: usize = 10_000;
const SHRINKING_WALKS: usize = 200;

impl Counterexample {
    /// One that fails the same check, and from which no operation, fault or pause could be taken.
    #[must_use]
    pub fn minimised(mut self) -> Self {
        loop {
            let search = self.search.clone().faults(self.faults.len());
            let mut smaller = Vec::new();
            smaller.extend(
                search
                    .faults
                    .checked_sub(1)
                    .map(|it| search.clone().faults(it)),
            );
            smaller.extend(
                search
                    .scenario
                    .smaller()
                    .into_iter()
                    .map(|scenario| Search {
                        scenario,
                        ..search.clone()
                    }),
            );
            smaller.extend(
                search
                    .pauses
                    .checked_sub(1)
                    .map(|it| search.clone().pauses(it)),
            );
            match smaller.into_iter().find_map(|it| self.found_by(it)) {
                Some(found) => self = found,
                None => return self,
            }
        }
    }

    fn found_by(&self, mut search: Search) -> Option<Self> {
        search.goal = Some(self.violation.clone());
        search.kinds.clone_from(&self.faults);
        let search = search.most_states(SHRINKING_STATES);
        let is_like = |other: &Self| other.violation.is_like(&self.violation);
        let mut findings = search.exhaustive();
        if !findings.finished && !findings.counterexamples.iter().any(is_like) {
            findings = search.random(0, SHRINKING_WALKS);
        }
        findings.counterexamples.into_iter().find(is_like)
    }
}
