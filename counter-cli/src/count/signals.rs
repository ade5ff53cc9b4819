//! The signals that ask `count` to stop. They do not end the process before it has flushed.

use std::io;

#[cfg(unix)]
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    use futures_util::future::select_all;
    use tokio::signal::unix::{SignalKind, signal};

    let heeded = heeded_signals();
    let mut stops = vec![
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ];
    for kind in [SignalKind::hangup(), SignalKind::quit()] {
        // The handler stays when its stream is dropped, so the signal then does nothing.
        let stream = signal(kind)?;
        if heeded & (1 << (kind.as_raw_value() - 1)) != 0 {
            stops.push(stream);
        }
    }
    Ok(async move {
        select_all(stops.iter_mut().map(|stop| Box::pin(stop.recv()))).await;
    })
}

/// A bit for each signal that is not ignored, as `nohup` has SIGHUP ignored. Only Linux tells, and
/// elsewhere counting on is the choice that loses nothing.
#[cfg(unix)]
fn heeded_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.map_or(0, |ignored| !ignored)
}

#[cfg(not(unix))]
pub fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { drop(interrupt.recv().await) })
}
