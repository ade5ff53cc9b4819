//! Looks until each difference has lasted, or the looks are used up.

use counter_core::{
    Result, Writers,
    commit::retrying,
    protocol::{TokioClock, timeout},
};

use super::{
    correct::{self, unfinished},
    differences::{Difference, Differences},
    look, lookalikes,
};
use crate::{Recount, Verdict, pool::Pool, recount::Scope};

/// Writers of these keys wait for one short transaction.
const KEYS_AT_ONCE: usize = 500;
/// A counter that is still in motion after this many further looks is left alone.
const MOST_LOOKS: usize = 3;

pub(crate) type Visitor<'a> = &'a mut (dyn FnMut(Verdict) + Send);

pub(crate) async fn reconcile(
    writers: &dyn Writers,
    pool: &Pool,
    recount: &Recount,
    visit: Visitor<'_>,
) -> Result<()> {
    if let Scope::Selection(selection) = &recount.scope {
        selection.validate_for_change()?;
    }
    let (clock, deadline) = (TokioClock::default(), recount.deadline);
    let mut run = Run {
        writers,
        pool,
        recount,
        clock,
        visit,
    };
    let finished = timeout(&clock, deadline, run.all_looks()).await;
    finished.unwrap_or_else(|| Err(unfinished(&format!("it took more than {deadline:?}"))))
}

struct Run<'a> {
    writers: &'a dyn Writers,
    pool: &'a Pool,
    recount: &'a Recount,
    clock: TokioClock,
    visit: Visitor<'a>,
}

impl Run<'_> {
    async fn all_looks(&mut self) -> Result<()> {
        let recount = self.recount;
        let mut latest = self.look().await?;
        let mut is_settled = !latest
            .read()?
            .any(|it| it.is_ok_and(|it| recount.corrects(&it)));
        let looks = if recount.is_dry_run { 1 } else { MOST_LOOKS };
        for further in (0..looks).rev() {
            if is_settled {
                break;
            }
            tokio::time::sleep(recount.pause).await;
            let mut earlier = std::mem::replace(&mut latest, self.look().await?);
            is_settled = self
                .correct_lasting(&mut earlier, &mut latest, further == 0)
                .await?;
        }
        for difference in latest.read()? {
            let difference = difference?;
            if !recount.corrects(&difference) {
                let (key, value) = (difference.key()?, difference.value);
                (self.visit)(Verdict::Absent { key, value });
            }
        }
        Ok(())
    }

    async fn look(&mut self) -> Result<Differences> {
        let (pool, recount) = (self.pool, self.recount);
        // An add that waits in a buffer has its row already, and would be counted again.
        self.writers.wait_for_writers().await?.require_all()?;
        let look = retrying(&self.clock, recount.deadline, || look::take(pool, recount));
        let mut differences = look.await?;
        lookalikes::check(&mut differences)?;
        Ok(differences)
    }

    /// Tells whether every difference was corrected. At the last look it names those that were not.
    async fn correct_lasting(
        &mut self,
        earlier: &mut Differences,
        latest: &mut Differences,
        is_last: bool,
    ) -> Result<bool> {
        let (mut earlier, mut lasting, mut is_settled) = (earlier.read()?, Vec::new(), true);
        let (mut before, mut latest) = (earlier.next().transpose()?, latest.read()?.peekable());
        while let Some(difference) = latest.next().transpose()? {
            while before.as_ref().is_some_and(|it| it.key < difference.key) {
                before = earlier.next().transpose()?;
            }
            let mut moving = Vec::new();
            if self.recount.corrects(&difference) {
                match before.as_ref().is_some_and(|it| it.is_same(&difference)) {
                    true => lasting.push(difference),
                    false => moving.push(difference.key()?),
                }
            }
            if lasting.len() == KEYS_AT_ONCE || latest.peek().is_none() {
                moving.extend(self.correct(&std::mem::take(&mut lasting)).await?);
            }
            is_settled &= moving.is_empty();
            for key in moving.into_iter().filter(|_| is_last) {
                (self.visit)(Verdict::Busy { key });
            }
        }
        Ok(is_settled)
    }

    /// Returns the keys that had been written meanwhile.
    async fn correct(&mut self, differences: &[Difference]) -> Result<Vec<counter_core::Key>> {
        let (pool, mut moving) = (self.pool, Vec::new());
        let mut parts = Vec::from_iter(differences.chunks(KEYS_AT_ONCE));
        while let Some(part) = parts.pop() {
            let verdicts = match self.recount.is_dry_run {
                true => Some(part.iter().map(correct::rehearse).collect::<Result<_>>()?),
                false => {
                    retrying(&self.clock, self.recount.deadline, || {
                        correct::apply(pool, part)
                    })
                    .await?
                }
            };
            let Some(verdicts) = verdicts else {
                parts.extend(part.chunks(part.len().div_ceil(2)).rev());
                continue;
            };
            for verdict in verdicts {
                match verdict {
                    Verdict::Busy { key } => moving.push(key),
                    corrected => (self.visit)(corrected),
                }
            }
        }
        Ok(moving)
    }
}

impl Recount {
    fn corrects(&self, difference: &Difference) -> bool {
        difference.has_row || self.zeroes_absent
    }
}
