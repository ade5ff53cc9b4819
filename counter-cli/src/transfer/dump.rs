//! `counter dump` and `counter restore`.

use std::{
    fs::File,
    io::{self, Seek},
    path::Path,
};

use anyhow::{Context, Result};
use counter_store::{Config, SqlStore};

use crate::{
    bottom::Bottom,
    output::{Output, Report},
    stderr,
    store::Store,
    text,
};

pub async fn dump(store: &Store, anyway: bool, output: &mut Output) -> Result<Report> {
    let writers = store.counters.writers().await?;
    for writer in writers.iter().filter(|it| !it.holds().is_empty()) {
        stderr::say(format_args!(
            "warning: {writer} holds units of caps, which the dump counts as spent"
        ));
    }
    for writer in store.bottom.dump(output.raw(), anyway).await?.unflushed {
        stderr::say(format_args!(
            "warning: {writer} did not flush, so the dump may lack its latest adds"
        ));
    }
    Ok(Report::default())
}

pub async fn restore(config: &Config, path: &Path) -> Result<Report> {
    let restored = if path == Path::new("-") {
        Bottom::restore(config, text::decoded(io::stdin())?).await?
    } else {
        let mut file =
            File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        // A file can be read twice, so a bad one need not leave a store half made.
        if file.metadata()?.is_file() {
            SqlStore::check_dump(text::decoded(&file)?)?;
            file.rewind()?;
        }
        Bottom::restore(config, text::decoded(file)?).await?
    };
    stderr::say(format_args!(
        "the dump is now a new store, with an id of its own"
    ));
    Ok(Report::of_fields([
        ("counters", restored.counters.into()),
        ("members", restored.members.into()),
        ("tokens", restored.tokens.into()),
        ("reservations", restored.reservations.into()),
        ("pending_adds", restored.pending.into()),
    ]))
}
