//! Whether Redis can be reached, and whether its entries can be trusted.

use std::{pin::pin, sync::Arc, time::Duration};

use counter_core::{
    CacheStats, Error, ErrorKind, Result,
    protocol::{Clock, timeout},
};
use futures_util::future::select;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Connection, Connector, Timing};

pub(super) struct Link<N, C> {
    pub clock: C,
    pub timing: Timing,
    state: Mutex<State<N>>,
    phase_changed: Notify,
}

struct State<N> {
    phase: Phase<N>,
    trusted_from: Duration,
    stats: CacheStats,
}

enum Phase<N> {
    /// The first attempt since the start or a failure. Publishes wait for it: a connection that
    /// was merely idle too long must not leave other clients with a stale entry.
    Connecting,
    Up(Arc<N>),
    /// Nobody waits for Redis, and the driver tries again now and then.
    Down,
    Closed,
}

/// What follows if a call fails.
#[derive(Clone, Copy)]
pub(super) enum OnFailure {
    Reconnect,
    BackOff,
}

impl<N: Connection, C: Clock> Link<N, C> {
    pub fn new(clock: C, timing: Timing) -> Self {
        let state = State {
            phase: Phase::Connecting,
            trusted_from: Duration::ZERO,
            stats: CacheStats::default(),
        };
        Self {
            clock,
            timing,
            state: Mutex::new(state),
            phase_changed: Notify::new(),
        }
    }

    /// The connection, if entries may answer a request that is sent now. Judging when the reply
    /// arrives would accept an old entry whose reply was slow.
    pub fn trusted(&self) -> Option<Arc<N>> {
        let state = self.state.lock();
        match &state.phase {
            Phase::Up(connection) if self.clock.now() >= state.trusted_from => {
                Some(connection.clone())
            }
            _ => None,
        }
    }

    /// The connection to publish on, trusted or not.
    pub async fn connected(&self) -> Option<Arc<N>> {
        self.wait_for(|phase| match phase {
            Phase::Connecting => None,
            Phase::Up(connection) => Some(Some(connection.clone())),
            Phase::Down | Phase::Closed => Some(None),
        })
        .await
    }

    /// Runs a call on `connection`, and gives that connection up if the call fails or is late.
    pub async fn call<T>(
        &self,
        connection: &Arc<N>,
        on_failure: OnFailure,
        call: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let error = match self.within(self.timing.timeout, call).await {
            Ok(reply) => return Some(reply),
            Err(error) => error,
        };
        let mut state = self.state.lock();
        if matches!(&state.phase, Phase::Up(current) if Arc::ptr_eq(current, connection)) {
            let next = match on_failure {
                OnFailure::Reconnect => Phase::Connecting,
                OnFailure::BackOff => Phase::Down,
            };
            self.fail(&mut state, next, error);
        }
        None
    }

    /// Connects, and again after each failure, until the link is closed.
    pub async fn keep_connected(&self, connector: impl Connector<Connection = N>) {
        let keep = async {
            loop {
                let attempt = self.within(self.timing.connect_timeout, connector.connect());
                self.finish_attempt(attempt.await);
                let backs_off = self.wait_for(|phase| match phase {
                    Phase::Up(_) => None,
                    Phase::Connecting => Some(false),
                    Phase::Down | Phase::Closed => Some(true),
                });
                if backs_off.await {
                    self.clock.sleep(self.timing.retry).await;
                }
            }
        };
        let closed = self.wait_for(|phase| matches!(phase, Phase::Closed).then_some(()));
        select(pin!(closed), pin!(keep)).await;
    }

    fn finish_attempt(&self, attempt: Result<N>) {
        let mut state = self.state.lock();
        match attempt {
            Ok(connection) => {
                tracing::debug!("connected to the cache");
                // Redis may be back with old data, even the first time. All of that dies in a TTL.
                self.distrust(&mut state);
                self.enter(&mut state, Phase::Up(Arc::new(connection)));
            }
            Err(error) => self.fail(&mut state, Phase::Down, error),
        }
    }

    pub fn close(&self) {
        self.enter(&mut self.state.lock(), Phase::Closed);
    }

    /// Entries may now be behind an answer that this client gives, until they die.
    pub fn publish_failed(&self, readings: usize) {
        let mut state = self.state.lock();
        state.stats.failed_publishes += readings as u64;
        self.distrust(&mut state);
    }

    pub fn give_up(&self, unpublished: usize, cause: Error) {
        if self.trusted().is_some() {
            tracing::warn!(cause = cause.message(), "bypassing the cache");
        }
        self.publish_failed(unpublished);
        self.note_error(cause);
    }

    pub fn note_error(&self, cause: Error) {
        self.state.lock().stats.last_error = Some(cause);
    }

    pub fn count_hits(&self, keys: usize) {
        self.state.lock().stats.hits += keys as u64;
    }

    pub fn count_misses(&self, keys: usize) {
        self.state.lock().stats.misses += keys as u64;
    }

    pub fn stats(&self) -> CacheStats {
        let mut stats = self.state.lock().stats.clone();
        stats.bypassed = self.trusted().is_none();
        stats
    }

    fn distrust(&self, state: &mut State<N>) {
        state.trusted_from = self.clock.now() + self.timing.ttl;
    }

    fn fail(&self, state: &mut State<N>, next: Phase<N>, error: Error) {
        // One warning for an outage, not one for each attempt.
        if !matches!(state.phase, Phase::Down) {
            tracing::warn!(cause = error.message(), "bypassing the cache");
        }
        state.stats.last_error = Some(error);
        self.enter(state, next);
    }

    fn enter(&self, state: &mut State<N>, next: Phase<N>) {
        if !matches!(state.phase, Phase::Closed) {
            state.phase = next;
            self.phase_changed.notify_waiters();
        }
    }

    async fn wait_for<T>(&self, found: impl Fn(&Phase<N>) -> Option<T>) -> T {
        loop {
            let changed = self.phase_changed.notified();
            if let Some(found) = found(&self.state.lock().phase) {
                return found;
            }
            changed.await;
        }
    }

    async fn within<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(&self.clock, limit, call).await.unwrap_or_else(|| {
            let message = format!("Redis gave no answer within {limit:?}");
            Err(Error::new(ErrorKind::NotApplied, message))
        })
    }
}
