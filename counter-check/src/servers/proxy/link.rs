//! One proxied connection.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{Loss, Shared};

const PIECE_BYTES: usize = 64 * 1024;
/// How much of the last piece is kept, to find bytes that straddle two.
const OVERLAP_BYTES: usize = 4096;
/// With pipelining, the first reply may answer an earlier request than the trapped one.
const QUIET: Duration = Duration::from_millis(20);

/// What one direction of a connection tells the other.
#[derive(Default)]
struct Turn {
    lose_reply: AtomicBool,
    /// The client has spoken since the last reply began.
    is_asked: AtomicBool,
}

pub(super) async fn accept(
    listener: std::net::TcpListener,
    upstream: String,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(QUIET).await;
            continue;
        };
        let mut state = shared.state.lock();
        if state.refusing {
            state.fired.refused += 1;
            continue;
        }
        let (link, cut) = oneshot::channel();
        state.links.retain(|link| !link.is_closed());
        state.links.push(link);
        let upstream = state.successor.as_ref().unwrap_or(&upstream);
        let relayed = relay(client, upstream.clone(), shared.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = cut => {}
                _ = relayed => {}
            }
        });
    }
}

async fn relay(mut client: TcpStream, upstream: String, shared: Arc<Shared>) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let turn = Turn::default();
    tokio::try_join!(
        requests(from_client, to_server, &shared, &turn),
        replies(from_server, to_client, &shared, &turn),
    )
    .map(drop)
}

async fn requests(
    mut client: ReadHalf<'_>,
    mut server: WriteHalf<'_>,
    shared: &Shared,
    Turn {
        lose_reply,
        is_asked,
    }: &Turn,
) -> io::Result<()> {
    let mut seen = Vec::with_capacity(OVERLAP_BYTES + PIECE_BYTES);
    loop {
        seen.drain(..seen.len().saturating_sub(OVERLAP_BYTES));
        let old = seen.len();
        let length = client.read_buf(&mut seen).await?;
        shared.hinder(length).await;
        if length == 0 {
            return server.shutdown().await;
        }
        if lose_reply.load(SeqCst) {
            // A doomed connection must not use up a second trap.
        } else if let Some(loss) = shared.spring_trap(&seen, old) {
            match loss {
                Loss::Reply => lose_reply.store(true, SeqCst),
                Loss::Request => {
                    shared.state.lock().fired.dropped_requests += 1;
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        }
        is_asked.store(true, SeqCst);
        server.write_all(&seen[old..]).await?;
    }
}

async fn replies(
    mut server: ReadHalf<'_>,
    mut client: WriteHalf<'_>,
    shared: &Shared,
    Turn {
        lose_reply,
        is_asked,
    }: &Turn,
) -> io::Result<()> {
    let mut piece = vec![0; PIECE_BYTES];
    loop {
        let length = server.read(&mut piece).await?;
        if length > 0 && lose_reply.load(SeqCst) {
            shared.state.lock().fired.dropped_replies += 1;
            let drain =
                async { while let Ok(Ok(1..)) = timeout(QUIET, server.read(&mut piece)).await {} };
            let _ = timeout(QUIET * 10, drain).await;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        shared.hinder(length).await;
        if length == 0 {
            return client.shutdown().await;
        }
        if is_asked.load(SeqCst) {
            shared.begin_reply().await;
            is_asked.store(false, SeqCst);
        }
        shared.detours.rewrite(&mut piece[..length]);
        client.write_all(&piece[..length]).await?;
    }
}

impl Shared {
    async fn begin_reply(&self) {
        self.state.lock().round_trips += 1;
        let delay = self.state.lock().reply_delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
    }

    /// Waits out any delay and partition. The end of a stream waits too, but counts as no data.
    async fn hinder(&self, length: usize) {
        let pieces = u64::from(length > 0);
        let delay = self.state.lock().delay;
        if !delay.is_zero() {
            self.state.lock().fired.delayed += pieces;
            sleep(delay).await;
        }
        if *self.partitioned.borrow() {
            self.state.lock().fired.held += pieces;
            let _ = self.partitioned.subscribe().wait_for(|on| !on).await;
        }
    }

    /// Takes the first trap whose bytes end in `seen[old..]`.
    fn spring_trap(&self, seen: &[u8], old: usize) -> Option<Loss> {
        let is_sprung = |(bytes, _): &(Vec<u8>, Loss)| {
            let from = (old + 1).saturating_sub(bytes.len());
            bytes.is_empty() || seen[from..].windows(bytes.len()).any(|it| it == bytes)
        };
        let traps = &mut self.state.lock().traps;
        let index = traps.iter().position(is_sprung)?;
        Some(traps.remove(index).1)
    }
}
