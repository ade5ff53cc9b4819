//! Folds pending adds into their counters, and deletes them in the same transaction.
//!
//! A folder reads the adds without a lock, locks their counters, and then reads them again. So the
//! counter's lock keeps two folders from taking one add, and none waits for an uncommitted one.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    Backlog, Failure, Session, Step, doubt::commit_on, loading::load, locked::lock_free_keys,
    retry::Context,
};
use crate::{
    Error, ErrorKind, Key, PendingStats, Result,
    protocol::Clock,
    rules::{Pending, Wanted, folds},
    sorted::sorted,
};

/// The most adds that one transaction folds.
const PAGE_ROWS: usize = 5_000;

#[derive(Default)]
pub(super) struct Folder {
    stats: Mutex<PendingStats>,
    /// The latest add that was dropped, until a flush has told of it.
    untold: Mutex<Option<Pending>>,
}

struct Page<'a> {
    folder: &'a Folder,
    rows: Vec<Pending>,
    /// The keys that other transactions keep locked.
    left_out: &'a Mutex<BTreeSet<Key>>,
}

impl Folder {
    pub(super) fn stats(&self) -> PendingStats {
        *self.stats.lock()
    }

    /// Folds all that was committed before now, and waits for locked counters until the deadline.
    pub(super) async fn fold_all(&self, context: &Context) -> Result<()> {
        let (started, mut newest) = (context.clock.now(), None);
        while let Some(key) = self.pass(context, &mut newest).await?.first() {
            if context.clock.now() - started >= context.deadline {
                let message = format!(
                    "{key} is locked by another transaction, so its pending adds were not folded"
                );
                return Err(Error::new(ErrorKind::NotApplied, message));
            }
        }
        Ok(())
    }

    /// Fails once for the adds that have been dropped since it last did.
    pub(super) fn tell_dropped(&self) -> Result<()> {
        self.untold.lock().take().map_or(Ok(()), |Pending { key, delta, .. }| {
            Err(Error::invalid(format!(
                "a pending add of {delta} was dropped, as {key} would overflow a 64-bit integer; the others were folded"
            )))
        })
    }

    /// Goes once through the adds up to `newest`, which it sets if need be. Returns the keys that it
    /// had to leave out.
    pub(super) async fn pass(
        &self,
        context: &Context,
        newest: &mut Option<u64>,
    ) -> Result<BTreeSet<Key>> {
        let (left_out, mut after, mut found) = (Mutex::default(), 0, 0);
        loop {
            let read = || context.database.pending(after, PAGE_ROWS);
            let Backlog {
                mut rows,
                newest: now,
            } = context.query(read).await?;
            let newest = *newest.get_or_insert(now);
            rows.retain(|it| it.seq <= newest);
            let is_last = rows.len() < PAGE_ROWS;
            (after, found) = (
                rows.last().map_or(after, |it| it.seq),
                found + rows.len() as u64,
            );
            {
                let backlog = &mut self.stats.lock().backlog;
                *backlog = if is_last { found } else { found.max(*backlog) };
            }
            rows.retain(|it| !BTreeSet::contains(&left_out.lock(), &it.key));
            if !rows.is_empty() {
                let page = Page {
                    folder: self,
                    rows,
                    left_out: &left_out,
                };
                context.repeat(&page, |on, it| it.fold(on).boxed()).await?;
            }
            if is_last {
                return Ok(left_out.into_inner());
            }
        }
    }
}

impl Page<'_> {
    async fn fold(&self, session: &mut dyn Session) -> Step<()> {
        let mut keys = sorted(self.rows.iter().map(|it| it.key.clone()));
        let mut left_out = self.left_out.lock().clone();
        let rows = lock_free_keys(session, &mut keys, &mut left_out).await;
        *self.left_out.lock() = left_out;
        let (rows, is_locked) = (rows?, |it: &&Pending| keys.binary_search(&it.key).is_ok());
        let wanted = Wanted::Pending(
            self.rows
                .iter()
                .filter(is_locked)
                .map(|it| it.seq)
                .collect(),
        );
        let (effects, dropped) = folds::fold(keys, rows, load(session, &wanted).await?.pending);
        if effects.folded.is_empty() {
            return session.rollback().await;
        }
        session.store(&effects).await?;
        let committed = commit_on(session).await;
        // After a lost reply they may be gone, and no other try would see them.
        if let Ok(()) | Err(Failure::Lost(_)) = committed {
            self.folder.stats.lock().dropped += dropped.len() as u64;
            for add in dropped {
                tracing::error!(key = %add.key, delta = add.delta, "dropped a pending add that would overflow");
                *self.folder.untold.lock() = Some(add);
            }
        }
        committed.inspect(|()| self.folder.stats.lock().folded += effects.folded.len() as u64)
    }
}
