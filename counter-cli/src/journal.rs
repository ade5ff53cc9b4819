//! `counter journal` and `counter drain`, and the draining that comes before other commands.

use std::path::Path;

use anyhow::{Result, bail};
use counter_store::{Drained, JournalContents, JournalMode, WriteBehind};
use serde_json::json;

use crate::{
    arguments::StoreCommand,
    options::Stack,
    output::{self, Output, Report},
    stderr,
    store::{Purpose, Store},
};

pub fn show(folder: &Path, output: &mut Output) -> Result<Report> {
    let journals = JournalContents::read_all(folder)?;
    if journals.is_empty() {
        stderr::say(format_args!("{} holds no journal", folder.display()));
    }
    for journal in &journals {
        describe(journal).print(output)?;
    }
    Ok(Report::default())
}

fn describe(journal: &JournalContents) -> Report {
    let mode = match journal.mode() {
        JournalMode::Synced => "synced",
        _ => "written",
    };
    let mut report = Report::of_fields([
        ("journal", json!(journal.path().display().to_string())),
        ("store_id", json!(journal.store_id().to_string())),
        ("place", json!(journal.place())),
        ("writer", json!(journal.writer().get())),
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
    report
}

pub async fn drain(store: &Store, options: &Stack, anyway: bool) -> Result<Report> {
    let drained = match anyway {
        true => WriteBehind::drain_anyway(&store.counters, options.recovery()).await?,
        false => WriteBehind::drain(&store.counters, options.recovery()).await?,
    };
    require_none_withheld(&drained)?;
    Ok(Report::of_fields([
        ("applied", drained.applied.into()),
        ("in_use", drained.in_use.into()),
    ]))
}

fn require_none_withheld(drained: &Drained) -> Result<()> {
    if !drained.withheld.is_empty() {
        bail!(Vec::from_iter(drained.withheld.iter().map(|it| it.message())).join("; "));
    }
    Ok(())
}

/// Whether the command is to be preceded by [`drain_first`]. A mistyped folder fails here, before
/// the store is opened.
pub fn needs_draining(command: &StoreCommand, options: &Stack) -> Result<bool> {
    let adds = matches!(command.purpose(), Purpose::Add(_) | Purpose::Count(_));
    // Write-behind recovers the folder as it opens.
    if (adds && options.write_behind.is_some()) || matches!(command, StoreCommand::Drain { .. }) {
        return Ok(false);
    }
    let Some(folder) = &options.journal else {
        return Ok(command.waits_for_writers() || command.depends_on_values());
    };
    if folder.exists() {
        return Ok(true);
    }
    // The environment may be that of a service which has yet to start.
    if options.journal_is_typed {
        bail!(
            "{} is not a journal's folder; check the path",
            folder.display()
        );
    }
    stderr::say(format_args!(
        "warning: COUNTER_JOURNAL names {}, which holds no journal",
        folder.display()
    ));
    Ok(false)
}

/// Stores what dead processes left. Whoever types a folder wants all of it stored.
pub async fn drain_first(store: &Store, options: &Stack, command: &StoreCommand) -> Result<()> {
    let drained = match WriteBehind::drain(&store.counters, options.recovery()).await {
        // An account that may only read must still be able to.
        Err(error) if options.journal.is_none() && !command.waits_for_writers() => {
            stderr::say(format_args!(
                "warning: a dead process's adds are not stored: {}",
                error.message()
            ));
            return Ok(());
        }
        drained => drained?,
    };
    if options.journal_is_typed {
        require_none_withheld(&drained)?;
        if drained.in_use > 0 && command.purpose() == Purpose::Read {
            stderr::say(format_args!(
                "warning: a journal in the folder is in use, so its adds show only once its owner has flushed them"
            ));
        }
    }
    for error in &drained.withheld {
        stderr::say(format_args!("warning: {}", error.message()));
    }
    Ok(())
}
