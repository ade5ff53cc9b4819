//! One check's verdict on a run, as the reports show it.

use serde::Serialize;

use crate::history::{Call, Check, Checker, Time, Verdict};

/// As for caps in a workload without any. `serves` and `recovers` catch a store that causes it.
pub const NOTHING_TO_JUDGE: &str = "nothing-to-judge";

#[derive(Clone, Serialize)]
pub struct Judged {
    pub check: &'static str,
    pub verdict: &'static str,
    pub summary: Option<String>,
    pub timeline: Vec<Span>,
}

#[derive(Clone, Serialize)]
pub struct Span {
    pub process: u32,
    pub start: Time,
    pub end: Option<Time>,
    pub text: String,
}

impl Judged {
    /// It is violated if there is something wrong to tell.
    pub fn new(check: &'static str, wrong: Option<String>) -> Self {
        Self {
            check,
            verdict: if wrong.is_none() { "holds" } else { "violated" },
            summary: wrong,
            timeline: Vec::new(),
        }
    }

    pub fn untried(check: &'static str) -> Self {
        Self {
            verdict: NOTHING_TO_JUDGE,
            ..Self::new(check, None)
        }
    }

    /// Takes back a "holds" that nothing in the run has earned.
    pub fn if_tried(self, is_tried: bool) -> Self {
        match self.verdict {
            "holds" if !is_tried => Self::untried(self.check),
            _ => self,
        }
    }

    pub fn of(check: Check, checker: &Checker) -> Self {
        let Ok(verdict) = &checker.judge(check) else {
            return Self::untried(check.name());
        };
        let span = |(_, call): &(_, Call)| Span {
            process: call.process(),
            start: call.start(),
            end: call.end(),
            text: format!("{} -> {}", brief(call.request()), brief(call.response())),
        };
        let calls = verdict.witness().map_or(&[][..], |witness| witness.calls());
        Self {
            check: check.name(),
            verdict: verdict.name(),
            summary: match verdict {
                Verdict::Holds => None,
                Verdict::Violated(witness) => Some(witness.summary().into()),
                undecided => Some(undecided.to_string()),
            },
            timeline: calls.iter().map(span).collect(),
        }
    }
}

/// A final read names every key.
fn brief(part: &impl ToString) -> String {
    let text = part.to_string();
    match text.char_indices().nth(70) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
