//! The transactions on a writer's row, apart from its chunks. Each is safe to repeat.

use std::iter;

use parking_lot::Mutex;

use super::{
    Failure, Session, Step, Wait,
    doubt::{Doubt, commit_on, risk},
    loading::load,
};
use crate::{
    Key, Retirement,
    rules::{Effects, Wanted, holds, writers},
    settle::WriterId,
};

pub(super) async fn open(session: &mut dyn Session) -> Step<WriterId> {
    session.begin(Wait::Long).await?;
    let writer = load(session, &Wanted::NewWriter(None)).await?.writer;
    let (id, _) = writer.ok_or_else(|| Failure::unsupported("stand behind write-behind"))?;
    commit_on(session).await.map(|()| id)
}

pub(super) async fn ask_to_flush(session: &mut dyn Session, id: WriterId) -> Step<u64> {
    session.begin(Wait::Brief).await?;
    let (request, writer) = writers::ask_to_flush(load(session, &Wanted::Writer(id)).await?.writer);
    let effects = Effects {
        writer,
        ..Effects::default()
    };
    session.store(&effects).await?;
    commit_on(session).await.map(|()| request)
}

/// One call's tries at retiring a writer.
pub(super) struct Retiring {
    writer: WriterId,
    how: Retirement,
    pub(super) doubt: Doubt,
    /// The holds that the last commit was to end. If its reply is lost, the next try finds none.
    ended: Mutex<Vec<(Key, i64)>>,
}

impl Retiring {
    pub(super) fn new(writer: WriterId, how: Retirement) -> Self {
        Self {
            writer,
            how,
            doubt: Doubt::default(),
            ended: Mutex::default(),
        }
    }
}

pub(super) async fn retire(session: &mut dyn Session, call: &Retiring) -> Step<Vec<(Key, i64)>> {
    let Retiring { writer, how, .. } = *call;
    session.begin(Wait::Long).await?;
    let stored = load(session, &Wanted::Writer(writer)).await?.writer;
    let Some(retired) = stored.and_then(|(id, row)| writers::retire(id, row, how)) else {
        return session.rollback().await.map(|()| call.ended.lock().clone());
    };
    let held = load(session, &Wanted::AllHolds(writer)).await?.holds;
    let keys = Vec::from_iter(held.into_keys());
    let rows = load(session, &Wanted::Counters(keys.clone()))
        .await?
        .counters;
    // A batch may have drawn on one of them meanwhile.
    let held = load(session, &Wanted::Holds(writer, keys)).await?.holds;
    let mut effects = holds::end(writer, how, &held, rows);
    effects.writer = Some(retired);
    session.store(&effects).await?;
    *call.ended.lock() = Vec::from_iter(held.into_iter().map(|(key, it)| (key, it.ended(how))));
    risk(iter::once(&call.doubt), commit_on(session)).await?;
    Ok(call.ended.lock().clone())
}
