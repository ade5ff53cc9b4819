use std::time::Duration;

/// Requests stop joining a group at this many keys, and long ones go in parts of this size.
pub(crate) const GROUP_KEYS: usize = 500;

/// The protocol's times.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long an entry lives and a witness stays posted, and how long a client distrusts both.
    pub ttl: Duration,
    /// The limit on one call to a connection.
    pub timeout: Duration,
    /// The limit on one attempt to connect.
    pub connect_timeout: Duration,
    /// The pause after an attempt that failed.
    pub retry: Duration,
    /// The limit on a miss, and on a publish, the wait in line included.
    pub deadline: Duration,
}

impl Timing {
    /// The times that follow from these two.
    pub fn new(ttl: Duration, timeout: Duration) -> Self {
        Self {
            ttl,
            timeout,
            // It takes several round trips: a Sentinel, the login, the greeting and the probe.
            connect_timeout: timeout * 3,
            // Well under a TTL, so that after an outage every client publishes again before the
            // first one trusts an entry.
            retry: (ttl / 4).clamp(Duration::from_millis(10), Duration::from_millis(250)),
            // Only a backstop: the backing store's own deadline should be the one that callers see.
            deadline: Duration::from_secs(120) + timeout * 10,
        }
    }
}
