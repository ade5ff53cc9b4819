//! Puts questions to a history.

use std::{iter, ops::Range};

use super::{
    Check, Figures, History, Loss, NothingToJudge, Staleness, Time, Verdict, Witness, atomic,
    bounds, caps, converge, delivers, evidence, exact,
    excused::Excused,
    figures,
    judge::{Budget, Judge},
    linear, members, progress,
    project::{Projection, project},
    reservations,
    tokens::Contradiction,
    track::NEVER,
};

/// A history, split by key once for any number of checks.
pub struct Checker<'h> {
    history: &'h History,
    projection: Projection<'h>,
    loss: Loss,
    longest_loss: Time,
    excused: Excused,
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
            longest_loss: NEVER,
            excused: Excused::default(),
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

    /// Lets a crashed process lose only the adds that it acknowledged within this time of its crash,
    /// in [`Check::CrashLoss`] and wherever loss is [forgiven](Self::forgiving).
    #[must_use]
    pub fn losing_at_most(mut self, time: Time) -> Self {
        self.longest_loss = time;
        self.with_overdue_adds_marked()
    }

    /// Leaves these stretches out of the times of [`Check::Stale`] and
    /// [`losing_at_most`](Self::losing_at_most), as for a fault during which no store could flush.
    #[must_use]
    pub fn excusing(mut self, stretches: impl IntoIterator<Item = Range<Time>>) -> Self {
        self.excused = Excused::new(stretches);
        self.with_overdue_adds_marked()
    }

    fn with_overdue_adds_marked(mut self) -> Self {
        for op in self.projection.tracks.iter_mut().flat_map(|it| &mut it.ops) {
            op.is_overdue = self.excused.counted(op.end..op.life.crash) > self.longest_loss;
        }
        self
    }

    /// Whether a process crashed with an add that only its age keeps from being forgiven.
    #[cfg(feature = "faults")]
    pub(crate) fn has_overdue_add(&self) -> bool {
        let mut ops = self.projection.tracks.iter().flat_map(|it| &it.ops);
        ops.any(|op| op.answered && op.is_overdue && op.is_at_risk(self.loss))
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
            Check::Stale(lag) => Verdict::all(each.map(|t| bounds::check_stale(judge, t, lag))),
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

    fn new_judge(&self) -> Judge<'_> {
        Judge {
            excused: &self.excused,
            history: self.history,
            loss: self.loss,
            terse: self.terse,
            budget: Budget::new(self.budget),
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
