//! Folds the attempts under each token into the one write that they stand for.

use counter_core::{Batch, Outcome};

use super::{Call, History, Request, Response, Time, track::NEVER};

/// A batch that took effect, was refused, or may yet do either.
pub struct Write<'h> {
    /// The attempt whose response counts.
    pub call: usize,
    pub batch: &'h Batch,
    pub start: Time,
    pub end: Time,
}

/// Answers that no order of calls could excuse.
pub struct Contradiction {
    pub summary: String,
    pub calls: Vec<usize>,
}

pub fn writes(history: &History) -> (Vec<Write<'_>>, Option<Contradiction>) {
    let (mut writes, mut attempts) = (Vec::new(), Vec::new());
    for (index, call) in history.calls.iter().enumerate() {
        let Request::Apply(batch) = &call.request else {
            continue;
        };
        let write = Write {
            call: index,
            batch,
            start: call.start,
            end: call.end.filter(|_| call.is_answered()).unwrap_or(NEVER),
        };
        match batch.token_text() {
            _ if call.response == Response::Failed => {}
            Some(_) => attempts.push(write),
            None => writes.push(write),
        }
    }
    attempts.sort_unstable_by_key(|write| (write.batch.token_text(), write.start, write.call));
    let mut contradiction = None;
    for attempts in attempts.chunk_by(|a, b| a.batch.token_text() == b.batch.token_text()) {
        if let Err(problem) = fold(&history.calls, attempts, &mut writes) {
            contradiction.get_or_insert_with(|| Contradiction {
                summary: format!(
                    "the token {:?} {problem}",
                    attempts[0].batch.token_text().unwrap_or_default()
                ),
                calls: attempts.iter().map(|attempt| attempt.call).collect(),
            });
        }
    }
    (writes, contradiction)
}

fn fold<'h>(
    calls: &'h [Call],
    attempts: &[Write<'h>],
    writes: &mut Vec<Write<'h>>,
) -> Result<(), &'static str> {
    let outcome = |attempt: &Write| match &calls[attempt.call].response {
        Response::Outcome(outcome) => Some(outcome),
        _ => None,
    };
    let is_first = |attempt: &Write| outcome(attempt).is_some_and(|told| !told.is_replay());
    let answered = || attempts.iter().filter(|a| calls[a.call].is_answered());
    let Some(best) = answered().min_by_key(|a| (!is_first(a), outcome(a).is_none(), a.end)) else {
        let known = writes.len();
        for attempt in attempts {
            if writes[known..].iter().all(|w| w.batch != attempt.batch) {
                writes.push(Write { ..*attempt });
            }
        }
        return Ok(());
    };

    // A replay may answer for any earlier attempt of unknown outcome, or for its own resend.
    let origin = attempts.iter().find(|attempt| attempt.batch == best.batch);
    let start = origin.filter(|_| !is_first(best)).unwrap_or(best).start;
    let end = answered().map(|attempt| attempt.end).min().unwrap_or(NEVER);
    writes.push(Write {
        start: start.min(end),
        end,
        ..*best
    });

    if answered().any(|attempt| attempt.batch != best.batch) {
        Err("was accepted for different operations")
    } else if answered().filter(|attempt| is_first(attempt)).count() > 1 {
        Err("was taken as new more than once")
    } else if start > end {
        Err("was replayed before it was first used")
    } else if answered().any(|attempt| !agree(outcome(attempt), outcome(best))) {
        Err("was given different outcomes")
    } else {
        Ok(())
    }
}

/// `None` is a batch that applied and told no readings.
fn agree(a: Option<&Outcome>, b: Option<&Outcome>) -> bool {
    fn values(outcome: &Outcome) -> impl Iterator<Item = (i64, bool)> {
        let readings = outcome.readings().iter();
        readings.map(|(_, reading)| (reading.value(), reading.exists()))
    }
    a.and_then(Outcome::refusal) == b.and_then(Outcome::refusal)
        && a.zip(b)
            .is_none_or(|(a, b)| values(a).eq(values(b)) && a.is_late() == b.is_late())
}
