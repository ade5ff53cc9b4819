use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Entry, Error, Freshness, Guarantee, Key, Maintenance, Order,
    Origin, Outcome, Reading, Result, Retirement, Scan, StoreId, TokenUse, Writer,
    limits::{LONGEST_TOKEN_LIFE, TOKEN_RETENTION},
    rules,
    settle::{Chunk, Disposition, Settlement, Standing, WriterId},
};
use parking_lot::{Mutex, MutexGuard};

/// A linearizable store that lives and dies with the process: `memory://`, for unit tests.
///
/// It follows the same rules and limits as the others, and by default remembers a token for seven days.
pub struct VolatileStore {
    id: StoreId,
    token_retention: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    closed: bool,
    counters: BTreeMap<Key, Counter>,
    /// The version of every absent key: at least that of any counter ever removed.
    version_floor: u64,
    /// Each token's fingerprint, outcome and expiry.
    tokens: BTreeMap<String, ([u8; 16], Outcome, Instant)>,
    tokens_by_expiry: BTreeSet<(Instant, String)>,
    writers: Vec<WriterRow>,
    /// Where each writer is in that list.
    writer_indexes: BTreeMap<WriterId, usize>,
}

struct Counter {
    reading: Reading,
    members: BTreeSet<String>,
}

struct WriterRow {
    mark: u64,
    dropped: Vec<usize>,
    tag: Option<u32>,
    retired: Option<Retirement>,
    seen: Instant,
    origin: Option<Origin>,
    flushes_asked: u64,
    flushes_done: u64,
    holds: BTreeMap<Key, i64>,
}

impl VolatileStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::with_token_retention(TOKEN_RETENTION)
    }

    /// An empty store that remembers a token for this long.
    pub fn with_token_retention(token_retention: Duration) -> Self {
        Self {
            id: StoreId::new(uuid::Uuid::new_v4().as_u128()),
            token_retention,
            state: Mutex::default(),
        }
    }

    fn open_state(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.state.lock())
            .filter(|state| !state.closed)
            .ok_or_else(Error::closed)
    }
}

impl Default for VolatileStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for VolatileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("VolatileStore").field(&self.id).finish()
    }
}

impl State {
    fn reading(&self, key: &Key) -> Reading {
        let absent = Reading::absent(self.version_floor);
        self.counters.get(key).map_or(absent, |found| found.reading)
    }

    fn readings(&self, keys: &[Key]) -> Vec<Reading> {
        keys.iter().map(|key| self.reading(key)).collect()
    }

    fn apply(&mut self, batch: &Batch) -> Result<Outcome> {
        let is_member = |key: &Key, member: &str| {
            let counter = self.counters.get(key);
            counter.is_some_and(|counter| counter.members.contains(member))
        };
        let decision = rules::decide(batch, |key| self.reading(key), is_member)?;
        for change in decision.changes {
            let Some(counter) = self.put(change.key, change.reading) else {
                continue;
            };
            if change.removed {
                counter.members.clear();
            }
            for (member, present) in change.members {
                if present {
                    counter.members.insert(member.to_owned());
                } else {
                    counter.members.remove(member);
                }
            }
        }
        Ok(decision.outcome)
    }

    /// An absent counter is kept only while units of it are held.
    fn put(&mut self, key: &Key, reading: Reading) -> Option<&mut Counter> {
        if !reading.exists() && reading.held() == 0 {
            self.counters.remove(key);
            self.version_floor = self.version_floor.max(reading.version());
            return None;
        }
        let members = BTreeSet::new();
        let entry = self.counters.entry(key.clone());
        let counter = entry.or_insert(Counter { reading, members });
        counter.reading = reading;
        Some(counter)
    }

    /// Applies the writer's next chunk.
    fn advance(&mut self, writer: usize, chunk: &Chunk) {
        let mut dropped = Vec::new();
        for (index, (key, delta)) in chunk.deltas().iter().enumerate() {
            if self.apply(&Batch::new().add(key, *delta)).is_err() {
                dropped.push(index);
            }
        }
        for request in chunk.holds() {
            let key = request.key();
            let own = self.writers[writer].holds.remove(key).unwrap_or(0);
            let (units, reading) = request.grant(own, self.reading(key));
            self.put(key, reading);
            if units > 0 {
                self.writers[writer].holds.insert(key.clone(), units);
            }
        }
        self.writers[writer].mark += 1;
        self.writers[writer].tag = chunk.tag();
        self.writers[writer].dropped = dropped;
    }

    fn expire_tokens(&mut self) -> u64 {
        let (now, mut count) = (Instant::now(), 0);
        while let Some((_, token)) = self
            .tokens_by_expiry
            .first()
            .filter(|it| it.0 < now)
            .cloned()
        {
            self.forget_token(token);
            count += 1;
        }
        count
    }

    fn forget_token(&mut self, token: String) {
        if let Some((.., expiry)) = self.tokens.remove(&token) {
            self.tokens_by_expiry.remove(&(expiry, token));
        }
    }

    fn writer_index(&self, id: WriterId) -> Option<usize> {
        self.writer_indexes.get(&id).copied()
    }

    fn open_writer(&mut self, id: WriterId) {
        self.writer_indexes.entry(id).or_insert_with(|| {
            self.writers.push(WriterRow {
                mark: 0,
                dropped: Vec::new(),
                tag: None,
                retired: None,
                seen: Instant::now(),
                origin: None,
                flushes_asked: 0,
                flushes_done: 0,
                holds: BTreeMap::new(),
            });
            self.writers.len() - 1
        });
    }
}

#[async_trait]
impl CounterStore for VolatileStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let mut state = self.open_state()?;
        let Some(token) = batch.token_text() else {
            return state.apply(&batch);
        };
        state.expire_tokens();
        let fingerprint = batch.fingerprint();
        match state.tokens.get(token) {
            Some((first, outcome, _)) if *first == fingerprint => Ok(outcome.clone().into_replay()),
            Some((_, outcome, _)) => Err(rules::token_reused(token).with_first_use(outcome.into())),
            None => {
                let outcome = state.apply(&batch)?;
                let life = batch.token_life().unwrap_or(self.token_retention);
                let expiry = Instant::now() + life.min(LONGEST_TOKEN_LIFE);
                state
                    .tokens
                    .insert(token.to_owned(), (fingerprint, outcome.clone(), expiry));
                state.tokens_by_expiry.insert((expiry, token.to_owned()));
                Ok(outcome)
            }
        }
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        Ok(self.open_state()?.readings(keys))
    }

    async fn flush(&self) -> Result<()> {
        self.open_state().map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.state.lock().closed = true;
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Volatile)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let (name, period, prefix) = scan.selection().parts();
        let after = match scan.order() {
            Order::Id { after } => after,
            _ => "",
        };
        // No id is empty or holds NUL, so none sorts below "\u{1}".
        let first = Key::from_parts(name, period, prefix.max(after).max("\u{1}"))?;
        let state = self.open_state()?;
        let selected = (state.counters.range(first..))
            .take_while(|(key, _)| scan.selection().contains(key))
            .filter(|(key, counter)| key.id() != after && counter.reading.exists())
            .map(|(key, counter)| Entry::new(key.clone(), counter.reading.value()));
        if *scan.order() != Order::ValueDescending {
            return Ok(selected.take(scan.limit()).collect());
        }
        let mut entries: Vec<Entry> = selected.collect();
        entries.sort_by_key(|entry| Reverse(entry.value()));
        entries.truncate(scan.limit());
        Ok(entries)
    }

    async fn maintain(&self) -> Result<Maintenance> {
        let mut cleared = Maintenance::default();
        cleared.tokens = self.open_state()?.expire_tokens();
        Ok(cleared)
    }

    async fn store_id(&self) -> Result<StoreId> {
        Ok(self.id)
    }

    async fn open_writer(&self) -> Result<WriterId> {
        let mut state = self.open_state()?;
        // It has no backups, so counting up gives no id twice.
        let id = WriterId::new(state.writers.len() as u64 + 1);
        state.open_writer(id);
        Ok(id)
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let mut state = self.open_state()?;
        if chunk.opens_writer() {
            state.open_writer(chunk.writer());
        }
        let Some(index) = state.writer_index(chunk.writer()) else {
            let readings = state.readings(chunk.reads());
            let fenced = Settlement::new(Disposition::Fenced, 0, Vec::new(), readings);
            return Ok(fenced.with_holds(vec![0; chunk.holds().len()]));
        };
        let writer = &mut state.writers[index];
        writer.seen = Instant::now();
        if let Some(origin) = chunk.origin() {
            writer.origin = Some(origin.clone());
        }
        writer.flushes_done = chunk
            .flush_done()
            .min(writer.flushes_asked)
            .max(writer.flushes_done);
        let disposition = match writer.retired {
            Some(Retirement::Charge) => Disposition::Charged,
            Some(_) => Disposition::Fenced,
            None if chunk.number() == writer.mark + 1 => Disposition::Applied,
            None => Disposition::Skipped,
        };
        if disposition == Disposition::Applied {
            state.advance(index, chunk);
        }
        let writer = &state.writers[index];
        let dropped = (chunk.number() == writer.mark).then(|| writer.dropped.clone());
        let holds = chunk.holds().iter();
        let holds = holds.map(|request| writer.holds.get(request.key()).copied().unwrap_or(0));
        let readings = state.readings(chunk.reads());
        let answer = Settlement::new(
            disposition,
            writer.mark,
            dropped.unwrap_or_default(),
            readings,
        );
        let answer = answer.with_flushes(writer.flushes_asked, writer.flushes_done);
        Ok(answer.with_tag(writer.tag).with_holds(holds.collect()))
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        let mut state = self.open_state()?;
        let Some(index) = state.writer_index(writer) else {
            return Ok(Vec::new());
        };
        state.writers[index].retired.get_or_insert(how);
        let holds = Vec::from_iter(std::mem::take(&mut state.writers[index].holds));
        for (key, units) in &holds {
            let reading = how.end_hold(*units, state.reading(key));
            state.put(key, reading);
        }
        Ok(holds)
    }

    async fn standing(&self, _writer: WriterId, _keys: &[Key]) -> Result<Standing> {
        let mut standing = Standing::default();
        standing.token_retention = Some(self.token_retention);
        Ok(standing)
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        let mut state = self.open_state()?;
        let Some(index) = state.writer_index(writer) else {
            return Ok(1);
        };
        state.writers[index].flushes_asked += 1;
        Ok(state.writers[index].flushes_asked)
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        Batch::new().token(token).validate()?;
        let mut state = self.open_state()?;
        state.expire_tokens();
        Ok(state
            .tokens
            .get(token)
            .map(|(_, outcome, _)| outcome.into()))
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        let mut state = self.open_state()?;
        tokens
            .iter()
            .for_each(|token| state.forget_token(token.clone()));
        Ok(())
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        let state = self.open_state()?;
        let live = (state.writer_indexes.iter())
            .map(|(id, index)| (*id, &state.writers[*index]))
            .filter(|(_, row)| row.retired.is_none());
        let describe = |(id, row): (WriterId, &WriterRow)| {
            let holds = Vec::from_iter(row.holds.clone());
            Writer::new(id, row.seen.elapsed(), holds)
                .with_origin(row.origin.clone())
                .with_flushes_done(row.flushes_done)
        };
        Ok(live.map(describe).collect())
    }
}
