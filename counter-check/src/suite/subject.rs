use std::{any::Any, fmt, sync::Arc};

use counter_core::{Counters, Result};
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    link::{Link, Wire},
    wrapper::wrapped,
};

type Open = dyn Fn(Process) -> BoxFuture<'static, Result<Counters>> + Send + Sync;

/// A store under test: one fresh set of data, and the way to open it.
pub struct Subject {
    pub(super) open: Arc<Open>,
    pub(super) is_single: bool,
    kept: Vec<Box<dyn Any + Send>>,
}

impl Subject {
    /// Data that several processes can open. Each call of `open` stands for one, so its handle
    /// shares nothing with the others but the data, and closing it leaves them open.
    pub fn new<F>(open: impl Fn(Process) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Counters>> + Send + 'static,
    {
        Self {
            open: Arc::new(move |process| open(process).boxed()),
            is_single: false,
            kept: Vec::new(),
        }
    }

    /// Data with one handle, which concurrent cases share. Its suite goes `without: [processes]`.
    pub fn single(counters: Counters) -> Self {
        Self {
            is_single: true,
            ..Self::new(move |_| std::future::ready(Ok(counters.clone())))
        }
    }

    /// Keeps something, such as a temporary folder or a server, until the test ends.
    #[must_use]
    pub fn keep(mut self, guard: impl Send + 'static) -> Self {
        self.kept.push(Box::new(guard));
        self
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").finish_non_exhaustive()
    }
}

/// The process that a [`Subject`] is asked to open.
#[derive(Clone, Debug)]
pub struct Process {
    pub(super) number: usize,
    pub(super) wire: Arc<Wire>,
}

impl Process {
    pub(super) fn new(number: usize) -> Self {
        let wire = Arc::default();
        Self { number, wire }
    }

    /// Which one, from 0. A number comes again only after that process has closed or crashed, so
    /// it can name what a process keeps for itself, such as a journal.
    pub fn number(&self) -> usize {
        self.number
    }

    /// The store as seen over a network, on which [`recovery_suite!`](crate::recovery_suite) loses
    /// messages and which dies with the process. Wrap the lowest store of a stack in it.
    pub fn link(&self, store: Counters) -> Counters {
        wrapped(Link::owning(store, self.wire.clone()))
    }
}
