//! All that passes between one process and the world: requests, replies, timers and the time.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use counter_core::protocol::Clock;
use parking_lot::{Mutex, MutexGuard};

use super::{Reply, Request};

/// A shorter sleep, such as the pause before a retry, may end at any step and takes no time.
const NEGLIGIBLE: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub now: Duration,
    /// When each timer that has not fired is due.
    pub timers: BTreeMap<u32, Duration>,
    pub sent: Vec<(u32, Request)>,
    /// Requests whose callers have stopped waiting.
    pub abandoned: Vec<u32>,
    pub closed_sessions: Vec<u32>,
    /// Whether its cache gets a witness without asking any server, and never has to renew it.
    pub has_lasting_witness: bool,
    /// Whether its sessions take the locked path for all but plain adds.
    pub always_locks: bool,
    /// Whether any process records adds, so that a flush has to ask for them.
    pub has_pending_adds: bool,
    /// How many this one has recorded.
    pub recorded: u64,
    waiting: BTreeMap<u32, (Option<Reply>, Option<Waker>)>,
    last_id: u32,
}

impl State {
    pub fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }
}

/// Waits for a reply or a timer.
struct Wait {
    mailbox: Mailbox,
    id: u32,
    is_request: bool,
}

impl Mailbox {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Gives a request its reply, or fires a timer.
    pub fn deliver(&self, id: u32, reply: Reply) {
        let mut state = self.state();
        state.timers.remove(&id);
        if let Some((slot, waker)) = state.waiting.get_mut(&id) {
            *slot = Some(reply);
            waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub async fn ask(&self, request: Request) -> Reply {
        let wait = self.wait(true);
        self.state().sent.push((wait.id, request));
        wait.reply().await
    }

    fn wait(&self, is_request: bool) -> Wait {
        let mut state = self.state();
        let id = state.new_id();
        state.waiting.insert(id, (None, None));
        Wait {
            mailbox: self.clone(),
            id,
            is_request,
        }
    }
}

impl Wait {
    async fn reply(mut self) -> Reply {
        let reply = poll_fn(|task| {
            let mut state = self.mailbox.state();
            let (reply, waker) = state.waiting.entry(self.id).or_default();
            *waker = Some(task.waker().clone());
            reply.take().map_or(Poll::Pending, Poll::Ready)
        });
        let reply = reply.await;
        self.is_request = false;
        reply
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut state = self.mailbox.state();
        state.waiting.remove(&self.id);
        state.timers.remove(&self.id);
        if self.is_request {
            state.abandoned.push(self.id);
        }
    }
}

impl Clock for Mailbox {
    fn now(&self) -> Duration {
        self.state().now
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        let wait = self.wait(false);
        let mut state = self.state();
        let due = match duration < NEGLIGIBLE {
            true => state.now,
            false => state.now + duration,
        };
        state.timers.insert(wait.id, due);
        async move { drop(wait.reply().await) }
    }

    fn yield_now(&self) -> impl Future<Output = ()> + Send {
        let mut has_yielded = false;
        poll_fn(move |task| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            task.waker().wake_by_ref();
            Poll::Pending
        })
    }
}
