//! A client of a database in memory, with at most one flaw.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use counter_check::suite::{Subject, Wrapper, share, wrapped};
use counter_core::{
    Action, Batch, Counters, Durability, Entry, ErrorKind, Freshness, Guarantee, Key, Outcome,
    Reading, Reason, Refusal, Result, Retirement, Scan, Selection, async_trait,
    settle::{Chunk, Disposition, Settlement, WriterId},
};
use counter_memory::VolatileStore;
use parking_lot::Mutex;

use self::Flaw::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Sound,
    DropsAnAdd,
    DoublesAnAdd,
    ReadsThenSets,
    ChecksThenAdds,
    KeepsHalfABatch,
    ReadsBackLater,
    FoldsCase,
    TrimsSpaces,
    CutsLongIds,
    IgnoresPeriods,
    ForgetsTokens,
    KeepsTokensInTheProcess,
    AcceptsAReusedToken,
    RemovesBySettingZero,
    SetForgetsMembers,
    ChecksTheCapFirst,
    LetsStrangersLeave,
    RoundsThroughAFloat,
    HidesOverflow,
    RestartsVersions,
    SortsReads,
    CachesForEver,
    IgnoresClose,
    IgnoresPrefixes,
    RetriesBlindly,
    CallsUnknownNotApplied,
    AppliesResends,
    NeverFences,
    HidesDroppedDeltas,
    FindsNoToken,
    HidesFlushRequests,
}

pub async fn subject(flaw: Flaw) -> Subject {
    let database = Counters::new(VolatileStore::new());
    Subject::new(move |process| {
        std::future::ready(Ok(wrapped(Client {
            flaw,
            number: process.number(),
            database: process.link(share(&database)),
            records: AtomicU64::new(0),
            cache: Mutex::default(),
        })))
    })
}

struct Client {
    flaw: Flaw,
    number: usize,
    database: Counters,
    records: AtomicU64,
    cache: Mutex<HashMap<Key, Reading>>,
}

/// Long enough for other tasks to get in between two steps.
async fn round_trip() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

impl Client {
    fn stored_key(&self, key: &Key) -> Key {
        let (name, period, id) = key.parts();
        let stored = match self.flaw {
            FoldsCase => Key::from_parts(name, period, &id.to_lowercase()),
            TrimsSpaces => Key::from_parts(name, period, id.trim_end()),
            CutsLongIds => Key::from_parts(name, period, &id[..id.floor_char_boundary(255)]),
            IgnoresPeriods => Key::new(name, id),
            _ => return key.clone(),
        };
        stored.unwrap_or_else(|_| key.clone())
    }

    fn stored_batch(&self, batch: &Batch) -> Batch {
        let mut stored = Batch::new();
        for operation in batch.operations() {
            let key = &self.stored_key(operation.key());
            stored = match (self.flaw, operation.action()) {
                (RemovesBySettingZero, Action::Remove) => stored.set(key, 0),
                (SetForgetsMembers, Action::Set { value }) => stored.remove(key).set(key, *value),
                (LetsStrangersLeave, Action::Leave { .. }) => stored.add(key, -1),
                (_, action) => stored.then(key, action.clone()),
            };
        }
        let mut drawn = batch.keys();
        drawn.retain(|key| batch.draws_on(key).is_some());
        if let Some(writer) = drawn.first().and_then(|key| batch.draws_on(key)) {
            stored = stored.drawing_on(writer, drawn);
        }
        match (self.flaw, batch.token_text()) {
            (_, None) | (ForgetsTokens, _) => stored,
            (KeepsTokensInTheProcess, Some(it)) => stored.token(format!("{}{it}", self.number)),
            (AcceptsAReusedToken, Some(it)) => {
                stored.token(format!("{it}{:?}", batch.fingerprint()))
            }
            (_, Some(token)) => stored.token(token),
        }
    }

    async fn write(&self, batch: Batch) -> Result<Outcome> {
        let database = &self.database;
        let only = match batch.operations() {
            [only] => Some((only.key(), only.action())),
            _ => None,
        };
        match (self.flaw, only) {
            (ReadsThenSets, Some((key, &Action::Add { delta, .. }))) => {
                let value = database.get(key).await?;
                round_trip().await;
                database.apply(Batch::new().set(key, value + delta)).await
            }
            (ChecksThenAdds, Some((key, &Action::Add { delta, floor, cap }))) => {
                let next = database.get(key).await? + delta;
                round_trip().await;
                if (floor.unwrap_or(i64::MIN)..=cap.unwrap_or(i64::MAX)).contains(&next) {
                    return database.apply(Batch::new().add(key, delta)).await;
                }
                database.apply(batch).await
            }
            (ChecksTheCapFirst, Some((key, &Action::Join { cap: Some(cap), .. }))) => {
                let reading = database.read(key).await?;
                if reading.value() < cap {
                    return database.apply(batch).await;
                }
                let full = Refusal::new(0, Reason::Cap);
                Ok(Outcome::refused(full, vec![(key.clone(), reading)]))
            }
            (KeepsHalfABatch, _) => {
                let outcome = database.apply(batch.clone()).await?;
                let done = outcome.refusal().map_or(0, |it| it.operation());
                for step in &batch.operations()[..done] {
                    let alone = Batch::new().then(step.key(), step.action().clone());
                    drop(database.apply(alone).await?);
                }
                Ok(outcome)
            }
            (ReadsBackLater, _) => {
                let outcome = database.apply(batch).await?;
                let mut readings = Vec::new();
                for (key, _) in outcome.readings() {
                    round_trip().await;
                    readings.push((key.clone(), database.read(key).await?));
                }
                Ok(with_readings(&outcome, readings))
            }
            _ => match (self.flaw, database.apply(batch.clone()).await) {
                (RetriesBlindly, Err(_)) => database.apply(batch).await,
                (CallsUnknownNotApplied, Err(error)) if error.kind() != ErrorKind::Invalid => {
                    Err(error.with_kind(ErrorKind::NotApplied))
                }
                (_, answer) => answer,
            },
        }
    }

    fn shown(&self, key: &Key, reading: Reading) -> Reading {
        match self.flaw {
            RoundsThroughAFloat => Reading::new(reading.value() as f64 as i64, reading.version()),
            RestartsVersions if !reading.exists() => Reading::absent(0),
            CachesForEver => *self.cache.lock().entry(key.clone()).or_insert(reading),
            _ => reading,
        }
    }
}

fn with_readings(outcome: &Outcome, readings: Vec<(Key, Reading)>) -> Outcome {
    let changed = match outcome.refusal() {
        Some(refusal) => Outcome::refused(refusal, readings),
        None => Outcome::applied(readings),
    }
    .with_late(outcome.is_late());
    if outcome.is_replay() {
        return changed.into_replay();
    }
    changed
}

#[async_trait]
impl Wrapper for Client {
    fn inner(&self) -> &Counters {
        &self.database
    }

    fn is_buffer(&self) -> bool {
        matches!(self.flaw, DropsAnAdd | DoublesAnAdd | HidesOverflow)
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let outcome = self.write(self.stored_batch(&batch)).await?;
        // The caller gets its own keys back, so that only the values can give a flaw away.
        let mut keys = Vec::from_iter(batch.operations().iter().map(|it| it.key()));
        let mut seen = std::collections::HashSet::new();
        keys.retain(|&key| seen.insert(key));
        let stored: HashMap<_, _> = outcome.readings().iter().cloned().collect();
        let reading = |key: &Key| (key.clone(), stored[&self.stored_key(key)]);
        Ok(with_readings(
            &outcome,
            keys.into_iter().map(reading).collect(),
        ))
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        let is_tenth = self.records.fetch_add(1, SeqCst) % 10 == 9;
        let add = || self.apply(Batch::new().add(key, delta));
        match self.flaw {
            DropsAnAdd if is_tenth => Ok(()),
            DoublesAnAdd if is_tenth => add().await.and(add().await).map(drop),
            HidesOverflow => add().await.map(drop).or(Ok(())),
            _ => add().await.map(drop),
        }
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let mut keys: Vec<Key> = keys.iter().map(|key| self.stored_key(key)).collect();
        if self.flaw == SortsReads {
            keys.sort();
        }
        let readings = self.database.store().read(&keys).await?;
        let pairs = keys.iter().zip(readings);
        Ok(pairs.map(|(key, it)| self.shown(key, it)).collect())
    }

    async fn close(&self) -> Result<()> {
        if self.flaw == IgnoresClose {
            return Ok(());
        }
        self.database.close().await
    }

    /// The database outlives the suite's crashes.
    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Durable)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let selection = match self.flaw {
            IgnoresPrefixes => Selection::with_prefix(scan.selection().clone(), ""),
            _ => scan.selection().clone(),
        };
        let scan = Scan::new(&selection, scan.order().clone(), scan.limit())?;
        self.database.store().scanner()?.scan(&scan).await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let answer = self.database.store().writers()?.settle(chunk).await?;
        let (disposition, mark) = (answer.disposition(), answer.mark());
        if self.flaw == AppliesResends
            && (disposition, mark) == (Disposition::Skipped, chunk.number())
        {
            for (key, delta) in chunk.deltas() {
                self.database.record(key, *delta).await?;
            }
        }
        if matches!(self.flaw, HidesDroppedDeltas | HidesFlushRequests) {
            let readings = answer.readings().to_vec();
            return Ok(Settlement::new(disposition, mark, Vec::new(), readings));
        }
        Ok(answer)
    }

    async fn token_use(&self, token: &str) -> Result<Option<counter_core::TokenUse>> {
        let first = self.database.token_use(token).await?;
        Ok(first.filter(|_| self.flaw != FindsNoToken))
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        if self.flaw == NeverFences {
            return Ok(Vec::new());
        }
        self.database
            .store()
            .writers()?
            .retire_writer(writer, how)
            .await
    }
}
