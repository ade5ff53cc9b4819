//! The lane of publishes: those that arrive while one is in flight share the next.

use std::sync::Arc;

use counter_core::{
    Key,
    protocol::{Clock, QUEUE_CAPACITY, timeout},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Connection, GROUP_KEYS, Update, Witness,
    link::{Link, OnFailure},
    witness::{Era, Witnesses},
};

pub(super) struct Publisher<N, C> {
    requests: mpsc::Sender<Request>,
    link: Arc<Link<N, C>>,
}

struct Request {
    updates: Vec<(Key, Update)>,
    era: Era,
    done: oneshot::Sender<()>,
}

impl<N, C> Clone for Publisher<N, C> {
    fn clone(&self) -> Self {
        Self {
            requests: self.requests.clone(),
            link: self.link.clone(),
        }
    }
}

impl<N: Connection, C: Clock> Publisher<N, C> {
    /// Returns once Redis has the updates, or this client has stopped trusting it.
    pub async fn publish(&self, mut updates: Vec<(Key, Update)>, era: Era) {
        while updates.len() > GROUP_KEYS {
            let part = updates.split_off(updates.len() - GROUP_KEYS);
            self.publish_part(part, era).await;
        }
        if !updates.is_empty() {
            self.publish_part(updates, era).await;
        }
    }

    async fn publish_part(&self, updates: Vec<(Key, Update)>, era: Era) {
        let count = updates.len();
        let (done, published) = oneshot::channel();
        // Only the wait for room needs a timer: each group ahead in the queue has a time limit.
        if let Err(full) = self.requests.try_send(Request { updates, era, done }) {
            let queued = self.requests.send(full.into_inner());
            Box::pin(timeout(&self.link.clock, self.link.timing.deadline, queued)).await;
        }
        if published.await.is_err() {
            self.link.publish_failed(count);
        }
    }
}

pub(super) fn lane<N: Connection, C: Clock>(
    link: Arc<Link<N, C>>,
    witnesses: Arc<Witnesses<N, C>>,
) -> (Publisher<N, C>, impl Future<Output = ()> + Send) {
    let (requests, mut queue) = mpsc::channel::<Request>(QUEUE_CAPACITY);
    let publisher = Publisher {
        requests,
        link: link.clone(),
    };
    let driver = async move {
        while let Some(Request {
            mut updates,
            mut era,
            done,
        }) = queue.recv().await
        {
            // The callers of one group commit come one by one; let them all into this group.
            link.clock.yield_now().await;
            let mut group = vec![done];
            while updates.len() < GROUP_KEYS
                && let Ok(request) = queue.try_recv()
            {
                updates.extend(request.updates);
                era = era.min(request.era);
                group.push(request.done);
            }
            merge_by_key(&mut updates);
            // A caller learns of a failure from its sender being dropped.
            if send(&link, &updates, &witnesses.known_in(era)).await {
                for done in group {
                    let _ = done.send(());
                }
            }
        }
    };
    (publisher, driver)
}

fn merge_by_key(updates: &mut Vec<(Key, Update)>) {
    updates.sort_by(|a, b| a.0.cmp(&b.0));
    updates.dedup_by(|(key, update), (kept_key, kept)| {
        let same = key == kept_key;
        if same {
            *kept = kept.merge(*update);
        }
        same
    });
}

/// Tries twice, as the first failure may only show that the connection had died unnoticed.
#[tracing::instrument(name = "publish", level = "debug", skip_all, fields(keys = updates.len()))]
async fn send<N: Connection, C: Clock>(
    link: &Link<N, C>,
    updates: &[(Key, Update)],
    known: &[Witness],
) -> bool {
    for on_failure in [OnFailure::Reconnect, OnFailure::BackOff] {
        let Some(connection) = link.connected().await else {
            break;
        };
        let publish = connection.publish(updates, known);
        if link.call(&connection, on_failure, publish).await.is_some() {
            return true;
        }
    }
    false
}
