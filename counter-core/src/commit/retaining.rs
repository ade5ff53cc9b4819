//! Carries out the rules of retention, a bounded step in each round of maintenance.

use std::collections::BTreeSet;

use futures_util::{FutureExt, lock::Mutex};

use super::{
    Failure, Session, Step, doubt::commit_on, erasure, locked::lock_free_keys, retry::Context,
};
use crate::{
    Batch, Key, Maintenance, Order, Period, Result, Retention, Scan, Selection,
    rules::workspace::Workspace,
};

/// The most counters or members that one transaction deletes, and the periods that a round looks at.
const STEP_ROWS: usize = 1_000;
const ROUND_PERIODS: usize = 20;

/// One rule, and how far this process has come with it.
pub(super) struct Retaining {
    rule: Retention,
    pass: Mutex<Option<Pass>>,
}

/// One walk through the name's periods. The next begins when another period has become too old.
struct Pass {
    oldest_kept: Period,
    after: Option<Selection>,
    is_done: bool,
}

impl Retaining {
    pub(super) fn new(rule: Retention) -> Self {
        Self {
            rule,
            pass: Mutex::default(),
        }
    }

    pub(super) async fn step(&self, context: &Context, cleared: &mut Maintenance) -> Result<()> {
        // By the database's clock, so that one machine with a wrong date cannot empty the store.
        let oldest_kept = self
            .rule
            .oldest_kept(context.query(|| context.database.now()).await?)?;
        let mut pass = self.pass.lock().await;
        pass.take_if(|it| it.oldest_kept != oldest_kept);
        let pass = pass.get_or_insert(Pass {
            oldest_kept,
            after: None,
            is_done: false,
        });
        if pass.is_done {
            return Ok(());
        }
        let next = || {
            (context.database).selections(Some(&self.rule.name), pass.after.as_ref(), ROUND_PERIODS)
        };
        let selections = context.query(next).await?;
        let is_last = selections.len() < ROUND_PERIODS;
        for selection in selections {
            let is_old = selection
                .period()
                .is_some_and(|it| it.is_before(&pass.oldest_kept));
            if is_old && self.clear_some(context, &selection, cleared).await? {
                cleared.unfinished = true;
                return Ok(());
            }
            pass.after = Some(selection);
        }
        (pass.is_done, cleared.unfinished) = (is_last, cleared.unfinished || !is_last);
        Ok(())
    }

    /// Tells whether another step would clear more.
    async fn clear_some(
        &self,
        context: &Context,
        selection: &Selection,
        cleared: &mut Maintenance,
    ) -> Result<bool> {
        if self.rule.is_of_members {
            let members = context
                .query(|| context.database.members_in(selection, STEP_ROWS))
                .await?;
            if !members.is_empty() {
                context
                    .repeat(&members[..], |on, it| erasure::delete(on, it).boxed())
                    .await?;
            }
            cleared.members += members.len() as u64;
            return Ok(members.len() == STEP_ROWS);
        }
        let scan = Scan::new(
            selection,
            Order::Id {
                after: String::new(),
            },
            STEP_ROWS,
        )?;
        let entries = context.query(|| context.database.scan(&scan)).await?;
        let keys = Vec::from_iter(entries.iter().map(|it| it.key().clone()));
        let removed = context
            .repeat(&keys[..], |on, it| remove(on, it).boxed())
            .await?;
        cleared.counters += removed as u64;
        Ok(keys.len() == STEP_ROWS && removed > 0)
    }
}

/// Keys that stay locked wait for the next pass.
async fn remove(session: &mut dyn Session, keys: &[Key]) -> Step<usize> {
    let mut keys = keys.to_vec();
    let rows = lock_free_keys(session, &mut keys, &mut BTreeSet::new()).await?;
    let (removal, count) = (keys.iter().fold(Batch::new(), Batch::remove), keys.len());
    let mut workspace = Workspace::of_rows(keys, rows);
    drop(workspace.apply(&removal).map_err(Failure::Rejected)?);
    session.store(&workspace.into_effects()).await?;
    commit_on(session).await.map(|()| count)
}
