//! Opens a journal: rebuilds the ledger from it, or starts a new one.

use std::sync::Arc;

use counter_core::{
    Error, Result, Retirement,
    settle::{Chunk, WriterId},
};
use tokio::sync::Notify;

use super::{
    Journal, Tail, failure,
    format::{Contents, Unreadable},
    replay::{Replayed, replay},
};
use crate::{
    JournalMode, WriteBehindConfig,
    backing::Backing,
    ledger::{Deltas, Ledger},
    protocol::JournalFile,
};

const START_AFRESH: &str = "to go on without the counts in it, move it away";

pub(crate) struct Recovered {
    pub(crate) ledger: Ledger,
    pub(crate) journal: Journal,
    /// What the last stored chunk dropped, which its sender may not have lived to report.
    pub(crate) dropped: Deltas,
}

/// The file is not touched until it has been found good.
#[tracing::instrument(name = "recover_journal", skip_all)]
pub(crate) async fn recover(
    file: Arc<dyn JournalFile>,
    backing: &Backing,
    config: &WriteBehindConfig,
    new_ledger: impl FnOnce(WriterId, u64) -> Ledger,
) -> Result<Recovered> {
    let (place, boot) = (file.place(), file.boot());
    let store = backing.store_id().await?;
    let bytes = file.read().await;
    let bytes = bytes.map_err(|cause| failure(&place, "read", cause))?;
    let contents = bytes.as_deref().map(Contents::parse).transpose();
    let contents = contents.map_err(|why| unreadable(&place, &why))?;

    let (mut ledger, dropped) = match &contents {
        None => (new_ledger(backing.open_writer().await?, 0), Vec::new()),
        Some(Contents { header, .. }) if header.store != store => {
            return Err(Error::invalid(format!(
                "the journal {place} belongs to the store {}, and this is {store}; open it with \
                 its own database, or give this one another directory",
                header.store
            )));
        }
        Some(contents) => {
            let ledger = new_ledger(contents.header.writer, contents.header.confirmed);
            let (dropped, written_in) = catch_up(contents, &ledger, backing, &place).await?;
            // Whether their rows are still locked is for the store to say again.
            ledger.release(&[]);
            let was_running = boot.is_some() && boot == written_in && contents.torn_bytes == 0;
            let is_whole = was_running || contents.header.mode == JournalMode::Synced;
            end_holds(&ledger, backing, config, is_whole).await?;
            (ledger, dropped)
        }
    };
    let generation = contents.as_ref().map_or(0, |it| it.header.generation);
    let cut_bytes = contents.map_or(0, |it| it.torn_bytes as u64);
    drop(bytes);

    let journal = Journal {
        file,
        mode: config.journal_mode.unwrap_or_default(),
        cut_bytes,
        wake: Arc::new(Notify::new()),
        clock: backing.clock.clone(),
        deadline: config.deadline,
    };
    let wake = Arc::clone(&journal.wake);
    ledger.attach_journal(Tail::new(config, store, generation, boot, wake));
    // The rewrite cuts a torn tail, and syncs chunks that the last process had only written.
    if let Some(job) = ledger.next_journal_job() {
        journal.write(&ledger, job).await?;
    }
    if cut_bytes > 0 {
        tracing::warn!(journal = place, bytes = cut_bytes, "cut a torn tail");
    }
    Ok(Recovered {
        ledger,
        journal,
        dropped,
    })
}

/// Queues the return of the last process's holds. If acknowledged spends may be missing from the
/// journal, the holds are charged instead, before a rewrite can make the file look whole.
async fn end_holds(
    ledger: &Ledger,
    backing: &Backing,
    config: &WriteBehindConfig,
    is_whole: bool,
) -> Result<()> {
    let keys = ledger.account_keys();
    if !is_whole && !keys.is_empty() {
        let writer = ledger.writer();
        let holds = backing
            .retire_writer(writer, Retirement::Charge)
            .await?
            .len();
        tracing::warn!(%writer, holds, "the journal may have lost spends; its holds are charged");
    }
    for part in keys.chunks(config.chunk_keys) {
        ledger.cut(part);
    }
    Ok(())
}

/// Returns what the last stored chunk dropped, and the boot that wrote the file.
async fn catch_up(
    contents: &Contents<'_>,
    ledger: &Ledger,
    backing: &Backing,
    place: &str,
) -> Result<(Deltas, Option<u128>)> {
    let writer = contents.header.writer;
    let probe = Chunk::new(writer, 0, Vec::new(), Vec::new())?;
    let mark = backing.settle(&probe).await?.mark();

    let Replayed {
        last,
        last_stored,
        boot,
    } = replay(contents, ledger, mark).map_err(|why| unreadable(place, &why))?;
    if mark > last {
        return Err(Error::invalid(format!(
            "the journal {place} is behind the store: it ends at flush {last} of writer {writer}, \
             and the store has flush {mark}. It is an old copy or has lost its end, and replaying \
             it would count twice; put the current journal back or, {START_AFRESH}"
        )));
    }
    let Some(deltas) = last_stored else {
        return Ok((Vec::new(), boot));
    };
    let chunk = Chunk::new(writer, mark, deltas, Vec::new())?;
    let settlement = backing.settle(&chunk).await?;
    Ok((crate::backing::dropped(&chunk, &settlement), boot))
}

pub(super) fn unreadable(place: &str, why: &Unreadable) -> Error {
    Error::invalid(match why {
        Unreadable::NotAJournal => {
            format!("{place} is not a journal, or its start is damaged; {START_AFRESH}")
        }
        Unreadable::Format(format) => format!(
            "the journal {place} has format {format}, which this version cannot read; open it \
             with the version that wrote it or, {START_AFRESH}"
        ),
        Unreadable::Usurped => format!(
            "the journal {place} was in use while another process flushed as the same writer, so \
             nothing tells which of its counts are stored; {START_AFRESH}"
        ),
        Unreadable::Damaged(offset) => format!(
            "the journal {place} is damaged at or after byte {offset}, in a part that had been \
             synced; check its disk and, {START_AFRESH}"
        ),
    })
}
