//! How far the input is stored, and how that is told.

use std::fmt::Display;

use anyhow::Result;
use counter_store::ErrorKind;
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::run::Run;
use crate::{
    arguments::Count,
    failure::{self, Partial},
    output::Report,
    stderr,
};

pub struct Progress {
    /// The last line that is done, by this process or by another that resumed the file.
    pub lines: u64,
    counted: u64,
    /// Present if there is a cap.
    skipped: Option<u64>,
    /// Present if bad lines are skipped.
    bad: Option<u64>,
    /// The lines after those, of which some may be counted.
    pub lines_in_doubt: u64,
    resumes: bool,
}

impl Progress {
    pub fn new(count: &Count) -> Self {
        Self {
            lines: 0,
            counted: 0,
            skipped: count.cap.map(|_| 0),
            bad: count.skip_bad.then_some(0),
            lines_in_doubt: 0,
            resumes: count.resume || count.follow,
        }
    }

    pub fn show(&self) {
        stderr::progress(format_args!("{} lines counted", HumanCount(self.counted)));
    }

    /// Takes note of a run that is stored, but for `skipped` lines. It fails if a bad line ended the run.
    pub fn pass(&mut self, run: Run, skipped: u64) -> Result<()> {
        if let Some((line, error)) = run.first_bad.filter(|_| self.bad == Some(0)) {
            let (line, cause) = (self.lines + line, failure::describe(&error));
            stderr::say(format_args!("the first bad line is line {line}: {cause}"));
        }
        self.bad = self.bad.map(|before| before + run.bad);
        self.skipped = self.skipped.map(|before| before + skipped);
        self.lines += run.lines;
        self.counted += run.events - skipped;
        tracing::debug!(
            progress.lines = self.lines,
            progress.counted = self.counted,
            "counted"
        );
        let Some(error) = run.bad_line else {
            return Ok(());
        };
        let cause = format!("line {}: {error}", self.lines + 1);
        Err(self.failure(cause, ErrorKind::Invalid).into())
    }

    fn json(&self) -> Value {
        let mut json = json!({"counted": self.counted, "lines": self.lines});
        for (field, count) in [("skipped", self.skipped), ("bad", self.bad)] {
            if let Some(count) = count {
                json[field] = count.into();
            }
        }
        json
    }

    pub fn failure(&self, cause: impl Display, kind: ErrorKind) -> Partial {
        let mut message = format!("{cause}; {} lines were counted", self.counted);
        if self.lines > 0 {
            message += &format!(", those up to line {}", self.lines);
        }
        if self.lines_in_doubt > 0 {
            let (from, to) = (self.lines + 1, self.lines + self.lines_in_doubt);
            message += &format!(", and perhaps lines {from} to {to}");
        }
        if let Some(bad @ 1..) = self.bad {
            message += &format!("; {bad} bad lines were skipped");
        }
        if self.resumes {
            message += "; the next run goes on where this one stopped";
        }
        let mut fields = self.json();
        fields["lines_in_doubt"] = self.lines_in_doubt.into();
        let changed = self.counted > 0 || self.lines_in_doubt > 0;
        Partial::new(message, kind, changed, fields)
    }

    pub fn interrupted(&self) -> anyhow::Error {
        self.failure("interrupted", ErrorKind::NotApplied).into()
    }

    pub fn report(&self) -> Report {
        if let Some(skipped @ 1..) = self.skipped {
            stderr::say(format_args!(
                "skipped {skipped} lines, as their caps are spent"
            ));
        }
        if let Some(bad @ 1..) = self.bad {
            stderr::say(format_args!("skipped {bad} bad lines"));
        }
        Report::new(self.counted, self.json())
    }
}
