//! The calls that are a transaction or a query of their own, and share none with other callers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    Database, Session, Step, Wait,
    doubt::{Doubt, commit_on},
    erasure,
    expiry::{self, ROUND_RESERVATIONS},
    folding::Folder,
    loading::load,
    membership::Membership,
    merging,
    retaining::Retaining,
    retry::Context,
    settle::{Delivery, settle},
    writers::{self, Retiring},
};
use crate::{
    Batch, Entry, Error, Key, Laggards, Maintenance, Merged, OpenReservation, Partitions, Ranges,
    Records, ReservationStats, Result, Retention, Retirement, Scan, Scanner, Selection, Stats,
    StoreId, TokenUse, Writer, Writers,
    feed::Feeds,
    limits::{BATCH_OPERATIONS, MEMBER_BYTES, check_name, check_rows, check_text},
    protocol::{AnyClock, barrier},
    rules::{Effects, Wanted},
    settle::{Chunk, Settlement, Standing, WriterId},
    sorted::sorted,
};

const TIME_FOR_A_KEY: Duration = Duration::from_millis(1);
/// The most silent writers that one round of maintenance retires.
const ROUND_WRITERS: usize = 100;
/// The most names and periods that one query finds. Each is a round trip.
const PAGE_SELECTIONS: usize = 50;

/// All of a store but its batches and reads. Exempt from the compatibility promise.
pub struct Transactions {
    pub(super) context: Context,
    retire_after: Option<Duration>,
    closed: AtomicBool,
    folder: Folder,
    retention: Vec<Retaining>,
    reservations: Mutex<Option<ReservationStats>>,
}

impl Transactions {
    /// Maintenance retires the writers that have been silent for `retire_after`.
    pub fn new(
        database: Arc<dyn Database>,
        clock: AnyClock,
        deadline: Duration,
        retire_after: Option<Duration>,
    ) -> Self {
        Self {
            context: Context {
                database,
                clock,
                deadline,
                refusing: Arc::default(),
            },
            retire_after,
            closed: AtomicBool::new(false),
            folder: Folder::default(),
            retention: Vec::new(),
            reservations: Mutex::default(),
        }
    }

    /// Has maintenance carry out these rules too.
    #[must_use]
    pub fn with_retention(self, rules: &[Retention]) -> Self {
        let retention = rules.iter().cloned().map(Retaining::new).collect();
        Self { retention, ..self }
    }

    /// Refuses every later call.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
    }

    /// Fails once it is closed.
    pub fn check_open(&self) -> Result<()> {
        match self.closed.load(Ordering::Acquire) {
            true => Err(Error::closed()),
            false => Ok(()),
        }
    }

    /// Folds every pending add that was committed before now, and tells of any that were dropped.
    pub async fn flush(&self) -> Result<()> {
        let folded = async {
            self.folder.fold_all(&self.context).await?;
            self.folder.tell_dropped()
        };
        self.call(folded).await
    }

    /// Folds the pending adds of the counters that nobody keeps locked.
    pub async fn fold(&self) -> Result<()> {
        self.call(self.folder.pass(&self.context, &mut None))
            .await
            .map(drop)
    }

    /// Counts the reservations again, for the statistics.
    pub async fn count_reservations(&self) -> Result<()> {
        let counts = self
            .query(|| self.context.database.count_reservations())
            .await?;
        *self.reservations.lock() = counts;
        Ok(())
    }

    /// The statistics of reservations and of pending adds.
    pub fn stats(&self) -> Stats {
        Stats {
            reservations: *self.reservations.lock(),
            pending: Some(self.folder.stats()),
            ..Stats::default()
        }
    }

    async fn expire_reservations(&self, cleared: &mut Maintenance) -> Result<()> {
        let due = self
            .query(|| self.context.database.keys_with_due(ROUND_RESERVATIONS))
            .await?;
        let (is_full, keys) = (due.len() == ROUND_RESERVATIONS, sorted(due.into_iter()));
        if !keys.is_empty() {
            let expired = (self.context).repeat(&keys[..], |on, it| expiry::expire(on, it).boxed());
            cleared.reservations = self.call(expired).await? as u64;
            cleared.unfinished |= is_full && cleared.reservations > 0;
        }
        Ok(())
    }

    pub(super) async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = match self.check_open() {
            Ok(()) => call.await,
            Err(closed) => Err(closed),
        };
        answer.map_err(|error| match error.is_overdrawn() {
            // Write-behind expects these, and tries again with a new hold.
            true => error,
            false => self.context.database.explain(error),
        })
    }

    async fn query<T, F: Future<Output = Step<T>>>(&self, query: impl FnMut() -> F) -> Result<T> {
        self.call(self.context.query(query)).await
    }
}

#[async_trait]
impl Scanner for Transactions {
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.query(|| self.context.database.scan(scan)).await
    }
}

#[async_trait]
impl Records for Transactions {
    fn store_id(&self) -> Result<StoreId> {
        let id = self.context.database.store_id();
        id.ok_or_else(|| Error::unsupported("stand behind a cache or a journal"))
    }

    fn partitions(&self) -> Option<Partitions> {
        self.context.database.partitions()
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        Batch::new().token(token).validate()?;
        self.call(self.context.repeat(token, |on, it| look_up(on, it).boxed()))
            .await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.call(self.context.repeat(tokens, |on, it| forget(on, it).boxed()))
            .await
    }

    async fn has_member(&self, keys: &[Key], member: &str) -> Result<Vec<bool>> {
        self.check_open()?;
        check_text("member", member, MEMBER_BYTES)?;
        let mut found = Vec::with_capacity(keys.len());
        for keys in keys.chunks(BATCH_OPERATIONS) {
            let asked = Membership { keys, member };
            let answers = self.context.repeat(&asked, |on, it| it.find(on).boxed());
            found.append(&mut self.call(answers).await?);
        }
        Ok(found)
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Result<Vec<String>> {
        check_rows(limit)?;
        if !after.is_empty() {
            check_text("member", after, MEMBER_BYTES)?;
        }
        self.query(|| self.context.database.list_members(key, after, limit))
            .await
    }

    async fn erase_member(&self, member: &str, name: Option<&str>) -> Result<u64> {
        check_text("member", member, MEMBER_BYTES)?;
        check_name(name)?;
        self.call(erasure::erase(&self.context, member, name)).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Result<Vec<OpenReservation>> {
        check_name(name)?;
        check_rows(limit)?;
        self.query(|| self.context.database.list_reservations(name, after, limit))
            .await
    }

    async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>> {
        check_name(name)?;
        let (database, mut found) = (&self.context.database, Vec::new());
        loop {
            let page = self
                .query(|| database.selections(name, found.last(), PAGE_SELECTIONS))
                .await?;
            let is_last = page.len() < PAGE_SELECTIONS;
            found.extend(page);
            if is_last {
                return Ok(found);
            }
        }
    }

    async fn entries(&self, keys: &[Key]) -> Result<Vec<Entry>> {
        self.check_open()?;
        let mut found = Vec::new();
        for keys in sorted(keys.iter().cloned()).chunks(BATCH_OPERATIONS) {
            found.extend(self.query(|| self.context.database.entries(keys)).await?);
        }
        Ok(found)
    }

    fn feeds(&self) -> Result<&dyn Feeds> {
        Ok(self)
    }

    fn ranges(&self) -> Result<&dyn Ranges> {
        Ok(self)
    }

    async fn merge(&self, from: &Key, to: &Key) -> Result<Merged> {
        if from == to {
            return Err(Error::invalid(format!("{from} cannot move to itself")));
        }
        if let Some(partitions) = self.partitions() {
            partitions.shared_by([from, to])?;
        }
        self.call(merging::merge(&self.context, from, to)).await
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn maintain(&self) -> Result<Maintenance> {
        let mut cleared = self.query(|| self.context.database.maintain()).await?;
        self.expire_reservations(&mut cleared).await?;
        self.fold().await?;
        self.count_reservations().await?;
        for rule in &self.retention {
            self.call(rule.step(&self.context, &mut cleared)).await?;
        }
        let Some(longest_silence) = self.retire_after else {
            return Ok(cleared);
        };
        let mut silent = self.list_writers().await?;
        silent.retain(|writer| writer.silence() > longest_silence);
        cleared.unfinished |= silent.len() > ROUND_WRITERS;
        for writer in silent.iter().take(ROUND_WRITERS).map(Writer::id) {
            let ended = self.retire_writer(writer, Retirement::Charge).await?;
            for (key, units) in ended.into_iter().filter(|(_, units)| *units > 0) {
                tracing::warn!(%writer, %key, units, "charged the hold of a silent writer");
            }
            cleared.writers += 1;
        }
        Ok(cleared)
    }
}

#[async_trait]
impl Writers for Transactions {
    async fn open_writer(&self) -> Result<WriterId> {
        self.call(self.context.repeat(&(), |on, ()| writers::open(on).boxed()))
            .await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let doubt = Doubt::default();
        let delivery = Delivery { chunk, doubt };
        // A chunk cannot be cut smaller once it is sent, so a large one gets the time that it needs.
        let mut context = self.context.clone();
        context.deadline += TIME_FOR_A_KEY * chunk.deltas().len() as u32;
        let settled = context.repeat(&delivery, |on, it| settle(on, it).boxed());
        self.call(async { settled.await.map_err(|it| delivery.doubt.explain(it)) })
            .await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        let call = Retiring::new(writer, how);
        let retired = (self.context).repeat(&call, |on, it| writers::retire(on, it).boxed());
        self.call(async { retired.await.map_err(|it| call.doubt.explain(it)) })
            .await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Result<Standing> {
        self.query(|| self.context.database.standing(writer, keys, opened))
            .await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.query(|| self.context.database.list_writers()).await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        let asked = (self.context).repeat(&writer, |on, it| writers::ask_to_flush(on, *it).boxed());
        self.call(asked).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.call(self.folder.fold_all(&self.context)).await?;
        barrier::pass(self, &self.context.clock, None, self.context.deadline).await
    }
}

/// Under the token's lock, so that a batch which is committing is waited for.
async fn look_up(session: &mut dyn Session, token: &str) -> Step<Option<TokenUse>> {
    session.begin(Wait::Long).await?;
    let mut loaded = load(session, &Wanted::Tokens(vec![token.to_owned()])).await?;
    let Some(record) = loaded.tokens.remove(token) else {
        return session.rollback().await.map(|()| None);
    };
    let effects = Effects {
        confirms: true,
        ..Effects::default()
    };
    session.store(&effects).await?;
    commit_on(session).await.map(|()| Some(record.outcome))
}

async fn forget(session: &mut dyn Session, tokens: &[String]) -> Step<()> {
    let effects = Effects {
        spent_tokens: tokens.to_vec(),
        ..Effects::default()
    };
    session.begin(Wait::Brief).await?;
    session.store(&effects).await?;
    commit_on(session).await
}
