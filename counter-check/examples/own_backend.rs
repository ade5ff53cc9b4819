//! An outside backend, put through the shared tests and the fault suite. It keeps all its counters
//! in one JSON file, which it replaces under a lock.
//!
//! ```sh
//! cargo test -p counter-check --example own_backend
//! cargo run -p counter-check --example own_backend -- --report report.html
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use counter_check::faults::{self, Place, Subject};
use counter_core::{
    Batch, CounterStore, Counters, Durability, Error, ErrorKind, Freshness, Guarantee, Key,
    Outcome, Reading, Reason, Refusal, Result, async_trait, rules,
};
use serde::{Deserialize, Serialize};

fn main() -> ExitCode {
    let open = |place: Place| async move { Ok(FileStore::open(place.shared_folder())) };
    faults::main(&[Subject::new("file-store", open)], std::env::args_os())
}

#[cfg(test)]
async fn subject() -> counter_check::suite::Subject {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_owned();
    let open = move |_| std::future::ready(Ok(FileStore::open(&path)));
    counter_check::suite::Subject::new(open).keep(folder)
}

#[cfg(test)]
counter_check::suite!(file_store, subject(), without: [scan]);

struct FileStore {
    folder: PathBuf,
    /// Keeps this process's calls from all polling for the file's lock.
    turn: tokio::sync::Mutex<()>,
    is_closed: AtomicBool,
}

/// A value, if the counter exists, and a version.
type Stored = (Option<i64>, u64);

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    counters: BTreeMap<String, (Stored, BTreeSet<String>)>,
    tokens: BTreeMap<String, FirstOutcome>,
}

#[derive(Serialize, Deserialize)]
struct FirstOutcome {
    fingerprint: [u8; 16],
    refusal: Option<(usize, String)>,
    readings: Vec<(String, Stored)>,
}

fn reading((value, version): Stored) -> Reading {
    value.map_or(Reading::absent(version), |it| Reading::new(it, version))
}

fn stored(reading: Reading) -> Stored {
    (
        reading.exists().then_some(reading.value()),
        reading.version(),
    )
}

impl Contents {
    fn reading(&self, key: &Key) -> Reading {
        reading(
            self.counters
                .get(key.encoded())
                .map_or((None, 0), |it| it.0),
        )
    }

    fn apply(&mut self, batch: &Batch) -> Result<Outcome> {
        if let Some((token, first)) = batch
            .token_text()
            .and_then(|it| self.tokens.get_key_value(it))
        {
            return match first.fingerprint == batch.fingerprint() {
                true => first.replay(),
                false => Err(rules::token_reused(token)),
            };
        }
        let is_member = |key: &Key, member: &str| {
            (self.counters.get(key.encoded())).is_some_and(|it| it.1.contains(member))
        };
        let decision = rules::decide(batch, |key| self.reading(key), is_member)?;
        for change in decision.changes {
            let (value, members) = self
                .counters
                .entry(change.key.encoded().into())
                .or_default();
            *value = stored(change.reading);
            if change.removed {
                members.clear();
            }
            for (member, joins) in change.members {
                match joins {
                    true => members.insert(member.into()),
                    false => members.remove(member),
                };
            }
        }
        if let Some(token) = batch.token_text() {
            let (refusal, readings) = (
                decision.outcome.refusal(),
                decision.outcome.readings().iter(),
            );
            let first = FirstOutcome {
                fingerprint: batch.fingerprint(),
                refusal: refusal.map(|it| (it.operation(), it.reason().code().into())),
                readings: readings
                    .map(|it| (it.0.encoded().into(), stored(it.1)))
                    .collect(),
            };
            self.tokens.insert(token.into(), first);
        }
        Ok(decision.outcome)
    }
}

impl FirstOutcome {
    fn replay(&self) -> Result<Outcome> {
        let pair = |(key, value): &(String, Stored)| Ok((Key::decode(key)?, reading(*value)));
        let readings = self.readings.iter().map(pair).collect::<Result<_>>()?;
        let refusal =
            |(at, code): &(usize, String)| Some(Refusal::new(*at, Reason::from_code(code)?));
        Ok(match self.refusal.as_ref().and_then(refusal) {
            Some(refusal) => Outcome::refused(refusal, readings).into_replay(),
            None => Outcome::applied(readings).into_replay(),
        })
    }
}

/// The file is replaced by a rename, so an error has changed nothing.
fn not_applied(error: io::Error) -> Error {
    Error::new(ErrorKind::NotApplied, error.to_string())
}

impl FileStore {
    fn open(folder: &Path) -> Counters {
        Counters::new(Self {
            folder: folder.into(),
            turn: tokio::sync::Mutex::default(),
            is_closed: AtomicBool::new(false),
        })
    }

    fn check_open(&self) -> Result<()> {
        match self.is_closed.load(SeqCst) {
            true => Err(Error::closed()),
            false => Ok(()),
        }
    }

    async fn lock(&self) -> io::Result<File> {
        let (_turn, file) = (
            self.turn.lock().await,
            File::create(self.folder.join("lock"))?,
        );
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(1)).await,
                locked => return Ok(locked.map(|()| file)?),
            }
        }
    }

    fn load(&self) -> io::Result<Contents> {
        match fs::read(self.folder.join("counters.json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Contents::default()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    fn save(&self, contents: &Contents) -> io::Result<()> {
        fs::write(self.folder.join("next.json"), serde_json::to_vec(contents)?)?;
        fs::rename(
            self.folder.join("next.json"),
            self.folder.join("counters.json"),
        )
    }
}

#[async_trait]
impl CounterStore for FileStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        self.check_open()?;
        let lock = tokio::time::timeout(Duration::from_secs(60), self.lock()).await;
        let _lock = lock
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(not_applied)?;
        let mut contents = self.load().map_err(not_applied)?;
        let outcome = contents.apply(&batch)?;
        self.save(&contents).map_err(not_applied)?;
        Ok(outcome)
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.check_open()?;
        let contents = self.load().map_err(not_applied)?;
        Ok(keys.iter().map(|key| contents.reading(key)).collect())
    }

    async fn flush(&self) -> Result<()> {
        self.check_open()
    }

    async fn close(&self) -> Result<()> {
        self.is_closed.store(true, SeqCst);
        Ok(())
    }

    /// It never syncs, so it outlives a process but not a power cut.
    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Written)
    }
}
