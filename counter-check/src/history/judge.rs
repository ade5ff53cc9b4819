//! What the parts of one check share.

use std::cell::Cell;

use super::{History, Loss, Verdict, Witness, excused::Excused, track::Op};

pub struct Judge<'h> {
    pub history: &'h History,
    pub loss: Loss,
    pub excused: &'h Excused,
    pub terse: bool,
    pub budget: Budget,
}

impl Judge<'_> {
    pub fn violated<'o>(&self, summary: String, ops: impl IntoIterator<Item = &'o Op>) -> Verdict {
        let calls = ops.into_iter().map(|op| op.call);
        Verdict::Violated(Witness::new(self.history, summary, calls))
    }
}

/// Steps, not seconds, so that a verdict is the same on every machine.
pub struct Budget(Cell<u64>);

impl Budget {
    pub fn new(steps: u64) -> Self {
        Self(Cell::new(steps))
    }

    pub fn spend(&self, steps: u64) -> Option<()> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop)
    }

    /// Hands `work` at most this many steps, and takes back what it leaves.
    pub fn lend<T>(&self, most: u64, work: impl FnOnce(&mut u64) -> T) -> T {
        let mut steps = most.min(self.0.get());
        let kept = self.0.get() - steps;
        let result = work(&mut steps);
        self.0.set(kept + steps);
        result
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}
