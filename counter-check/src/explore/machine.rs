//! What the code of one simulated process can reach, and the tasks that it has started.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
};

use counter_memory::{WriteBehind, protocol::MapCache};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    scenario::{Background, COPY},
    sim::mailbox::Mailbox,
};

pub struct Machine {
    pub mailbox: Mailbox,
    pub clean: Arc<MapCache>,
    pub write_behind: OnceLock<Arc<WriteBehind>>,
    pub identity: u64,
    pub background: Background,
    spawned: Mutex<Vec<Task>>,
}

pub struct Task {
    pub call: Option<usize>,
    future: BoxFuture<'static, ()>,
    is_woken: Arc<Flag>,
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Machine {
    pub fn new(identity: u64, background: Background) -> Self {
        let mailbox = Mailbox::default();
        mailbox.state().has_lasting_witness = !background.renewals;
        mailbox.state().has_pending_adds = background.folds;
        Self {
            mailbox,
            clean: Arc::default(),
            write_behind: OnceLock::new(),
            identity,
            background,
            spawned: Mutex::default(),
        }
    }

    /// Whether this life begins before the search does.
    pub fn starts_early(&self) -> bool {
        self.identity >> 8 == 1 && self.identity & 0xff != COPY as u64
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.spawn_call(None, future);
    }

    pub fn spawn_call(
        &self,
        call: Option<usize>,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        self.spawned.lock().push(Task {
            call,
            // Inside a Tokio runtime, its budget would otherwise make channels yield at odd times.
            future: tokio::task::unconstrained(future).boxed(),
            is_woken: Arc::new(Flag(AtomicBool::new(true))),
        });
    }

    /// Tells whether any task was woken.
    pub fn poll_woken(&self, tasks: &mut Vec<Task>) -> bool {
        tasks.append(&mut self.spawned.lock());
        let mut any = false;
        tasks.retain_mut(|task| {
            if !task.is_woken.0.swap(false, Relaxed) {
                return true;
            }
            any = true;
            let waker = Waker::from(task.is_woken.clone());
            let poll = task.future.as_mut().poll(&mut Context::from_waker(&waker));
            poll.is_pending()
        });
        any
    }
}
