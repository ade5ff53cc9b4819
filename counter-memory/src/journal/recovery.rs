//! Opens a journal: rebuilds the ledger from it, or starts a new one.

use std::sync::Arc;

use counter_core::{
    Error, Key, Result, Retirement, StoreId,
    settle::{Chunk, Disposition, Settlement, Standing, WriterId},
};
use tokio::sync::Notify;

use super::{
    lane::Journal,
    refusal::{Withheld, behind, copied, failure, unreadable},
    replay::{Replayed, replay},
};
use crate::{
    JournalMode, WriteBehindConfig,
    backing::{Backing, TakenBack, dropped},
    frozen::Deltas,
    ledger::Ledger,
    ports::JournalFile,
    records::{Contents, Notes, Tail, tag},
};

/// What recovery has found that the user must be told.
#[derive(Default)]
pub(crate) struct News {
    /// What the last stored chunk dropped, which its sender may not have lived to report.
    pub(crate) dropped: Deltas,
    pub(crate) taken_back: Option<TakenBack>,
    pub(crate) damage: Option<Error>,
}

/// The file is not touched until it has been found good.
#[tracing::instrument(name = "recover_journal", skip_all)]
pub(crate) async fn recover(
    file: Arc<dyn JournalFile>,
    backing: &Backing,
    standing: &Standing,
    config: &WriteBehindConfig,
    new_ledger: impl FnOnce(WriterId, u64) -> Ledger,
) -> Result<(Ledger, Journal, News)> {
    let (name, store) = (file.place(), backing.store_id()?);
    let bytes = file.read().await;
    let bytes = bytes.map_err(|cause| failure(&name, "read", cause))?;
    let contents = bytes
        .as_deref()
        .map(|it| Contents::parse(it, config.has_operators_word));
    let contents = contents
        .transpose()
        .map_err(|why| unreadable(&name, &why))?;

    let (mut ledger, mut news) = match &contents {
        None => (new_ledger(backing.open_writer().await?, 0), News::default()),
        Some(contents) => {
            let recovery = Recovery {
                name: &name,
                contents,
                notes: contents.notes(),
                ledger: new_ledger(contents.header.writer, contents.header.confirmed),
                backing,
                config,
            };
            recovery.check_place(store, &standing.place)?;
            let news = recovery.catch_up(store).await?;
            (recovery.ledger, news)
        }
    };
    let is_new = contents.is_none();
    let (generation, cut_bytes, has_damage) = contents.map_or((0, 0, false), |it| {
        (it.header.generation, it.torn_bytes as u64, it.has_damage)
    });
    if let Some(bytes) = bytes.filter(|_| has_damage) {
        let copy = file.keep_damaged(bytes).await;
        let copy = copy.map_err(|cause| failure(&name, "keep a copy of", cause))?;
        news.damage = Some(Error::invalid(format!(
            "a part of the journal {name} is damaged, and any counts in that part are not \
             stored; the rest is applied, and the whole file is kept as {copy}"
        )));
    }

    let journal = Journal {
        file,
        mode: config.journal_mode.unwrap_or_default(),
        cut_bytes,
        wake: Arc::new(Notify::new()),
        clock: backing.clock.clone(),
        deadline: config.deadline,
    };
    let wake = Arc::clone(&journal.wake);
    ledger.attach_journal(Tail::new(config, store, generation, standing, wake));
    // The rewrite cuts a torn tail, and syncs chunks that the last process had only written.
    if let Some(job) = ledger.next_journal_job()
        && let Err(error) = journal.write(&ledger, job).await
    {
        if is_new {
            // Otherwise every barrier would name this writer as dead.
            let _ = backing
                .retire_writer(ledger.writer(), Retirement::Release)
                .await;
        }
        return Err(error);
    }
    if cut_bytes > 0 && !has_damage {
        tracing::warn!(journal = name, bytes = cut_bytes, "cut a torn tail");
    }
    Ok((ledger, journal, news))
}

struct Recovery<'a> {
    name: &'a str,
    contents: &'a Contents<'a>,
    notes: Notes,
    ledger: Ledger,
    backing: &'a Backing,
    config: &'a WriteBehindConfig,
}

impl Recovery<'_> {
    fn needs_operators_word(&self, why: &str) -> Result<()> {
        match self.config.has_operators_word {
            true => Ok(()),
            false => Err(Withheld::because(self.name, why)),
        }
    }

    /// A copy of a database has the original's id and writers, and only its place tells them apart.
    fn check_place(&self, store: StoreId, place: &str) -> Result<()> {
        let own = self.contents.header.store;
        match &self.notes.place {
            _ if own != store => self
                .needs_operators_word(&format!("belongs to the store {own}, and this is {store}")),
            Some(own) if own != place => self.needs_operators_word(&format!(
                "was written for {own}, and this store is at {place}"
            )),
            _ => Ok(()),
        }
    }

    /// Replays the journal as far as the store lacks it, and settles the last process's holds.
    async fn catch_up(&self, store: StoreId) -> Result<News> {
        let (writer, confirmed) = (self.contents.header.writer, self.notes.confirmed);
        let is_own = self.contents.header.store == store;
        let answer = match is_own {
            true => {
                self.backing
                    .settle(&Chunk::new(writer, 0, Vec::new(), Vec::new())?)
                    .await?
            }
            // A writer of the same id here would be somebody else.
            false => Settlement::new(Disposition::Fenced, confirmed, Vec::new(), Vec::new()),
        };
        let mark = answer.mark();
        let replayed = replay(self.contents, &self.ledger, mark.max(confirmed));
        let Replayed { last, last_stored } = replayed.map_err(|why| unreadable(self.name, &why))?;
        if mark > last {
            return Err(behind(self.name, writer, last, mark));
        }
        let mut news = News {
            taken_back: TakenBack::between(writer, mark, confirmed),
            ..News::default()
        };
        let mut last_stored = last_stored.filter(|_| is_own && mark >= confirmed);
        if (last_stored.as_ref().zip(answer.tag())).is_some_and(|(own, stored)| stored != tag(own))
        {
            return Err(copied(self.name));
        }
        let mut goes_on = answer.disposition() == Disposition::Skipped && news.taken_back.is_none();
        if !goes_on && is_own && self.backing.partitions.is_some() {
            goes_on = self.list_again(mark, &mut last_stored).await?;
            // The next flush tells of a loss.
            news.taken_back = None;
        }
        if let Some(deltas) = last_stored {
            let chunk = Chunk::new(writer, mark, deltas, Vec::new())?;
            news.dropped = dropped(&chunk, &self.backing.settle(&chunk).await?);
        }
        // Whether their rows are still locked is for the store to say again.
        self.ledger.release(&[]);
        if goes_on {
            self.end_holds().await?;
        } else {
            self.move_on(&answer, &mut news).await?;
        }
        Ok(news)
    }

    /// Queues the return of the last process's holds. Without proof that the journal has every
    /// spend they are charged instead, before a rewrite can make the file look whole.
    async fn end_holds(&self) -> Result<()> {
        let (keys, writer) = (self.ledger.account_keys(), self.ledger.writer());
        // A volume that crashed can lose unsynced records and leave no trace, with no reboot.
        let is_synced = self.contents.header.mode == JournalMode::Synced || self.notes.is_sealed;
        if (!is_synced || self.contents.has_damage) && !keys.is_empty() {
            let holds = self
                .backing
                .retire_writer(writer, Retirement::Charge)
                .await?
                .len();
            tracing::warn!(%writer, holds, "the journal may have lost spends; its holds are charged");
        }
        for part in keys.chunks(self.config.chunk_keys) {
            self.ledger.cut(part);
        }
        Ok(())
    }

    /// For a writer that is retired, unknown, or ahead of a store that was restored.
    async fn move_on(&self, answer: &Settlement, news: &mut News) -> Result<()> {
        let (ledger, writer) = (&self.ledger, self.ledger.writer());
        ledger.fail_attempt(false);
        ledger.end_holds(answer.disposition() == Disposition::Charged && news.taken_back.is_none());
        let keys = ledger.unconfirmed_keys();
        if self.check_standing(&keys).await? {
            news.taken_back = None;
        }
        let next = match self.backing.succeed(writer, answer).await? {
            Some(next) => next,
            None if keys.is_empty() => self.backing.open_writer().await?,
            None => return Err(copied(self.name)),
        };
        ledger.change_writer(next);
        Ok(())
    }

    /// Has a partitioned store list the writer again, as only this id's marks tell which partitions have
    /// a chunk. False if the store has forgotten it and it has nothing to send, so that a new id will do.
    async fn list_again(&self, mark: u64, last_stored: &mut Option<Deltas>) -> Result<bool> {
        let mut keys = self.ledger.unconfirmed_keys();
        if mark > self.notes.confirmed {
            // That chunk has been claimed, but some partitions may still lack their parts.
            keys.extend(last_stored.iter().flatten().map(|(key, _)| key.clone()));
        }
        if self.check_standing(&keys).await? && keys.is_empty() {
            *last_stored = None;
            return Ok(false);
        }
        let opening = Chunk::new(self.ledger.writer(), 0, Vec::new(), Vec::new())?.opening_writer();
        // A listed writer keeps its marks. If they have just been forgotten, that chunk would count twice.
        if self.backing.settle(&opening).await?.mark() != mark {
            *last_stored = None;
        }
        Ok(true)
    }

    /// Withholds the journal if its adds to these keys may count twice. Tells whether the store may have
    /// forgotten its writer.
    async fn check_standing(&self, keys: &[Key]) -> Result<bool> {
        let (writer, since) = (self.ledger.writer(), self.notes.since);
        let standing = self.backing.standing(writer, keys, since).await?;
        let is_forgotten = standing.forgotten_until.is_some_and(|until| since <= until);
        if is_forgotten && !keys.is_empty() {
            self.needs_operators_word(
                "is older than the store's memory of closed writers, and may have been applied",
            )?;
        }
        if let Some(key) = standing.overwritten.first() {
            self.needs_operators_word(&format!(
                "is that of writer {writer}, which is retired or unknown, and {key} has been set or recounted since, or may have been removed"
            ))?;
        }
        Ok(is_forgotten)
    }
}
