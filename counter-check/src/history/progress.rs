//! Whether the store did its work. One that refuses everything keeps every other promise.

use counter_core::Key;
use foldhash::HashSet;

use super::{Call, History, Request, Verdict, Witness, track::Track};

pub fn check(history: &History, tracks: &[Track], percent: u8) -> Verdict {
    let violated = |summary: String, shows: &dyn Fn(&Call) -> bool| {
        let calls = history.calls.iter().enumerate();
        let shown = calls
            .filter(|(_, call)| shows(call))
            .map(|(index, _)| index);
        Verdict::Violated(Witness::new(history, summary, shown))
    };
    let is_write: fn(&Call) -> bool = |call| matches!(call.request, Request::Apply(_));
    let is_read: fn(&Call) -> bool =
        |call| matches!(call.request, Request::Read(_) | Request::FinalRead(_));

    let mut ops = tracks.iter().flat_map(|track| &track.ops);
    if !ops.any(|op| op.answered && op.writes()) {
        return violated("no write was applied".into(), &is_write);
    }
    for (kind, is_of_kind) in [("write", is_write), ("read", is_read)] {
        let calls = || history.calls.iter().filter(|call| is_of_kind(call));
        let (all, answered) = (
            calls().count(),
            calls().filter(|it| it.is_answered()).count(),
        );
        let summary = match answered {
            0 if all > 0 => format!("no {kind} was answered"),
            _ if answered * 100 < all * usize::from(percent) => {
                format!("{answered} of {all} {kind}s were answered, which is less than {percent}%")
            }
            _ => continue,
        };
        return violated(summary, &|call| is_of_kind(call) && !call.is_answered());
    }
    match unread_at_the_end(history) {
        Some(key) => violated(
            format!("no final read of {key} was answered"),
            &|call| matches!(&call.request, Request::FinalRead(keys) if keys.contains(key)),
        ),
        None => Verdict::Holds,
    }
}

/// A key whose final reads all went unanswered.
pub fn unread_at_the_end(history: &History) -> Option<&Key> {
    let final_keys = |answered: bool| {
        let calls = (history.calls.iter()).filter(move |call| call.is_answered() == answered);
        calls.flat_map(|call| match &call.request {
            Request::FinalRead(keys) => keys.as_slice(),
            _ => &[],
        })
    };
    let answered: HashSet<_> = final_keys(true).collect();
    final_keys(false).find(|key| !answered.contains(key))
}
