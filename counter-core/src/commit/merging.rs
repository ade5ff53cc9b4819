//! Moves one counter into another, with any number of members, in one transaction.

use super::{Failure, Session, Step, Wait, doubt::commit_on, loading::load, retry::Context};
use crate::{
    ErrorKind, Key, Merged, Result,
    rules::{Effects, Member, Row, Wanted, merges},
};

/// The members that one step copies. Each step has the store's deadline.
const PAGE_MEMBERS: usize = 5_000;
/// A store that takes no locks makes its second try exclusive, so a few are enough.
const MOST_CONFLICTS: usize = 5;

pub(super) async fn merge(context: &Context, from: &Key, to: &Key) -> Result<Merged> {
    let mut conflicts = 0;
    loop {
        match try_to_merge(context, from, to).await {
            Err(Failure::Conflict(_)) if conflicts < MOST_CONFLICTS => conflicts += 1,
            merged => return merged.map_err(Failure::into_error),
        }
    }
}

async fn try_to_merge(context: &Context, from: &Key, to: &Key) -> Step<Merged> {
    let locked = context.query(|| lock_both(context, from, to)).await;
    let (mut session, source, target) = locked.map_err(Failure::Rejected)?;
    let session = session.as_mut();
    if source.reading.held() > 0 || !source.reading.exists() {
        context.in_time(session.rollback()).await?;
        return Ok(if source.reading.held() > 0 {
            Merged::Held
        } else {
            Merged::Absent
        });
    }
    // An overflow is found before any member is stored, as a store in memory cannot roll back.
    let effects =
        |common| merges::merge((from, source), (to, target), common).map_err(Failure::Rejected);
    effects(0)?;
    let effects = effects(copy_members(context, session, (from, source), (to, target)).await?)?;
    context.in_time(session.store(&effects)).await?;
    match context.in_time(commit_on(session)).await {
        Ok(()) => Ok(Merged::Done),
        Err(Failure::Lost(error)) => Err(Failure::Lost(error.with_kind(ErrorKind::OutcomeUnknown))),
        Err(failure) => Err(failure),
    }
}

async fn lock_both(context: &Context, from: &Key, to: &Key) -> Step<(Box<dyn Session>, Row, Row)> {
    let mut session = context.database.session().await?;
    session.begin(Wait::Long).await?;
    let keys = vec![from.min(to).clone(), from.max(to).clone()];
    let rows = load(session.as_mut(), &Wanted::Counters(keys))
        .await?
        .counters;
    Ok((
        session,
        rows[usize::from(from > to)],
        rows[usize::from(from < to)],
    ))
}

/// Tells how many of them the target had already.
async fn copy_members(
    context: &Context,
    session: &mut dyn Session,
    (from, source): (&Key, Row),
    (to, target): (&Key, Row),
) -> Step<usize> {
    let member = |key: &Key, row: Row, member| Member {
        key: key.clone(),
        generation: row.generation,
        member,
    };
    let (mut after, mut common) = (String::new(), 0);
    loop {
        let wanted = Wanted::MembersAfter(member(from, source, after), PAGE_MEMBERS);
        let page = context.in_time(load(session, &wanted)).await?.members;
        let copies = Vec::from_iter(page.into_iter().map(|it| member(to, target, it.member)));
        let Some(last) = copies.last() else {
            return Ok(common);
        };
        after = last.member.clone();
        let stored = context
            .in_time(load(session, &Wanted::Members(copies.clone())))
            .await?
            .members;
        common += stored.len();
        let new = copies.into_iter().filter(|it| !stored.contains(it));
        let effects = Effects {
            members: new.map(|it| (it, true)).collect(),
            ..Effects::default()
        };
        context.in_time(session.store(&effects)).await?;
    }
}
