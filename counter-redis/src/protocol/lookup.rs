//! The lane of hits: reads that arrive while lookups are in flight share the next.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::Relaxed},
};

use counter_core::{
    Key, Reading,
    protocol::{Clock, QUEUE_CAPACITY},
};
use futures_util::{StreamExt, stream};
use smallvec::{SmallVec, smallvec};
use tokio::sync::{mpsc, oneshot};

use super::{
    Connection, GROUP_KEYS,
    link::{Link, OnFailure},
    witness::Witnesses,
};

/// Redis works on one group while the callers of the other take their answers.
const GROUPS_IN_FLIGHT: usize = 2;
const GROUP_CALLERS: usize = 128;

/// While traffic is `QUIET`, a caller makes its own lookup, which spares it two task switches. If it
/// is cancelled, the next goes through the lane, where a dead Redis is sure to be noticed.
const QUIET: u8 = 0;
const ONE_CALLER: u8 = 1;
const BUSY: u8 = 2;

/// For each key, the reading of its filled and trusted entry.
pub(crate) type Found = SmallVec<[Option<Reading>; 1]>;

pub(super) struct Lookups<N, C> {
    link: Arc<Link<N, C>>,
    witnesses: Arc<Witnesses<N, C>>,
    requests: mpsc::Sender<Request>,
    traffic: Arc<AtomicU8>,
}

struct Request {
    keys: SmallVec<[Key; 1]>,
    reply: oneshot::Sender<Found>,
}

impl<N: Connection, C: Clock> Lookups<N, C> {
    /// Takes at most [`GROUP_KEYS`] keys.
    ///
    /// It needs no timer: the queue is bounded, and each group ahead has a time limit.
    pub async fn look_up(&self, keys: &[Key]) -> Found {
        let change = |from, to| self.traffic.compare_exchange(from, to, Relaxed, Relaxed);
        let found = match change(QUIET, ONE_CALLER) {
            Ok(_) => {
                let found = Box::pin(look_up(&self.link, &self.witnesses, keys)).await;
                self.link
                    .count_hits(found.iter().flatten().flatten().count());
                let _ = change(ONE_CALLER, QUIET);
                found.map(Found::from)
            }
            Err(_) => {
                self.traffic.store(BUSY, Relaxed);
                let (keys, (reply, answer)) = (keys.into(), oneshot::channel());
                // A request that is dropped, here by a full queue, is a miss.
                drop(self.requests.try_send(Request { keys, reply }));
                answer.await.ok()
            }
        };
        found.unwrap_or_else(|| smallvec![None; keys.len()])
    }
}

pub(super) fn lane<N: Connection, C: Clock>(
    link: Arc<Link<N, C>>,
    witnesses: Arc<Witnesses<N, C>>,
) -> (Lookups<N, C>, impl Future<Output = ()> + Send) {
    let (requests, mut queue) = mpsc::channel::<Request>(QUEUE_CAPACITY);
    let traffic = Arc::new(AtomicU8::new(BUSY));
    let lookups = Lookups {
        link: link.clone(),
        witnesses: witnesses.clone(),
        requests,
        traffic: traffic.clone(),
    };
    let driver = async move {
        let groups = stream::poll_fn(|context| {
            queue
                .poll_recv(context)
                .map(|first| Some(gather(first?, &mut queue)))
        });
        let serve = |group: Vec<Request>| async {
            let is_shared = group.len() > 1;
            serve(&link, &witnesses, group).await;
            match is_shared {
                // Those just answered often ask again at once; let them into the next group.
                true => link.clock.yield_now().await,
                false => traffic.store(QUIET, Relaxed),
            }
        };
        groups.for_each_concurrent(GROUPS_IN_FLIGHT, serve).await;
    };
    (lookups, driver)
}

/// A group is fixed before its lookup is sent: a caller who shared one that is already in flight
/// could get a value older than its call.
fn gather(first: Request, queue: &mut mpsc::Receiver<Request>) -> Vec<Request> {
    let (mut keys, mut group) = (first.keys.len(), vec![first]);
    while keys < GROUP_KEYS
        && group.len() < GROUP_CALLERS
        && let Ok(request) = queue.try_recv()
    {
        keys += request.keys.len();
        group.push(request);
    }
    group
}

async fn look_up<N: Connection, C: Clock>(
    link: &Link<N, C>,
    witnesses: &Witnesses<N, C>,
    keys: &[Key],
) -> Option<Vec<Option<Reading>>> {
    let known = witnesses.known();
    let connection = link.trusted().filter(|_| !known.is_empty())?;
    let lookup = connection.lookup(keys, &known);
    link.call(&connection, OnFailure::Reconnect, lookup).await
}

async fn serve<N: Connection, C: Clock>(
    link: &Link<N, C>,
    witnesses: &Witnesses<N, C>,
    group: Vec<Request>,
) {
    let mut keys = Vec::from_iter(group.iter().flat_map(|it| &it.keys).cloned());
    keys.sort_unstable();
    keys.dedup();
    let Some(found) = look_up(link, witnesses, &keys).await else {
        return;
    };
    let find = |key: &Key| *found.get(keys.binary_search(key).ok()?)?;
    let answer = |request: &Request| request.keys.iter().map(find).collect();
    let answers: Vec<Found> = group.iter().map(answer).collect();
    link.count_hits(answers.iter().flatten().flatten().count());
    for (request, answer) in group.into_iter().zip(answers) {
        // A caller that has gone needs no answer.
        let _ = request.reply.send(answer);
    }
}
