//! The lane of hits: reads that arrive while a lookup is in flight share the next.

use std::sync::Arc;

use counter_core::{
    Key, Reading,
    protocol::{Clock, QUEUE_CAPACITY},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Connection, GROUP_KEYS,
    link::{Link, OnFailure},
};

pub(crate) struct Lookups(mpsc::Sender<Request>);

struct Request {
    keys: Vec<Key>,
    reply: oneshot::Sender<Vec<Option<Reading>>>,
}

impl Lookups {
    /// For each of at most [`GROUP_KEYS`] keys, the reading of its filled and trusted entry.
    ///
    /// It needs no timer: the queue is bounded, and each group ahead has a time limit.
    pub async fn look_up(&self, keys: &[Key]) -> Vec<Option<Reading>> {
        let (reply, answer) = oneshot::channel();
        let request = Request {
            keys: keys.to_vec(),
            reply,
        };
        // A request that is dropped, here by a full queue, is a miss.
        drop(self.0.try_send(request));
        answer.await.unwrap_or_else(|_| vec![None; keys.len()])
    }
}

pub(super) fn lane<N: Connection, C: Clock>(
    link: Arc<Link<N, C>>,
) -> (Lookups, impl Future<Output = ()> + Send) {
    let (requests, mut queue) = mpsc::channel::<Request>(QUEUE_CAPACITY);
    let driver = async move {
        while let Some(first) = queue.recv().await {
            // The group is fixed before the lookup is sent: a caller who shared one that is already
            // in flight could get a value older than its call.
            let mut keys = first.keys.clone();
            let mut group = vec![first];
            while keys.len() < GROUP_KEYS
                && let Ok(request) = queue.try_recv()
            {
                keys.extend_from_slice(&request.keys);
                group.push(request);
            }
            let shared = group.len() > 1;
            serve(&link, group, keys).await;
            if shared {
                // Those just answered often ask again at once; let them into the next group.
                link.clock.yield_now().await;
            }
        }
    };
    (Lookups(requests), driver)
}

async fn serve<N: Connection, C: Clock>(
    link: &Link<N, C>,
    group: Vec<Request>,
    mut keys: Vec<Key>,
) {
    let Some(connection) = link.trusted() else {
        return;
    };
    keys.sort_unstable();
    keys.dedup();
    let lookup = connection.lookup(&keys);
    let Some(found) = link.call(&connection, OnFailure::Reconnect, lookup).await else {
        return;
    };
    let find = |key: &Key| *found.get(keys.binary_search(key).ok()?)?;
    let answer = |request: &Request| request.keys.iter().map(find).collect();
    let answers: Vec<Vec<Option<Reading>>> = group.iter().map(answer).collect();
    link.count_hits(answers.iter().flatten().flatten().count());
    for (request, answer) in group.into_iter().zip(answers) {
        // A caller that has gone needs no answer.
        let _ = request.reply.send(answer);
    }
}
