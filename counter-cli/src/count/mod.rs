//! `counter count`. Lines are stored in runs, one after the other, so that what has been counted is
//! always the start of the input.

mod capped;
mod lines;
mod plain;
mod run;
mod signals;

use std::{fmt::Display, pin::pin};

use anyhow::Result;
use counter_store::ErrorKind;
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::{arguments::Count, failure::Partial, output::Report, stderr, store::Store};
use lines::Lines;
use run::Run;

/// How far the input is stored.
#[derive(Default)]
struct Progress {
    lines: u64,
    counted: u64,
    /// Present if there is a cap.
    skipped: Option<u64>,
    /// The lines after those, of which some may be counted.
    lines_in_doubt: u64,
}

impl Progress {
    fn json(&self) -> Value {
        let mut json = json!({"counted": self.counted, "lines": self.lines});
        if let Some(skipped) = self.skipped {
            json["skipped"] = skipped.into();
        }
        json
    }

    fn failure(&self, cause: impl Display, kind: ErrorKind) -> Partial {
        let mut message = format!("{cause}; {} lines were counted", self.counted);
        if self.lines > 0 {
            message += &format!(", those up to line {}", self.lines);
        }
        if self.lines_in_doubt > 0 {
            let (from, to) = (self.lines + 1, self.lines + self.lines_in_doubt);
            message += &format!(", and perhaps lines {from} to {to}");
        }
        let mut fields = self.json();
        fields["lines_in_doubt"] = self.lines_in_doubt.into();
        let changed = self.counted > 0 || self.lines_in_doubt > 0;
        Partial::new(message, kind, changed, fields)
    }
}

pub async fn run(store: &Store, count: Count) -> Result<Report> {
    let cap = count.cap;
    let mut stop_requested = pin!(signals::stop_requested()?);
    let mut lines = Lines::read(count)?;
    let mut progress = Progress {
        skipped: cap.map(|_| 0),
        ..Progress::default()
    };
    loop {
        stderr::progress(format_args!(
            "{} lines counted",
            HumanCount(progress.counted)
        ));
        let first = tokio::select! {
            biased;
            () = &mut stop_requested, if !lines.is_stopped() => {
                lines.stop();
                continue;
            }
            line = lines.next() => line,
        };
        let Some(first) = first else { break };
        let run = Run::gather(first, &mut lines, cap);
        let skipped = run.store(store, cap).await.map_err(|unstored| {
            progress.lines_in_doubt = if unstored.in_doubt { run.lines } else { 0 };
            let error = unstored.error;
            progress.failure(&error, error.kind()).handing_back(&error)
        })?;
        progress.skipped = progress.skipped.map(|before| before + skipped);
        progress.lines += run.lines;
        progress.counted += run.ids() - skipped;
        tracing::debug!(progress.lines, progress.counted, "counted");
        if let Some(error) = run.bad_line {
            let cause = format!("line {}: {error}", progress.lines + 1);
            return Err(progress.failure(cause, ErrorKind::Invalid).into());
        }
    }
    if lines.is_stopped() {
        return Err(progress
            .failure("interrupted", ErrorKind::NotApplied)
            .into());
    }
    if let Some(skipped @ 1..) = progress.skipped {
        stderr::say(format_args!(
            "skipped {skipped} lines, as their caps are spent"
        ));
    }
    Ok(Report::new(progress.counted, progress.json()))
}
