//! Whether the store did anything. One that refuses everything keeps every other promise.

use foldhash::HashSet;

use super::{History, Request, Verdict, Witness, track::Track};

pub fn check(history: &History, tracks: &[Track]) -> Verdict {
    let calls = || history.calls.iter().enumerate();
    let violated = |summary: &str, shows: &dyn Fn(&Request) -> bool| {
        let shown = calls().filter(|(_, call)| shows(&call.request));
        let shown = shown.map(|(index, _)| index);
        Verdict::Violated(Witness::new(history, summary.to_owned(), shown))
    };
    let mut ops = tracks.iter().flat_map(|track| &track.ops);
    if !ops.any(|op| op.answered && op.writes()) {
        return violated("no write was applied", &|r| matches!(r, Request::Apply(_)));
    }

    let is_read = |request: &Request| matches!(request, Request::Read(_) | Request::FinalRead(_));
    let mut reads = calls()
        .filter(|(_, call)| is_read(&call.request))
        .peekable();
    if reads.peek().is_some() && !reads.any(|(_, call)| call.is_answered()) {
        return violated("no read was answered", &is_read);
    }

    let final_keys = |answered: bool| {
        let calls = calls().filter(move |(_, call)| call.is_answered() == answered);
        calls.flat_map(|(_, call)| match &call.request {
            Request::FinalRead(keys) => keys.as_slice(),
            _ => &[],
        })
    };
    let answered: HashSet<_> = final_keys(true).collect();
    match final_keys(false).find(|key| !answered.contains(key)) {
        Some(key) => violated(
            &format!("no final read of {key} was answered"),
            &|request| matches!(request, Request::FinalRead(keys) if keys.contains(key)),
        ),
        None => Verdict::Holds,
    }
}
