//! An outside backend, put through the shared tests and the fault suite. It keeps all its counters
//! in one JSON file, which it replaces under a lock. It only loads and stores rows: the library
//! decides what each write means, and groups the writes.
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
    sync::Arc,
    time::Duration,
};

use counter_check::faults::{self, Place, Subject};
use counter_core::{
    Counters, Durability, Error, ErrorKind, Key, Reading, Result, async_trait,
    commit::{Database, Failure, GroupCommit, Session, Step, Wait},
    rules::{Effects, Loaded, Member, Row, TokenRecord, Wanted},
};
use serde::{Deserialize, Serialize};

fn main() -> ExitCode {
    let open = |place: Place| async move { open_in(place.shared_folder()) };
    faults::main(&[Subject::new("file-store", open)], std::env::args_os())
}

#[cfg(test)]
async fn subject() -> counter_check::suite::Subject {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_owned();
    let open = move |_| std::future::ready(open_in(&path));
    counter_check::suite::Subject::new(open).keep(folder)
}

#[cfg(test)]
counter_check::suite!(file_store, subject(), without: [scan, reservations]);

fn open_in(folder: &Path) -> Result<Counters> {
    let database = Arc::new(Folder(folder.into()));
    GroupCommit::spawn(database, Duration::from_secs(60)).map(Counters::new)
}

struct Folder(PathBuf);

#[async_trait]
impl Database for Folder {
    async fn session(&self) -> Step<Box<dyn Session>> {
        let folder = self.0.clone();
        Ok(Box::new(Turn {
            folder,
            lock: None,
            contents: Contents::default(),
        }))
    }

    /// It never syncs, so it outlives a process but not a power cut.
    fn durability(&self) -> Durability {
        Durability::Written
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    /// By encoded key: the value if the counter exists, its version and its generation.
    counters: BTreeMap<String, (Option<i64>, u64, u64)>,
    members: BTreeSet<(Key, u64, String)>,
    tokens: BTreeMap<String, TokenRecord>,
}

impl Contents {
    fn read(folder: &Path) -> Step<Self> {
        match fs::read(folder.join("counters.json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => serde_json::from_slice(&bytes.map_err(failed)?).map_err(failed),
        }
    }

    fn row(&self, key: &Key) -> Row {
        let (value, version, generation) = self
            .counters
            .get(key.encoded())
            .copied()
            .unwrap_or_default();
        Row {
            reading: Reading::of(value, version),
            generation,
            charged: 0,
        }
    }
}

fn stored(member: &Member) -> (Key, u64, String) {
    (member.key.clone(), member.generation, member.member.clone())
}

/// The file is replaced by a rename, so an error has changed nothing.
fn failed(cause: impl ToString) -> Failure {
    Failure::Rejected(Error::new(ErrorKind::NotApplied, cause.to_string()))
}

/// A transaction holds the folder's one lock, and works on a copy of the file.
struct Turn {
    folder: PathBuf,
    lock: Option<File>,
    contents: Contents,
}

#[async_trait]
impl Session for Turn {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        let contents = Contents::read(&self.folder)?;
        Ok(keys.iter().map(|key| contents.row(key).reading).collect())
    }

    async fn begin(&mut self, _wait: Wait) -> Step<()> {
        let lock = File::create(self.folder.join("lock")).map_err(failed)?;
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::WouldBlock => tokio::time::sleep(Duration::from_millis(1)).await,
                TryLockError::Error(cause) => return Err(failed(cause)),
            }
        }
        (self.lock, self.contents) = (Some(lock), Contents::read(&self.folder)?);
        Ok(())
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        let (contents, mut loaded) = (&self.contents, Loaded::default());
        match wanted {
            Wanted::Counters(keys) => {
                loaded.counters = keys.iter().map(|it| contents.row(it)).collect()
            }
            Wanted::Members(members) => {
                let is_stored = |it: &&Member| contents.members.contains(&stored(it));
                loaded.members = members.iter().filter(is_stored).cloned().collect();
            }
            Wanted::Tokens(tokens) => {
                let record = |it: &String| Some((it.clone(), contents.tokens.get(it)?.clone()));
                loaded.tokens = tokens.iter().filter_map(record).collect();
            }
            _ => {
                return Err(Failure::unsupported(
                    "keep reservations or stand behind write-behind",
                ));
            }
        }
        Ok(loaded)
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        let Contents {
            counters,
            members,
            tokens,
        } = &mut self.contents;
        for (
            key,
            Row {
                reading,
                generation,
                ..
            },
        ) in &effects.counters
        {
            let value = reading.exists().then_some(reading.value());
            counters.insert(
                key.encoded().into(),
                (value, reading.version(), *generation),
            );
        }
        for (member, is_member) in &effects.members {
            match is_member {
                true => members.insert(stored(member)),
                false => members.remove(&stored(member)),
            };
        }
        for (token, (record, _life)) in &effects.tokens {
            tokens.insert(token.clone(), record.clone());
        }
        Ok(())
    }

    async fn commit(&mut self) -> Step<()> {
        let (next, _lock) = (self.folder.join("next.json"), self.lock.take());
        fs::write(&next, serde_json::to_vec(&self.contents).map_err(failed)?).map_err(failed)?;
        fs::rename(next, self.folder.join("counters.json")).map_err(failed)
    }

    async fn rollback(&mut self) -> Step<()> {
        self.lock = None;
        Ok(())
    }
}
