//! Opens a store on a real disk, and recovers the journals that dead processes left in its folder.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use counter_core::{Counters, Durability, Error, ErrorKind, Result, protocol::TokioClock};
use futures_util::future::BoxFuture;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    JournalMode, WriteBehind, WriteBehindConfig,
    clean::MokaCache,
    close::Ending,
    heartbeat::origin,
    journal::{
        DiskJournal, Folder, Slot, Watchdog, Withheld, blocking, failure, require_journals_folder,
    },
    open::{lane, start},
    parts::Parts,
    ports::{JournalFile, Ports},
    shared::{Shared, tell},
};

/// An open store looks for the journals of dead processes once in this many heartbeats.
const HEARTBEATS_A_SWEEP: u32 = 5;
const LEAVER_POLL: Duration = Duration::from_millis(5);

/// What [`WriteBehind::drain`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Drained {
    /// Journals whose counts are now stored.
    pub applied: u64,
    /// Journals of running processes, which flush by themselves.
    pub in_use: u64,
    /// For each journal that needs the operator's word, the reason.
    pub withheld: Vec<Error>,
}

/// The journals of one folder, and the store that they are for.
struct Journals {
    folder: Folder,
    backing: Counters,
    config: WriteBehindConfig,
    /// By slot. Each is reported once.
    withheld: BTreeMap<PathBuf, Error>,
}

/// What a slot turned out to hold.
enum Found {
    Recovered(WriteBehind),
    InUse,
    Withheld(Error),
}

impl WriteBehind {
    /// Takes a slot in the journals' folder, recovers the journals that dead processes left there,
    /// and starts flushing in the background of the current Tokio runtime. Closing this store closes
    /// `backing` too.
    ///
    /// A journal that needs [the operator's word](Self::drain_anyway) is left whole, logged as an
    /// error and counted in the statistics.
    ///
    /// # Errors
    /// If a setting is invalid; if `backing` does not answer, or cannot take flushes; if the folder
    /// cannot be written; or if a journal in it is damaged or a copy of one that has been applied, in
    /// which case that is left as it is.
    pub async fn open(backing: Counters, config: WriteBehindConfig) -> Result<Self> {
        open_here(backing, config).await
    }

    /// Stores what dead processes left in the configuration's folder, and removes their journals. It
    /// creates no folder, and leaves `backing` open.
    ///
    /// # Errors
    /// As [`open`](Self::open); if a folder that is named does not exist; or if the counts cannot be
    /// stored, in which case they stay in their journal.
    pub async fn drain(backing: &Counters, config: WriteBehindConfig) -> Result<Drained> {
        drain(backing, config).await
    }

    /// As [`drain`](Self::drain), with the operator's word that every journal there belongs in this
    /// store. It also applies one that was written for another place or store; one that is older than
    /// the store's memory of closed writers; one whose writer was retired before its counters were set
    /// or recounted; and what can be read of a damaged one, of which it keeps a copy.
    ///
    /// # Errors
    /// As `drain`.
    pub async fn drain_anyway(
        backing: &Counters,
        mut config: WriteBehindConfig,
    ) -> Result<Drained> {
        config.has_operators_word = true;
        drain(backing, config).await
    }
}

/// Boxed, so that it is compiled in this crate and not in the application's.
fn open_here(
    backing: Counters,
    config: WriteBehindConfig,
) -> BoxFuture<'static, Result<WriteBehind>> {
    Box::pin(open(backing, config))
}

async fn open(backing: Counters, config: WriteBehindConfig) -> Result<WriteBehind> {
    let runtime = runtime()?;
    config.validate()?;
    let Some(folder) = folder(&backing, &config)? else {
        return launch(&backing, &config, None).await;
    };
    let folder = folder.map_err(|cause| no_folder("the state folder", cause))?;
    let mut journals = Journals::new(folder, backing, config).await;
    let mut own = None;
    for slot in journals.occupied().await {
        match journals.recover(&slot).await? {
            Found::Recovered(store) if own.is_none() => own = Some(store),
            Found::Recovered(store) => finish_or_warn(store).await,
            Found::InUse => {}
            Found::Withheld(error) => journals.withhold(slot, error),
        }
    }
    let store = match own {
        Some(store) => store,
        None => journals.start_new().await?,
    };
    journals.show_in(&store.parts.shared);
    runtime.spawn(lane(&store.parts, |parts| journals.sweep_for_ever(parts)));
    Ok(store)
}

async fn drain(backing: &Counters, config: WriteBehindConfig) -> Result<Drained> {
    runtime()?;
    config.validate()?;
    let mut drained = Drained::default();
    // A user without a state folder has left no journal in one.
    let Some(Ok(folder)) = folder(backing, &config)? else {
        return Ok(drained);
    };
    if config.journal.is_some() {
        require_journals_folder(&folder)?;
    }
    let journals = Journals::new(folder, backing.clone(), config).await;
    let mut failed = Ok(());
    for slot in journals.occupied().await {
        let outcome = match journals.recover(&slot).await {
            Ok(Found::Recovered(store)) => store
                .end(Ending::Drained)
                .await
                .map(|()| drained.applied += 1),
            Ok(Found::InUse) => {
                drained.in_use += 1;
                continue;
            }
            Ok(Found::Withheld(error)) => {
                drained.withheld.push(error);
                continue;
            }
            Err(error) => Err(error),
        };
        // One damaged journal must not hold the others up.
        failed = failed.and(outcome);
    }
    failed.map(|()| drained)
}

fn runtime() -> Result<Handle> {
    Handle::try_current()
        .map_err(|_| Error::invalid("write-behind must be opened inside a Tokio runtime"))
}

/// `None` if the store is to have no journal.
fn folder(backing: &Counters, config: &WriteBehindConfig) -> Result<Option<io::Result<Folder>>> {
    if let Some(path) = &config.journal {
        return Ok(Some(Folder::named(path)));
    }
    let is_volatile = backing.guarantee().durability() == Durability::Volatile;
    if is_volatile || config.journal_mode == Some(JournalMode::None) {
        return Ok(None);
    }
    Ok(Some(Folder::default_for(
        backing.store().records()?.store_id()?,
    )))
}

fn no_folder(folder: &str, cause: io::Error) -> Error {
    let message = format!(
        "cannot keep a journal in {folder}: {cause}; it needs a directory that this process can write \
         to. Name one (`journal`, COUNTER_JOURNAL or --journal), or accept that a crash loses counts \
         (`journal_mode`, COUNTER_JOURNAL_MODE or --journal-mode, set to none)"
    );
    Error::invalid(message).with_source(cause)
}

async fn launch(
    backing: &Counters,
    config: &WriteBehindConfig,
    journal: Option<(&Folder, Slot)>,
) -> Result<WriteBehind> {
    let (folder, slot) = journal.unzip();
    let ports = Ports {
        backing: Arc::clone(backing.store()),
        journal: slot.map(|slot| Arc::new(DiskJournal::in_slot(slot)) as Arc<dyn JournalFile>),
        clock: TokioClock::default(),
        clean: Arc::new(MokaCache::new(config.cached_keys)),
        token_prefix: format!("write-behind:{}:", Uuid::new_v4().simple()),
        seed: Uuid::new_v4().as_u64_pair().1,
        origin: Some(origin(config, folder)),
    };
    let (store, lanes) = start(ports, config.clone(), true).await?;
    for lane in lanes {
        tokio::spawn(lane);
    }
    if let Some(journal) = &store.parts.journal {
        let watchdog = Watchdog::start(Arc::clone(journal), Arc::clone(&store.parts.shared.ledger));
        let watchdog = watchdog.map_err(|cause| failure(&journal.file.place(), "watch", cause))?;
        tokio::spawn(lane(&store.parts, async move |_| {
            let _until_the_store_stops = watchdog;
            std::future::pending().await
        }));
    }
    Ok(store)
}

/// Counts that cannot be stored now stay in their journal for the next sweep.
async fn finish_or_warn(store: WriteBehind) {
    if let Err(error) = store.end(Ending::Drained).await {
        tracing::warn!(%error, "the journal of a dead process is not wholly stored");
    }
}

impl Journals {
    /// Waits for stores that this process has just dropped, so that it reads their adds.
    async fn new(folder: Folder, backing: Counters, config: WriteBehindConfig) -> Self {
        let leavers_gone = async {
            while folder.has_leavers() {
                sleep(LEAVER_POLL).await;
            }
        };
        let _ = timeout(config.deadline, leavers_gone).await;
        Self {
            folder,
            backing,
            config,
            withheld: BTreeMap::new(),
        }
    }

    async fn occupied(&self) -> Vec<PathBuf> {
        let folder = self.folder.clone();
        blocking(move || Ok(folder.occupied()))
            .await
            .unwrap_or_default()
    }

    async fn start_new(&self) -> Result<WriteBehind> {
        let folder = self.folder.clone();
        let slot = blocking(move || folder.take_empty()).await;
        let slot =
            slot.map_err(|cause| no_folder(&self.folder.path.display().to_string(), cause))?;
        launch(&self.backing, &self.config, Some((&self.folder, slot))).await
    }

    async fn recover(&self, path: &Path) -> Result<Found> {
        let (folder, slot) = (self.folder.clone(), path.to_owned());
        let slot = match blocking(move || folder.take_abandoned(&slot)).await {
            Ok(Some(slot)) => slot,
            Ok(None) => return Ok(Found::InUse),
            Err(cause) => {
                let is_anothers = cause.kind() == io::ErrorKind::PermissionDenied;
                let error = failure(&path.display().to_string(), "open", cause);
                return if is_anothers {
                    Ok(Found::Withheld(error))
                } else {
                    Err(error)
                };
            }
        };
        match launch(&self.backing, &self.config, Some((&self.folder, slot))).await {
            Err(error) if Withheld::caused(&error) => Ok(Found::Withheld(error)),
            launched => launched.map(Found::Recovered),
        }
    }

    fn withhold(&mut self, slot: PathBuf, error: Error) {
        tell(&error, true);
        self.withheld.insert(slot, error);
    }

    fn show_in(&self, shared: &Shared) {
        let (mut health, count) = (shared.health.lock(), self.withheld.len() as u64);
        if std::mem::replace(&mut health.withheld_journals, count) < count {
            health.last_error = self.withheld.values().next().cloned();
        }
    }

    /// A process that dies may never be started again, while others on its machine go on.
    async fn sweep_for_ever(mut self, parts: Arc<Parts>) {
        loop {
            sleep(HEARTBEATS_A_SWEEP * self.config.heartbeat_interval).await;
            let mut slots = self.occupied().await;
            self.withheld.retain(|slot, _| slots.contains(slot));
            // Locking a withheld journal again would only keep it from the store that it is for.
            slots.retain(|slot| !self.withheld.contains_key(slot));
            for slot in slots {
                match self.recover(&slot).await {
                    Ok(Found::Recovered(store)) => finish_or_warn(store).await,
                    Ok(Found::InUse) => {}
                    Ok(Found::Withheld(error)) => self.withhold(slot, error),
                    Err(error) if error.kind() == ErrorKind::Invalid => self.withhold(slot, error),
                    Err(error) => tracing::debug!(%error, "a journal waits for the next sweep"),
                }
            }
            self.show_in(&parts.shared);
        }
    }
}
