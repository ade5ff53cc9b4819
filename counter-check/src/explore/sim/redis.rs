//! Redis, with the cache's scripts and the few commands that recipe (a) uses.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Key, Reading};
use counter_redis::protocol::{Claim, Nonce, Update};

use super::Reply;

pub const TTL: Duration = Duration::from_secs(1);

/// The scripts carry the run of the server that their connection was made to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Connect,
    Lookup(u32, Vec<Key>),
    Claim(u32, Vec<Key>, u64),
    Publish(u32, Vec<(Key, Update)>),
    Get(String),
    Increment(String, i64),
    SetIfAbsent(String, i64, Duration),
    Delete(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    nonce: u128,
    is_filled: bool,
    /// Version, value if it exists, and held units.
    reading: Option<(u64, Option<i64>, i64)>,
    dies: Duration,
}

pub type Entries = BTreeMap<Key, Entry>;

#[derive(Clone, Default, Hash)]
pub struct RedisServer {
    pub entries: Entries,
    /// Each with the time at which it dies.
    pub numbers: BTreeMap<String, (i64, Duration)>,
    run: u32,
}

impl Entry {
    fn answer(&self) -> Option<Reading> {
        let (version, value, held) = self.reading.filter(|_| self.is_filled)?;
        let reading = value.map_or(Reading::absent(version), |it| Reading::new(it, version));
        Some(reading.with_held(held))
    }

    fn raise(&mut self, reading: Reading, fills: Option<Nonce>) {
        if self.reading.is_none_or(|old| old.0 < reading.version()) {
            let value = reading.exists().then_some(reading.value());
            self.reading = Some((reading.version(), value, reading.held()));
        }
        self.is_filled |= fills == Some(Nonce(self.nonce));
    }
}

impl RedisServer {
    pub fn expire(&mut self, now: Duration) {
        self.entries.retain(|_, entry| now < entry.dies);
        self.numbers.retain(|_, (_, dies)| now < *dies);
    }

    pub fn restart(&mut self, entries: Entries, now: Duration) {
        (self.entries, self.run) = (entries, self.run + 1);
        self.numbers.clear();
        self.expire(now);
    }

    pub fn execute(&mut self, command: &Command, now: Duration) -> Reply {
        match command {
            Command::Connect => return Reply::Connected(self.run),
            Command::Lookup(run, _) | Command::Claim(run, ..) | Command::Publish(run, _)
                if *run != self.run =>
            {
                return Reply::Failed;
            }
            Command::Lookup(_, keys) => {
                let answer = |key| self.entries.get(key)?.answer();
                return Reply::Found(keys.iter().map(answer).collect());
            }
            Command::Claim(_, keys, attempt) => {
                let claim = |key| self.claim(key, *attempt, now);
                return Reply::Claims(keys.iter().map(claim).collect());
            }
            Command::Publish(_, updates) => {
                for (key, update) in updates {
                    match (self.entries.get_mut(key), *update) {
                        (Some(entry), Update::Raise { reading, fills }) => {
                            entry.raise(reading, fills);
                        }
                        _ => drop(self.entries.remove(key)),
                    }
                }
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

    fn claim(&mut self, key: &Key, attempt: u64, now: Duration) -> Claim {
        let entry = self.entries.entry(key.clone()).or_insert(Entry {
            nonce: attempt.into(),
            is_filled: false,
            reading: None,
            dies: now + TTL,
        });
        let unfilled = Claim::Unfilled(Nonce(entry.nonce));
        entry.answer().map_or(unfilled, Claim::Filled)
    }
}
