//! The steps of a transaction, as statements on one connection.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{
    Key, Reading,
    commit::{Backlog, Failure, Session, Step, Wait},
    rules::{Effects, Increment, Loaded, Plan, Question, Seen, Wanted},
};

use crate::{
    failures::{astray, is_astray},
    link::Link,
    statements::Statements,
    tables::adds::Adds,
};

pub(crate) struct SqlSession<L> {
    pub(crate) link: L,
    statements: Arc<Statements>,
    /// `None` outside a transaction.
    wait: Option<Wait>,
    /// Whether a caller's transaction is on this store's database, once that has been asked.
    is_at_home: Option<bool>,
}

impl<L: Link> SqlSession<L> {
    /// `wait` is that of the transaction which is open on the link, if one is.
    pub(crate) fn new(link: L, statements: Arc<Statements>, wait: Option<Wait>) -> Self {
        Self {
            link,
            statements,
            wait,
            is_at_home: None,
        }
    }

    /// Whether a step failed because the caller's transaction is on another database.
    pub(crate) fn is_elsewhere(&self) -> bool {
        self.is_at_home == Some(false)
    }

    /// The shortcuts check this within their own statement, and the locked path asks first.
    async fn check_callers_transaction(&mut self) -> Step<()> {
        self.link.before_writing().await?;
        if self.is_at_home.is_none() {
            self.is_at_home = Some(self.link.execute(&self.statements.if_this_store).await? > 0);
        }
        match self.is_elsewhere() {
            true => Err(astray()),
            false => Ok(()),
        }
    }

    /// Inserts a pending add in the caller's transaction.
    pub(crate) async fn record(&mut self, key: &Key, delta: i64) -> Step<()> {
        let dialect = self.link.dialect();
        if !dialect.inserts.can_return {
            self.check_callers_transaction().await?;
        } else if dialect.adds.is_in_transaction.is_none() {
            self.link.before_writing().await?;
        }
        let pending = &self.statements.tables.pending;
        if pending.insert(&mut self.link, key, delta).await? || !dialect.inserts.can_return {
            return Ok(());
        }
        // That finds out whether the transaction has ended, or is elsewhere.
        self.check_callers_transaction().await.and(Err(astray()))
    }

    pub(crate) async fn pending(&mut self, after: u64, limit: usize) -> Step<Backlog> {
        let listed = self
            .statements
            .tables
            .pending
            .list(&mut self.link, after, limit)
            .await;
        listed.map_err(|failure| self.note(failure))
    }

    pub(crate) async fn begin_snapshot(&mut self) -> Step<()> {
        let script = self.statements.begin_snapshot.clone();
        self.start_transaction(&script, Wait::Long).await
    }

    async fn start_transaction(&mut self, script: &Arc<str>, wait: Wait) -> Step<()> {
        let dialect = self.link.dialect();
        self.set_transaction(Some(wait));
        match self.link.execute(script).await {
            Ok(0) if dialect.is_primary.is_some() => Err(self.note(astray())),
            Err(Failure::Conflict(error)) if dialect.transactions.begins_at_once => {
                self.set_transaction(None);
                Err(Failure::Conflict(error))
            }
            begun => begun.map(drop),
        }
    }

    async fn end_transaction(&mut self, script: Arc<str>) -> Step<()> {
        self.link.execute(&script).await?;
        self.set_transaction(None);
        Ok(())
    }

    fn set_transaction(&mut self, wait: Option<Wait>) {
        self.wait = wait;
        self.link.set_in_transaction(wait.is_some());
    }

    fn is_one_upsert(&self, plan: &Plan) -> bool {
        Adds::suffice(self.link.dialect(), plan, self.wait.is_some())
    }

    fn has_program_for(&self, plan: &Plan) -> bool {
        let programs = self.statements.programs.as_ref();
        programs.is_some_and(|it| it.can_apply(&self.link, plan, self.wait.is_some()))
    }

    async fn add(&mut self, increments: &[Increment]) -> Step<Vec<Reading>> {
        let is_in_callers = self.wait.is_some();
        if !is_in_callers || self.link.dialect().adds.is_in_transaction.is_none() {
            self.link.before_writing().await?;
        }
        let adds = &self.statements.tables.adds;
        match adds.add(&mut self.link, increments, is_in_callers).await {
            // The locked path finds out whether the transaction has ended, or is elsewhere.
            Err(failure) if is_in_callers && is_astray(&failure) => Err(Failure::Missed),
            added => added.map_err(|failure| self.note(failure)),
        }
    }

    async fn run_program(&mut self, plan: &Plan) -> Step<Vec<Reading>> {
        let (statements, is_in_callers) = (self.statements.clone(), self.wait.is_some());
        let programs = statements.programs.as_ref().ok_or(Failure::Missed)?;
        if !is_in_callers {
            self.link.before_writing().await?;
            self.link.note_commit();
        }
        let layout = &statements.layout;
        match programs
            .apply(&mut self.link, layout, plan, is_in_callers)
            .await
        {
            Err(failure) if !is_in_callers && !matches!(failure, Failure::Missed) => {
                if programs.needs_rollback() {
                    self.set_transaction(Some(Wait::Brief));
                }
                Err(self.note(failure))
            }
            Err(failure) if is_astray(&failure) => Err(Failure::Missed),
            applied => applied,
        }
    }

    fn note(&mut self, failure: Failure) -> Failure {
        if is_astray(&failure) {
            self.link.give_up();
        }
        failure
    }
}

#[async_trait]
impl<L: Link> Session for SqlSession<L> {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        let readings = self
            .statements
            .tables
            .values
            .read(&mut self.link, keys)
            .await;
        readings.map_err(|failure| self.note(failure))
    }

    async fn begin(&mut self, wait: Wait) -> Step<()> {
        if self.wait.replace(wait).is_none() {
            let script = self.statements.begin.get(wait).clone();
            return self.start_transaction(&script, wait).await;
        }
        match self.statements.set_wait.get(wait) {
            Some(script) => self.link.execute(script).await.map(drop),
            None => Ok(()),
        }
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        let wait = self.wait.unwrap_or(Wait::Brief);
        if wait == Wait::Callers {
            self.check_callers_transaction().await?;
        }
        self.statements
            .tables
            .load(&mut self.link, wait, wanted)
            .await
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        let wait = self.wait.unwrap_or(Wait::Brief);
        self.statements
            .tables
            .store(&mut self.link, wait, effects)
            .await
    }

    async fn commit(&mut self) -> Step<()> {
        self.link.note_commit();
        let committed = self.end_transaction(self.statements.commit.clone()).await;
        committed.map_err(Failure::during_commit)
    }

    async fn rollback(&mut self) -> Step<()> {
        match self.wait {
            Some(_) => self.end_transaction(self.statements.rollback.clone()).await,
            None => Ok(()),
        }
    }

    fn can_apply(&self, plan: &Plan) -> bool {
        self.is_one_upsert(plan) || self.has_program_for(plan)
    }

    async fn apply(&mut self, plan: &Plan) -> Step<Vec<Reading>> {
        if !self.is_one_upsert(plan) {
            return self.run_program(plan).await;
        }
        let did_not_wait =
            self.wait.is_none() && !self.link.dialect().adds.without_waiting.is_empty();
        match self.add(&plan.increments).await {
            // The program waits. The locked path would too, but would then keep the row from other
            // processes for several round trips, and so send them down that path as well.
            Err(Failure::Blocked(_)) if did_not_wait && self.has_program_for(plan) => {
                self.run_program(plan).await
            }
            added => added,
        }
    }

    async fn look(&mut self, questions: &[Question]) -> Step<Option<Vec<Seen>>> {
        let seen = self.statements.tables.look.run(&mut self.link, questions);
        seen.await.map_err(|failure| self.note(failure))
    }

    async fn add_in_bulk(&mut self, deltas: &[(Key, i64)]) -> Step<bool> {
        let added = self
            .statements
            .tables
            .adds
            .add_in_bulk(&mut self.link, deltas)
            .await;
        added.map(|()| true)
    }
}
