//! A TCP proxy that injects faults and counts those that fire.

mod detours;
mod link;

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use counter_core::protocol::redact_url;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use self::detours::Detours;

/// How often each fault has touched real traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fired {
    /// Pieces of data that were delayed.
    pub delayed: u64,
    /// Pieces of data that were held up by a partition.
    pub held: u64,
    /// New connections that were turned away.
    pub refused: u64,
    /// Open connections that were cut.
    pub cut: u64,
    /// Requests that never reached the server.
    pub dropped_requests: u64,
    /// Replies that the server sent and the client never got.
    pub dropped_replies: u64,
}

/// A proxy on a loopback port. It runs on a thread of its own until it is dropped.
///
/// It looks for a request's bytes as they are on the wire, so turn TLS off. A prepared statement's
/// text is sent only when it is prepared.
pub struct Proxy {
    url: String,
    port: u16,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    partitioned: watch::Sender<bool>,
    detours: Detours,
}

#[derive(Default)]
struct State {
    delay: Duration,
    reply_delay: Duration,
    round_trips: u64,
    refusing: bool,
    /// The address that has taken the first server's place.
    successor: Option<String>,
    traps: Vec<(Vec<u8>, Loss)>,
    /// One for each open connection, which ends when its sender is dropped.
    links: Vec<oneshot::Sender<()>>,
    fired: Fired,
}

#[derive(Clone, Copy)]
enum Loss {
    Request,
    Reply,
}

impl Proxy {
    /// A proxy for the server of a `postgres://`, `mysql://` or `redis://` URL.
    ///
    /// # Errors
    /// If the URL has no host, or no port is free.
    pub fn to(url: &str) -> io::Result<Self> {
        let (before, upstream, after) = split(url).ok_or_else(|| {
            io::Error::other(format!("{} names no host and port", redact_url(url)))
        })?;
        let (listener, port) = listen()?;
        let url = format!("{before}127.0.0.1:{port}{after}");
        Self::start(url, port, vec![(listener, upstream)], Detours::default())
    }

    /// One proxy for all the servers of a Redis Cluster, or for a Sentinel and its servers, given by
    /// their ports on 127.0.0.1. It rewrites their addresses in the URL and in replies, so that a
    /// client which is sent to another server stays behind it. Its faults strike all alike.
    ///
    /// # Errors
    /// If there is no port, one is below 10000, or no port is free.
    pub fn to_all(url: &str, ports: &[u16]) -> io::Result<Self> {
        let (mut entrances, mut pairs) = (Vec::new(), Vec::new());
        for &server in ports {
            let (listener, own) = listen()?;
            entrances.push((listener, format!("127.0.0.1:{server}")));
            pairs.push([server, own]);
        }
        let (Some(&[_, first]), Some(detours)) = (pairs.first(), Detours::new(pairs.clone()))
        else {
            return Err(io::Error::other(
                "a proxy for several servers needs ports of five digits",
            ));
        };
        let mut url = url.as_bytes().to_vec();
        detours.rewrite(&mut url);
        Self::start(
            String::from_utf8_lossy(&url).into(),
            first,
            entrances,
            detours,
        )
    }

    fn start(
        url: String,
        port: u16,
        entrances: Vec<(TcpListener, String)>,
        detours: Detours,
    ) -> io::Result<Self> {
        let runtime = (tokio::runtime::Builder::new_current_thread().enable_all()).build()?;
        let shared = Arc::new(Shared {
            detours,
            ..Shared::default()
        });
        for (listener, upstream) in entrances {
            runtime.spawn(link::accept(listener, upstream, shared.clone()));
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("proxy".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self {
            url,
            port,
            shared,
            running: Some((stop, thread)),
        })
    }

    /// The server's URL, leading through the proxy.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Delays each piece of data, in both directions.
    pub fn delay(&self, by: Duration) {
        self.shared.state.lock().delay = by;
    }

    /// Delays each reply once, however many pieces it has, as a distant server would.
    pub fn delay_replies(&self, by: Duration) {
        self.shared.state.lock().reply_delay = by;
    }

    /// How often the server has begun to answer after a client had spoken. With a
    /// [delay of replies](Self::delay_replies), requests that are sent together count as one.
    pub fn round_trips(&self) -> u64 {
        self.shared.state.lock().round_trips
    }

    /// Lets nothing through and closes nothing. As with TCP, what was held up arrives after
    /// [`heal`](Self::heal), unless a [`cut`](Self::cut) comes first.
    pub fn partition(&self) {
        self.shared.partitioned.send_replace(true);
    }

    /// Closes each new connection at once. With a [`cut`](Self::cut), the server looks dead.
    pub fn refuse(&self) {
        self.shared.state.lock().refusing = true;
    }

    /// Leads new connections to this port of 127.0.0.1, as a host name that has moved would.
    pub fn repoint(&self, port: u16) {
        self.shared.state.lock().successor = Some(format!("127.0.0.1:{port}"));
    }

    /// Closes every connection that is open now.
    pub fn cut(&self) {
        let mut state = self.shared.state.lock();
        let open = state.links.drain(..).filter(|link| !link.is_closed());
        state.fired.cut += open.count() as u64;
    }

    /// Once: forwards the next request that contains these bytes (any, if there are none), waits
    /// for the server's reply, and closes the connection instead of passing it on.
    pub fn drop_reply_to(&self, containing: impl AsRef<[u8]>) {
        self.set_trap(containing.as_ref(), Loss::Reply);
    }

    /// Once: closes the connection instead of forwarding the next request that contains these bytes.
    pub fn drop_request(&self, containing: impl AsRef<[u8]>) {
        self.set_trap(containing.as_ref(), Loss::Request);
    }

    fn set_trap(&self, bytes: &[u8], loss: Loss) {
        self.shared.state.lock().traps.push((bytes.to_vec(), loss));
    }

    /// Ends every fault, those that have not fired yet too.
    pub fn heal(&self) {
        let mut state = self.shared.state.lock();
        (state.delay, state.reply_delay) = (Duration::ZERO, Duration::ZERO);
        state.refusing = false;
        state.traps.clear();
        self.shared.partitioned.send_replace(false);
    }

    /// The faults that have fired since it started.
    pub fn fired(&self) -> Fired {
        self.shared.state.lock().fired
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Proxy").field(&self.port).finish()
    }
}

fn listen() -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

/// What precedes the host, the host with its port, and what follows.
fn split(url: &str) -> Option<(&str, String, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, after) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().filter(|it| !it.is_empty())?;
    let before = &url[..url.len() - after.len() - host.len()];
    let port = match scheme {
        _ if host.contains(':') && !host.ends_with(']') => "",
        "postgres" | "postgresql" => ":5432",
        "mysql" | "mariadb" => ":3306",
        "redis" | "rediss" => ":6379",
        _ => return None,
    };
    Some((before, format!("{host}{port}"), after))
}
