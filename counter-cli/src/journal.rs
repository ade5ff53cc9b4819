//! `counter journal`.

use std::path::Path;

use anyhow::Result;
use counter_store::{JournalContents, JournalMode};
use serde_json::json;

use crate::output::{self, Report};

pub fn show(folder: &Path) -> Result<Report> {
    let journal = JournalContents::read(folder)?;
    let mode = journal.mode().map(|mode| match mode {
        JournalMode::Synced => "synced",
        _ => "written",
    });
    let mut report = Report::of_fields([
        (
            "store_id",
            json!(journal.store_id().map(|id| id.to_string())),
        ),
        ("writer", json!(journal.writer().map(|id| id.get()))),
        ("mode", json!(mode)),
        ("in_use", journal.is_in_use().into()),
        ("bytes", journal.bytes().into()),
        ("torn_bytes", journal.torn_bytes().into()),
    ]);
    if let (Some(text), Some(json)) = (&mut report.text, &mut report.json) {
        for (state, deltas) in [
            ("unsent", journal.unsent()),
            ("in_doubt", journal.in_doubt()),
        ] {
            *text += &format!("\n{state}\t{}{}", deltas.len(), output::indented(deltas));
            json[state] = output::keyed("delta", deltas);
        }
    }
    Ok(report)
}
