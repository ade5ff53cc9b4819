//! Looks until each difference has lasted, or the looks are used up.

use counter_core::{
    Key, Result, Writers,
    commit::retrying,
    protocol::{TokioClock, timeout},
};

use super::{
    correct::{self, MEMBERS_AT_ONCE, Task, unfinished},
    differences::{Difference, Differences, WrongMember},
    look, lookalikes,
    spool::Spool,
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
        let mut is_settled = !latest.any(|it| recount.covers(it))?;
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
            // A transaction may delete a row and commit although its leave was refused. That leaves
            // no trace in the counter, so only another look shows that we have added one too many.
            if is_settled && further > 0 && latest.any(|it| it.wrong.count() > 0)? {
                latest = self.look().await?;
                is_settled = !latest.any(|it| recount.corrects(it))?;
            }
        }
        for difference in latest.counters.read()? {
            let difference = difference?;
            let key = difference.key()?;
            if !recount.covers(&difference) {
                let value = difference.value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
                (self.visit)(Verdict::Absent { key, value });
            } else if difference.is_below_members() {
                (self.visit)(Verdict::BelowMembers {
                    key,
                    true_value: difference.true_value,
                    members: difference.members,
                });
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
        let (mut lasting, mut members, mut is_settled) = (Vec::new(), 0, true);
        let (mut earlier, wrong) = (earlier.counters.read()?, &mut latest.members);
        let mut before = earlier.next().transpose()?;
        let mut latest = latest.counters.read()?.peekable();
        while let Some(difference) = latest.next().transpose()? {
            while before.as_ref().is_some_and(|it| it.key < difference.key) {
                before = earlier.next().transpose()?;
            }
            let mut moving = Vec::new();
            if self.recount.corrects(&difference) {
                if !before.as_ref().is_some_and(|it| it.is_same(&difference)) {
                    moving.push(difference.key()?);
                } else if self.recount.is_dry_run {
                    (self.visit)(Verdict::Corrected(correct::rehearse(&difference)?));
                } else {
                    members += difference.wrong.count();
                    lasting.push(Task::new(&difference, wrong)?);
                }
            }
            let is_full = lasting.len() == KEYS_AT_ONCE || members >= MEMBERS_AT_ONCE;
            if is_full || latest.peek().is_none() {
                moving.extend(self.correct(std::mem::take(&mut lasting), wrong).await?);
                members = 0;
            }
            is_settled &= moving.is_empty();
            for key in moving.into_iter().filter(|_| is_last) {
                (self.visit)(Verdict::Busy { key });
            }
        }
        Ok(is_settled)
    }

    /// Returns the keys that had been written meanwhile.
    async fn correct(
        &mut self,
        tasks: Vec<Task>,
        members: &mut Spool<WrongMember>,
    ) -> Result<Vec<Key>> {
        let (pool, mut moving, mut parts) = (self.pool, Vec::new(), vec![tasks]);
        while let Some(mut part) = parts.pop().filter(|it| !it.is_empty()) {
            let apply = || correct::apply(pool, &part);
            let Some(steps) = retrying(&self.clock, self.recount.deadline, apply).await? else {
                parts.extend([part.split_off(part.len() / 2), part]);
                continue;
            };
            for (mut task, step) in part.into_iter().zip(steps) {
                match step.map(|it| task.advance(it, members)).transpose()? {
                    Some(true) => {
                        parts.push(vec![task]);
                        continue;
                    }
                    Some(false) => {}
                    None => moving.push(task.key),
                }
                if let Some(correction) = task.done {
                    (self.visit)(Verdict::Corrected(correction));
                }
            }
        }
        Ok(moving)
    }
}

impl Recount {
    /// Whether the query says what the counter should be.
    fn covers(&self, difference: &Difference) -> bool {
        difference.has_row || self.zeroes_absent
    }

    fn corrects(&self, difference: &Difference) -> bool {
        self.covers(difference) && !difference.is_below_members()
    }
}
