//! Writes one key's share of a history as Jepsen's EDN.

use std::io::{self, BufWriter, Write};

use counter_core::Key;

use crate::history::{
    History,
    project::project,
    track::{Effect, Op},
};

pub fn write(history: &History, key: &Key, out: impl Write) -> io::Result<()> {
    let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
    let tracks = project(history).tracks;
    let track = tracks.iter().find(|track| track.key == key);
    let track = track.ok_or_else(|| invalid(format!("the history has no call on {key}")))?;
    if !track.wholes.is_empty() {
        return Err(invalid(format!(
            "{key} is raised or has reservations, which Jepsen's counter lacks"
        )));
    }
    let ops = &track.ops;
    if ops.iter().any(|op| matches!(op.effect, Effect::Reset(_))) {
        return Err(invalid(format!(
            "{key} is set or removed, which Jepsen's counter cannot be"
        )));
    }

    // At equal times invocations come first, since calls that touch are concurrent.
    let mut events = Vec::new();
    let shows = |op: &Op| op.writes() || op.seen.is_some();
    for (index, op) in ops.iter().enumerate().filter(|(_, op)| shows(op)) {
        let gave_up = history.calls[op.call].end.unwrap_or(op.start);
        let end = if op.answered { op.end } else { gave_up };
        events.extend([(op.start, false, index), (end, true, index)]);
    }
    events.sort_unstable();

    // A Jepsen process has one call in flight, and is never heard from after an unknown outcome.
    let (mut process_of, mut idle, mut processes) = (vec![0; ops.len()], Vec::new(), 0..);
    let mut out = BufWriter::new(out);
    for (position, (time, completes, index)) in events.into_iter().enumerate() {
        let op = &ops[index];
        let kind = if !completes {
            process_of[index] = idle.pop().or_else(|| processes.next()).unwrap_or(0_u64);
            "invoke"
        } else if op.answered {
            idle.push(process_of[index]);
            "ok"
        } else {
            "info"
        };
        let (f, value) = match (op.effect, op.seen) {
            (Effect::Add(delta), _) => ("add", delta.to_string()),
            (_, Some(seen)) if completes => ("read", seen.value().to_string()),
            _ => ("read", "nil".to_owned()),
        };
        let (process, last) = (
            process_of[index],
            if op.is_final { ", :final? true" } else { "" },
        );
        writeln!(
            out,
            "{{:index {position}, :time {time}, :type :{kind}, :process {process}, \
             :f :{f}, :value {value}{last}}}"
        )?;
    }
    out.flush()
}
