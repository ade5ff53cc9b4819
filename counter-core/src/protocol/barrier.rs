//! Waits until every write-behind writer has flushed all that it acknowledged before now.
//!
//! The barrier raises a number in each live writer's row. The writer learns of it from the reply to
//! its next heartbeat, flushes everything, and then writes that number back. No clocks are compared.
//!
//! A writer that is retired meanwhile may be alive, and still have its adds. The barrier then waits for
//! it to come back under its next id.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::successors,
    time::Duration,
};

use futures_util::future::join_all;

use super::{Clock, timeout};
use crate::{Laggards, Liveness, Result, Writer, Writers, settle::WriterId};

const POLL: Duration = Duration::from_millis(50);
/// A writer that sends no heartbeats is taken for alive while it flushes at least this often.
const LONGEST_SILENCE: Duration = Duration::from_secs(6);

/// A writer that changes its id more often than this between two polls is named as late.
const FOLLOWED_IDS: usize = 3;

/// Waits for the store's writers, apart from the caller's `own`, for at most `deadline`.
///
/// # Errors
/// If the store cannot list its writers.
pub async fn pass(
    store: &dyn Writers,
    clock: &impl Clock,
    own: Option<WriterId>,
    deadline: Duration,
) -> Result<Laggards> {
    let others = async || -> Result<_> {
        let writers = store.list_writers().await?.into_iter();
        Ok(BTreeMap::from_iter(
            writers
                .filter(|it| Some(it.id()) != own)
                .map(|it| (it.id(), it)),
        ))
    };
    let mut known = others().await?;
    let (late, dead) = known.values().cloned().partition(is_alive);
    let mut laggards = Laggards { late, dead };
    let mut requests = BTreeMap::new();
    let wait = async {
        while !laggards.late.is_empty() {
            // A failed request is made again; at the deadline its writer is named like any other.
            let unasked = laggards
                .late
                .iter()
                .map(Writer::id)
                .filter(|id| !requests.contains_key(id));
            let ask = async |id| Some((id, store.ask_to_flush(id).await.ok()?));
            let asked = join_all(Vec::from_iter(unasked).into_iter().map(ask)).await;
            requests.extend(asked.into_iter().flatten());
            clock.sleep(POLL).await;
            if let Ok(present) = others().await {
                let mut awaited = BTreeSet::new();
                for writer in laggards
                    .late
                    .iter()
                    .filter(|it| !present.contains_key(&it.id()))
                {
                    if may_come_back(store, writer, own, &present).await {
                        awaited.insert(writer.id());
                    }
                }
                laggards.update(&mut known, &present, &requests, &awaited);
            }
        }
    };
    timeout(clock, deadline, wait).await;
    Ok(laggards)
}

/// Whether a writer that has left the list has neither closed nor gone on under a listed id.
async fn may_come_back(
    store: &dyn Writers,
    writer: &Writer,
    own: Option<WriterId>,
    present: &BTreeMap<WriterId, Writer>,
) -> bool {
    let ids = successors(Some(writer.id()), |id| Some(id.successor())).take(FOLLOWED_IDS);
    // One that sends no heartbeats does not say when it closes either.
    if writer.origin().is_none()
        || ids
            .clone()
            .any(|id| present.contains_key(&id) || Some(id) == own)
    {
        return false;
    }
    for id in ids {
        if store
            .ask_to_flush(id)
            .await
            .is_ok_and(|request| request == 0)
        {
            return false;
        }
    }
    true
}

fn is_alive(writer: &Writer) -> bool {
    match writer.liveness() {
        Liveness::Unknown => writer.silence() < LONGEST_SILENCE,
        liveness => liveness == Liveness::Alive,
    }
}

impl Laggards {
    fn update(
        &mut self,
        known: &mut BTreeMap<WriterId, Writer>,
        present: &BTreeMap<WriterId, Writer>,
        requests: &BTreeMap<WriterId, u64>,
        awaited: &BTreeSet<WriterId>,
    ) {
        // One that has gone has closed, or goes on under a new id, which it may have opened earlier.
        let has_gone = |it: &Writer| !present.contains_key(&it.id());
        if self.late.iter().chain(&self.dead).any(has_gone) {
            let is_new = |it: &&Writer| known.insert(it.id(), (*it).clone()).is_none();
            self.late.extend(present.values().filter(is_new).cloned());
        }
        self.dead.retain(|it| !has_gone(it));
        self.late.retain(|it| {
            let (writer, request) = (present.get(&it.id()), requests.get(&it.id()));
            awaited.contains(&it.id())
                || writer.is_some_and(|writer| request.is_none_or(|it| writer.flushes_done() < *it))
        });
    }
}
