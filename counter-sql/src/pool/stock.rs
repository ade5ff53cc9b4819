//! The connections that nobody is using, and how any connection is closed.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore},
    time::timeout,
};

use crate::{
    meter::{Level, Meter},
    statements::Statements,
    wire::OwnedWire,
};

pub(crate) const IDLE_LIFE: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) wire: Box<dyn OwnedWire>,
    pub(super) last_used: Instant,
    counted: Level,
}

pub(super) struct Stock {
    pub(super) statements: Arc<Statements>,
    pub(super) meter: Meter,
    /// A socket works only while the runtime that made it runs, and a caller's may end.
    pub(super) runtime: Handle,
    /// One for each connection that may be open.
    pub(super) permits: Arc<Semaphore>,
    pub(super) idle: Mutex<Vec<Connection>>,
    pub(super) returned: Notify,
    /// The least that any connection's server takes.
    pub(super) packet_bytes: AtomicUsize,
    /// How long a server that does not answer gets to end a statement that we have abandoned.
    pub(super) longest_goodbye: Duration,
}

impl Stock {
    pub(super) fn count_in(&self, wire: Box<dyn OwnedWire>) -> Connection {
        Connection {
            wire,
            last_used: Instant::now(),
            counted: self.meter.note_connect(),
        }
    }

    pub(super) fn keep(&self, connection: Connection) {
        if !self.permits.is_closed() {
            self.idle.lock().push(connection);
            self.returned.notify_waiters();
        }
    }

    /// The connection keeps `permit` until the server has let go of it.
    pub(super) fn hang_up(
        &self,
        connection: Connection,
        is_busy: bool,
        permit: impl Send + 'static,
    ) {
        let limit = self.longest_goodbye;
        self.runtime.spawn(async move {
            let Connection { wire, counted, .. } = connection;
            let _ = timeout(limit, wire.hang_up(is_busy)).await;
            drop((counted, permit));
        });
    }

    pub(super) fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    /// Closes the connections, beyond `kept`, that have not been needed for a while.
    pub(super) fn close_unused(&self, kept: usize) {
        let mut idle = self.idle.lock();
        while idle.len() > kept
            && idle[0].last_used.elapsed() > IDLE_LIFE
            && let Ok(permit) = self.permits.clone().try_acquire_owned()
        {
            self.hang_up(idle.remove(0), false, permit);
        }
    }

    pub(super) async fn close(&self) {
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        // Two connections that close a SQLite file at once may each leave the log to the other.
        for connection in idle {
            let _ = timeout(Duration::from_secs(1), connection.wire.hang_up(false)).await;
        }
    }
}
