//! Puts questions to a history.

use std::{cell::Cell, iter};

use super::{
    Check, Figures, History, Loss, NothingToJudge, Staleness, Verdict, Witness, atomic, bounds,
    caps, converge, delivers, evidence, exact, figures, linear, members, progress,
    project::{Projection, project},
    reservations,
    tokens::Contradiction,
    track::{NEVER, Op},
};

/// A history, split by key once for any number of checks.
pub struct Checker<'h> {
    history: &'h History,
    projection: Projection<'h>,
    loss: Loss,
    budget: u64,
    terse: bool,
    answered_percent: u8,
}

impl<'h> Checker<'h> {
    /// A checker that forgives no loss.
    pub fn new(history: &'h History) -> Self {
        Self {
            history,
            projection: project(history),
            loss: Loss::Nothing,
            budget: 5_000_000 + 10 * history.calls.len() as u64,
            terse: false,
            answered_percent: 10,
        }
    }

    /// Lets a crashed process lose these adds if it had not flushed them. [`Check::Linearizable`]
    /// then means "between crashes". [`Check::Converged`] and the figures forgive nothing.
    #[must_use]
    pub fn forgiving(self, loss: Loss) -> Self {
        Self { loss, ..self }
    }

    /// How many dead ends one check may explore before it is undecided. By default 5 million, and
    /// 10 for each call. Each takes up to 40 bytes.
    #[must_use]
    pub fn budget(self, budget: u64) -> Self {
        Self { budget, ..self }
    }

    /// The share of the writes, and of the reads, that [`Check::Progress`] wants answered. By default
    /// it is 10%, which leaves room for a run that is mostly faults.
    #[must_use]
    pub fn answering(self, percent: u8) -> Self {
        Self {
            answered_percent: percent,
            ..self
        }
    }

    /// Spends no time on making witnesses small.
    #[must_use]
    pub fn terse(self) -> Self {
        Self {
            terse: true,
            ..self
        }
    }

    /// Judges the history. The same history always gets the same verdict.
    ///
    /// # Errors
    /// If nothing in it could have failed the check, or if the check is about final reads and
    /// all those of some key went unanswered.
    pub fn judge(&self, check: Check) -> Result<Verdict, NothingToJudge> {
        let verdict = self.check(check);
        if !verdict.holds() {
            return Ok(verdict);
        }
        let is_about_the_end = matches!(
            check,
            Check::Converged | Check::CrashLoss | Check::NoTornBatch
        );
        if is_about_the_end && let Some(key) = progress::unread_at_the_end(self.history) {
            return Err(NothingToJudge(format!(
                "no final read of {key} was answered"
            )));
        }
        match self.keys_judged(check) {
            0 => Err(NothingToJudge(evidence::lack(check).into())),
            _ => Ok(verdict),
        }
    }

    /// On how many of the [keys](Figures::keys) the check has something to judge.
    pub fn keys_judged(&self, check: Check) -> usize {
        evidence::keys(&self.new_judge(), &self.projection.tracks, check)
    }

    /// Looks for a violation. Unlike [`judge`](Self::judge), it passes a history that has nothing to
    /// judge, which suits a caller that puts every check to each of many small histories.
    pub fn check(&self, check: Check) -> Verdict {
        let Projection {
            tracks,
            misused_token,
            malformed,
        } = &self.projection;
        let judge = &self.new_judge();
        let minds_tokens = matches!(check, Check::Linearizable | Check::CountedOnce);
        let misused_token = misused_token.as_ref().filter(|_| minds_tokens);
        if let Some(Contradiction { summary, calls }) = malformed.as_ref().or(misused_token) {
            let calls = calls.iter().copied();
            return Verdict::Violated(Witness::new(self.history, summary.clone(), calls));
        }
        let each = tracks.iter();
        if let Some(track) = tracks
            .iter()
            .find(|it| it.is_opaque && check != Check::Linearizable)
        {
            return Verdict::Undecided(track.key.clone());
        }
        match check {
            Check::Linearizable => Verdict::all(each.map(|track| match track.wholes.is_empty() {
                true => linear::check(judge, track),
                false => exact::check(judge, track),
            })),
            Check::Bounds => Verdict::all(each.map(|track| bounds::check(judge, track, 0))),
            Check::Stale(lag) => Verdict::all(each.map(|track| bounds::check(judge, track, lag))),
            Check::OwnWrites => Verdict::all(each.map(|t| bounds::check_own_writes(judge, t))),
            Check::CrashLoss => {
                let loss = self.loss.max(Loss::PlainAdds);
                Verdict::all(each.map(|track| converge::check(judge, track, loss)))
            }
            Check::Converged => {
                Verdict::all(each.map(|t| converge::check(judge, t, Loss::Nothing)))
            }
            Check::Caps => Verdict::all(each.map(|track| caps::check(judge, track))),
            Check::CountedOnce => Verdict::all(each.flat_map(|track| {
                // With no write ever owed, bounds ask only that none counts more than once.
                let values = iter::once_with(|| bounds::check(judge, track, NEVER));
                [
                    members::check(judge, track),
                    reservations::check(judge, track),
                ]
                .into_iter()
                .chain(values)
            })),
            Check::NoTornBatch => atomic::check(judge, tracks),
            Check::Progress => progress::check(self.history, tracks, self.answered_percent),
            Check::Delivers => Verdict::all(each.map(|track| delivers::check(judge, track))),
        }
    }

    fn new_judge(&self) -> Judge<'h> {
        Judge {
            history: self.history,
            loss: self.loss,
            terse: self.terse,
            budget: Budget(Cell::new(self.budget)),
        }
    }

    /// Calls answered, and units lost, doubled and overspent.
    pub fn figures(&self) -> Figures {
        Figures::new(self.history, &self.projection.tracks)
    }

    /// The staleness of every value told, in the order of the calls.
    pub fn staleness(&self) -> Vec<Staleness> {
        figures::staleness(&self.projection.tracks, self.loss)
    }
}

/// What the parts of one check share.
pub(super) struct Judge<'h> {
    pub history: &'h History,
    pub loss: Loss,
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
pub(super) struct Budget(Cell<u64>);

impl Budget {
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
