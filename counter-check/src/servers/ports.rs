use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
};

use parking_lot::Mutex;

/// Below the ports that the kernel gives to outgoing connections, so that none of those takes the
/// port of a server that is down for a restart.
const PORTS: Range<u16> = 12_000..22_000;
pub(super) const SECOND_PORT_OFFSET: u16 = 10_000;
const REMEMBERED: usize = 1_000;

/// A loopback port that is free, as is the one 10,000 above it, which Redis Cluster and
/// twemproxy take.
///
/// # Errors
/// If no port can be bound.
pub fn free_port() -> io::Result<u16> {
    // A port stays free until its server has started, and again while that is down.
    static RECENT: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut recent = RECENT.lock();
    let mut random = fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().0);
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let port = std::iter::repeat_with(|| random.u16(PORTS))
        .take(200)
        .find(|&port| {
            !recent.contains(&port) && is_free(port) && is_free(port + SECOND_PORT_OFFSET)
        })
        .ok_or_else(|| io::Error::other("found no free port on loopback"))?;
    recent.push_front(port);
    recent.truncate(REMEMBERED);
    Ok(port)
}
