//! What locked rows and conflicts cost the other calls. Time is simulated.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Database, Failure, GroupCommit, Session, Step, Wait, locked::find_locked};
use crate::{
    Counters, Durability, Error, ErrorKind, Key, Reading,
    rules::{Effects, Loaded, Row, Wanted},
};

const COMMIT: Duration = Duration::from_millis(50);
const BRIEF: Duration = Duration::from_millis(10);
const LONG: Duration = Duration::from_secs(5);
const SPARE_SESSIONS: usize = 2;

#[derive(Default)]
struct Others {
    locked: BTreeSet<Key>,
    /// Whether every commit meets a conflict.
    conflicts: bool,
    transactions: usize,
}

/// A database in which every counter is at 1, and stays there.
#[derive(Clone)]
struct Contended {
    others: Arc<Mutex<Others>>,
    patience: Duration,
}

fn key(id: usize) -> Key {
    Key::new("n", format!("{id:04}")).unwrap()
}

impl Contended {
    fn with_locked(ids: impl IntoIterator<Item = usize>) -> Self {
        let others = Others {
            locked: ids.into_iter().map(key).collect(),
            ..Others::default()
        };
        Self {
            others: Arc::new(Mutex::new(others)),
            patience: Duration::ZERO,
        }
    }

    fn store(&self) -> Counters {
        Counters::new(GroupCommit::spawn(Arc::new(self.clone()), 10 * LONG).unwrap())
    }

    /// Frees a row after a second, and tells how long after that its add is answered.
    async fn delay_after_freeing(&self, store: &Counters, id: usize) -> Duration {
        let free = async {
            sleep(Duration::from_secs(1)).await;
            self.others.lock().locked.remove(&key(id));
            Instant::now()
        };
        let (added, freed) = join(store.add(&key(id), 1), free).await;
        added.unwrap();
        freed.elapsed()
    }
}

#[async_trait]
impl Database for Contended {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.clone()))
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    fn spare_sessions(&self) -> usize {
        SPARE_SESSIONS
    }
}

#[async_trait]
impl Session for Contended {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        Ok(vec![Reading::new(1, 1); keys.len()])
    }

    async fn begin(&mut self, wait: Wait) -> Step<()> {
        self.others.lock().transactions += 1;
        self.patience = match wait {
            Wait::Never => Duration::ZERO,
            Wait::Brief => BRIEF,
            Wait::Long | Wait::Callers => LONG,
        };
        Ok(())
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        let (Wanted::Counters(keys), start) = (wanted, Instant::now()) else {
            return Ok(Loaded::default());
        };
        while keys.iter().any(|it| self.others.lock().locked.contains(it)) {
            if start.elapsed() >= self.patience {
                return Err(Failure::Blocked(Error::new(
                    ErrorKind::NotApplied,
                    "locked",
                )));
            }
            sleep(BRIEF).await;
        }
        let row = Row {
            reading: Reading::new(1, 1),
            ..Row::absent(0)
        };
        Ok(Loaded {
            counters: vec![row; keys.len()],
            ..Loaded::default()
        })
    }

    async fn store(&mut self, _: &Effects) -> Step<()> {
        Ok(())
    }

    async fn commit(&mut self) -> Step<()> {
        sleep(COMMIT).await;
        let conflict = || Failure::Conflict(Error::new(ErrorKind::NotApplied, "a deadlock"));
        (!self.others.lock().conflicts)
            .then_some(())
            .ok_or_else(conflict)
    }

    async fn rollback(&mut self) -> Step<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_row_is_written_while_other_writes_never_pause() {
    let database = Contended::with_locked([0]);
    let store = database.store();
    let stream = async |id: usize| {
        sleep(id as u32 * BRIEF).await;
        while store.add(&key(id), 1).await.is_ok() {}
    };
    tokio::select! {
        biased;
        delay = database.delay_after_freeing(&store, 0) => assert!(delay <= 2 * COMMIT, "{delay:?}"),
        _ = join_all((1..4).map(stream)) => panic!("the other writes have failed"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_freed_row_is_written_soon_while_more_rows_are_locked_than_sessions_can_wait_for() {
    const LOCKED: usize = 2 * SPARE_SESSIONS;
    for freed in 0..LOCKED {
        let database = Contended::with_locked(0..LOCKED);
        let store = database.store();
        let others = (0..LOCKED).filter(|it| *it != freed);
        let others = join_all(others.map(async |id| store.add(&key(id), 1).await));
        tokio::select! {
            biased;
            delay = database.delay_after_freeing(&store, freed) => assert!(delay <= 2 * COMMIT, "{delay:?}"),
            _ = others => panic!("the rows that stay locked were answered first"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_locked_table_is_found_whole_and_a_few_locked_rows_exactly() {
    let keys = Vec::from_iter((0..1_000).map(key));
    for (locked, most_transactions) in [(Vec::from_iter(0..1_000), 4), (vec![0, 700, 999], 80)] {
        let mut database = Contended::with_locked(locked.clone());
        let found = find_locked(&mut database, &keys, Wait::Brief)
            .await
            .unwrap();
        assert_eq!(found, Vec::from_iter(locked.into_iter().map(key)));
        let transactions = database.others.lock().transactions;
        assert!(transactions <= most_transactions, "{transactions}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_is_given_up_after_six_conflicts() {
    let database = Contended::with_locked([]);
    database.others.lock().conflicts = true;
    let store = database.store();
    let merged = store
        .store()
        .records()
        .unwrap()
        .merge(&key(0), &key(1))
        .await;
    assert_eq!(merged.unwrap_err().kind(), ErrorKind::NotApplied);
    assert_eq!(database.others.lock().transactions, 6);
}
