use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::{Clock, timeout};
use crate::{Error, ErrorKind, Key, Reading, Result};

/// The requests that a lane queues. Later callers wait for room until their deadline.
pub const QUEUE_CAPACITY: usize = 16_384;

/// A long read goes in parts of this many keys, so that short ones get in between.
const REQUEST_KEYS: usize = 1_000;

/// Reads that share a fetch with those that arrive while the last fetch is in flight.
#[derive(Clone)]
pub struct GatheredReads<C> {
    requests: mpsc::Sender<Request>,
    clock: C,
    deadline: Duration,
}

struct Request {
    keys: Vec<Key>,
    reply: oneshot::Sender<Result<Vec<Reading>>>,
}

/// A read lane and its driver, which ends when the last handle is dropped.
///
/// `fetch` gets under 2,000 keys, sorted, each once, and returns their readings in that order. It
/// is dropped if it outlasts `deadline`.
pub fn gathered_reads<C, F>(
    clock: C,
    deadline: Duration,
    mut fetch: impl FnMut(Vec<Key>) -> F + Send,
) -> (GatheredReads<C>, impl Future<Output = ()> + Send)
where
    C: Clock,
    F: Future<Output = Result<Vec<Reading>>> + Send,
{
    let (requests, mut queue) = mpsc::channel::<Request>(QUEUE_CAPACITY);
    let handle = GatheredReads {
        requests,
        clock: clock.clone(),
        deadline,
    };
    let driver = async move {
        while let Some(first) = queue.recv().await {
            // The group is fixed before the fetch starts: a caller who shared one that is already
            // in flight could get a value older than its call.
            let (group, keys) = gather(first, &mut queue);
            if group.is_empty() {
                continue;
            }
            let fetched = timeout(&clock, deadline, fetch(keys.clone())).await;
            let shared = group.len() > 1;
            answer(group, &keys, fetched.unwrap_or_else(|| Err(late(deadline))));
            if shared {
                // Those just answered often ask again at once; let them into the next group.
                clock.yield_now().await;
            }
        }
    };
    (handle, driver)
}

fn gather(first: Request, queue: &mut mpsc::Receiver<Request>) -> (Vec<Request>, Vec<Key>) {
    let (mut group, mut keys) = (Vec::new(), Vec::new());
    let waiting = std::iter::from_fn(|| queue.try_recv().ok());
    for request in std::iter::once(first).chain(waiting) {
        if !request.reply.is_closed() {
            keys.extend_from_slice(&request.keys);
            group.push(request);
        }
        if keys.len() >= REQUEST_KEYS {
            break;
        }
    }
    keys.sort_unstable();
    keys.dedup();
    (group, keys)
}

fn answer(group: Vec<Request>, keys: &[Key], fetched: Result<Vec<Reading>>) {
    for request in group {
        let readings = fetched.as_ref().map_err(Error::clone).and_then(|readings| {
            let find = |key| readings.get(keys.binary_search(key).ok()?).copied();
            let found: Option<Vec<Reading>> = request.keys.iter().map(find).collect();
            found.ok_or_else(|| Error::invalid("the store answered a read with too few readings"))
        });
        // A caller that has gone needs no answer.
        let _ = request.reply.send(readings);
    }
}

fn late(deadline: Duration) -> Error {
    let message = format!("the read got no answer within {deadline:?}");
    Error::new(ErrorKind::NotApplied, message)
}

impl<C: Clock> GatheredReads<C> {
    /// One reading for each key, each fetched after this call began.
    pub async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        if (1..=REQUEST_KEYS).contains(&keys.len()) {
            return self.read_part(keys).await;
        }
        let mut readings = Vec::with_capacity(keys.len());
        for part in keys.chunks(REQUEST_KEYS) {
            readings.extend(self.read_part(part).await?);
        }
        Ok(readings)
    }

    async fn read_part(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let (reply, answer) = oneshot::channel();
        let keys = keys.to_vec();
        let call = async {
            let sent = self.requests.send(Request { keys, reply }).await;
            sent.map_err(|_| Error::closed())?;
            answer.await.map_err(|_| Error::closed())?
        };
        let answered = timeout(&self.clock, self.deadline, call).await;
        answered.unwrap_or_else(|| Err(late(self.deadline)))
    }
}
