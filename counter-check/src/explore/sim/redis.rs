//! Redis, with the cache's scripts and the few commands that recipe (a) uses.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Key, Reading};
use counter_redis::protocol::{Claim, Nonce, Posting, Update, Witness};

use super::Reply;
use crate::explore::bug::Bug;

pub const TTL: Duration = Duration::from_secs(1);

/// The scripts carry the run of the server that their connection was made to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Connect,
    Lookup(u32, Vec<Key>, Vec<Witness>),
    Claim(u32, Vec<Key>, u64, Vec<Witness>),
    Publish(u32, Vec<(Key, Update)>, Vec<Witness>),
    Post(u32, usize, Witness),
    Get(String),
    Increment(String, i64),
    SetIfAbsent(String, i64, Duration),
    Delete(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    nonce: u128,
    witness: Witness,
    is_filled: bool,
    /// The highest that was published.
    version: Option<u64>,
    /// The value if it exists, and the held units, unless that version came unvouched.
    contents: Option<(Option<i64>, i64)>,
    dies: Duration,
}

pub type Entries = BTreeMap<Key, Entry>;

#[derive(Clone, Default, Hash)]
pub struct RedisServer {
    pub entries: Entries,
    /// Each with the time at which it dies.
    pub numbers: BTreeMap<String, (i64, Duration)>,
    /// Each with the time at which it falls vacant.
    pub slots: BTreeMap<usize, (Witness, Duration)>,
    pub bug: Option<Bug>,
    run: u32,
}

impl Entry {
    fn answer(&self) -> Option<Reading> {
        let (version, (value, held)) =
            self.version.zip(self.contents).filter(|_| self.is_filled)?;
        let reading = value.map_or(Reading::absent(version), |it| Reading::new(it, version));
        Some(reading.with_held(held))
    }

    fn raise(&mut self, reading: Reading, fills: Option<Nonce>, is_vouched: bool) {
        let version = Some(reading.version());
        if self.version < version || (self.version == version && self.contents.is_none()) {
            let value = reading.exists().then_some(reading.value());
            self.version = version;
            self.contents = is_vouched.then_some((value, reading.held()));
        }
        self.is_filled |= is_vouched && fills == Some(Nonce(self.nonce));
    }
}

impl RedisServer {
    pub fn expire(&mut self, now: Duration) {
        self.entries.retain(|_, entry| now < entry.dies);
        self.numbers.retain(|_, (_, dies)| now < *dies);
        if self.bug != Some(Bug::WitnessKept) {
            self.slots.retain(|_, (_, dies)| now < *dies);
        }
    }

    pub fn restart(&mut self, entries: Entries, now: Duration) {
        if entries.is_empty() {
            self.slots.clear();
        }
        (self.entries, self.run) = (entries, self.run + 1);
        self.numbers.clear();
        self.expire(now);
    }

    pub fn execute(&mut self, command: &Command, now: Duration) -> Reply {
        let bug = self.bug;
        let knows = |known: &[Witness], entry: &Entry| {
            known.contains(&entry.witness) || bug == Some(Bug::WitnessIgnored)
        };
        match command {
            Command::Connect => return Reply::Connected(self.run),
            Command::Lookup(run, ..)
            | Command::Claim(run, ..)
            | Command::Publish(run, ..)
            | Command::Post(run, ..)
                if *run != self.run =>
            {
                return Reply::Failed;
            }
            Command::Lookup(_, keys, known) => {
                let answer = |key| {
                    self.entries
                        .get(key)
                        .filter(|it| knows(known, it))?
                        .answer()
                };
                return Reply::Found(keys.iter().map(answer).collect());
            }
            Command::Claim(_, keys, attempt, known) => {
                self.entries
                    .retain(|key, it| !keys.contains(key) || knows(known, it));
                let claim = |key| self.claim(key, *attempt, known[0], now);
                return Reply::Claims(keys.iter().map(claim).collect());
            }
            Command::Publish(_, updates, known) => {
                for (key, update) in updates {
                    match (self.entries.get_mut(key), *update) {
                        (Some(entry), Update::Raise { reading, fills }) => {
                            let is_vouched =
                                knows(known, entry) || bug == Some(Bug::PublishUnvouched);
                            entry.raise(reading, fills, is_vouched);
                            if entry.is_filled && entry.contents.is_none() {
                                self.entries.remove(key);
                            }
                        }
                        _ => drop(self.entries.remove(key)),
                    }
                }
            }
            Command::Post(_, slot, candidate) => {
                let (witness, dies) = *self.slots.entry(*slot).or_insert((*candidate, now + TTL));
                let left = if now < dies { dies - now } else { TTL };
                let age = TTL - left;
                return Reply::Posting(Posting { witness, age, left });
            }
            Command::Get(name) => return Reply::Number(self.numbers.get(name).map(|it| it.0)),
            Command::Increment(name, delta) => {
                let entry = self.numbers.entry(name.clone());
                let (value, _) = entry.or_insert((0, Duration::MAX));
                *value = value.saturating_add(*delta);
            }
            Command::SetIfAbsent(name, value, life) => {
                let was_absent = !self.numbers.contains_key(name);
                let entry = self.numbers.entry(name.clone());
                entry.or_insert((*value, now + *life));
                return Reply::Flags(vec![was_absent]);
            }
            Command::Delete(name) => drop(self.numbers.remove(name)),
        }
        Reply::Done
    }

    fn claim(&mut self, key: &Key, attempt: u64, witness: Witness, now: Duration) -> Claim {
        let entry = self.entries.entry(key.clone()).or_insert(Entry {
            nonce: attempt.into(),
            is_filled: false,
            witness,
            version: None,
            contents: None,
            dies: now + TTL,
        });
        let unfilled = Claim::Unfilled(Nonce(entry.nonce));
        entry.answer().map_or(unfilled, Claim::Filled)
    }
}
