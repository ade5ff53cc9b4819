//! Forgets one member in every counter.

use std::time::Duration;

use futures_util::FutureExt;

use super::{
    Failure, Session, Step, Wait,
    doubt::commit_on,
    loading::load,
    retry::{Context, retrying},
};
use crate::{
    Error, ErrorKind, Result,
    rules::{Effects, Member, Wanted},
    sorted::sorted,
};

/// The most rows that one search returns, and that one transaction deletes.
const SEARCH_ROWS: usize = 100_000;
const STEP_ROWS: usize = 200;
/// A member who is found by this many searches that could return all is still joining.
const MOST_SEARCHES: usize = 10;
/// How long it may take to read all members, or to rewrite a file. Neither holds a row's lock.
pub const LONGEST_SEARCH: Duration = Duration::from_secs(60 * 60);

/// It searches until one moment shows no such row, as a counter may move meanwhile.
pub(super) async fn erase(context: &Context, member: &str, name: Option<&str>) -> Result<u64> {
    let (mut erased, mut searches, mut has_begun) = (0, 0, false);
    let steps = async {
        while searches < MOST_SEARCHES {
            let search = || context.database.find_member(member, name, SEARCH_ROWS);
            let found = sorted(
                retrying(&context.clock, LONGEST_SEARCH, search)
                    .await?
                    .into_iter(),
            );
            if found.is_empty() {
                return context.database.scrub().await.map_err(Failure::into_error);
            }
            (searches, has_begun) = (searches + usize::from(found.len() < SEARCH_ROWS), true);
            for rows in found.chunks(STEP_ROWS) {
                erased += context
                    .repeat(rows, |on, it| delete(on, it).boxed())
                    .await?;
            }
        }
        Err(Error::new(
            ErrorKind::NotApplied,
            "the member keeps joining counters",
        ))
    };
    let ended: Result<()> = steps.await;
    ended.map_err(|error| error.unfinished("the erasure", has_begun))?;
    Ok(erased)
}

/// Under the counters' locks, so that no write has read a row that is deleted. Tells how many counted.
pub(super) async fn delete(session: &mut dyn Session, members: &[Member]) -> Step<u64> {
    let keys = sorted(members.iter().map(|it| it.key.clone()));
    session.begin(Wait::Long).await?;
    let rows = load(session, &Wanted::Counters(keys.clone()))
        .await?
        .counters;
    let row = |it: &Member| rows[keys.partition_point(|key| *key < it.key)];
    let absent = members.iter().filter(|it| !row(it).reading.exists());
    let effects = Effects {
        members: members.iter().map(|it| (it.clone(), false)).collect(),
        sweep: sorted(absent.map(|it| it.key.clone())),
        ..Effects::default()
    };
    session.store(&effects).await?;
    let counted = members
        .iter()
        .filter(|it| row(it).generation == it.generation)
        .count();
    commit_on(session).await.map(|()| counted as u64)
}
