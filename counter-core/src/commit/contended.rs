//! What locked rows and conflicts cost the other calls. Time is simulated.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Database, Failure, GroupCommit, Session, Step, Transactions, Wait, locked::find_locked,
};
use crate::{
    Batch, Counters, Durability, Entry, Error, ErrorKind, Key, Period, Reading, Records, Result,
    Scan, Selection, Writers,
    protocol::{AnyClock, QUEUE_CAPACITY, TokioClock},
    rules::{Effects, Loaded, Member, Row, Wanted, WriterRow},
    settle::{Chunk, Disposition, WriterId},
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
    /// Whether rows change hands so fast that a brief wait never gets two, though none stays locked.
    are_busy: bool,
    transactions: usize,
    writer: WriterRow,
}

/// A database in which every counter stays at 1, is of an old day, and keeps its members.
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

    fn transactions(&self) -> Transactions {
        let clock = AnyClock::new(TokioClock::default());
        Transactions::new(Arc::new(self.clone()), clock, 10 * LONG, None)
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

    async fn now(&self) -> Step<SystemTime> {
        Ok(SystemTime::now())
    }

    async fn selections(
        &self,
        _: Option<&str>,
        _: Option<&Selection>,
        _: usize,
    ) -> Step<Vec<Selection>> {
        Ok(vec![
            Selection::new("n").in_period(&Period::new("2001-01-01").unwrap()),
        ])
    }

    async fn scan(&self, scan: &Scan) -> Step<Vec<Entry>> {
        Ok(Vec::from_iter(
            (0..scan.limit()).map(|id| Entry::new(key(id), 1)),
        ))
    }

    async fn find_member(&self, member: &str, _: Option<&str>, _: usize) -> Step<Vec<Member>> {
        Ok(vec![Member {
            key: key(0),
            generation: 0,
            member: member.into(),
        }])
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
        let keys = match wanted {
            Wanted::Counters(keys) => keys,
            Wanted::Writer(id) => {
                let writer = Some((*id, self.others.lock().writer.clone()));
                return Ok(Loaded {
                    writer,
                    ..Loaded::default()
                });
            }
            _ => return Ok(Loaded::default()),
        };
        let loses_race = self.others.lock().are_busy && keys.len() > 1 && self.patience == BRIEF;
        let start = Instant::now();
        while loses_race || keys.iter().any(|it| self.others.lock().locked.contains(it)) {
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

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        if let Some(change) = &effects.writer {
            self.others.lock().writer = change.row.clone();
        }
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

#[tokio::test(start_paused = true)]
async fn a_batch_on_busy_rows_soon_queues_for_them() -> Result<()> {
    let (database, start) = (Contended::with_locked([]), Instant::now());
    database.others.lock().are_busy = true;
    let batch = Batch::new().add(&key(0), 1).add(&key(1), 1);
    assert!(database.store().apply(batch).await?.is_applied());
    assert_eq!(start.elapsed(), 2 * BRIEF + COMMIT);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn writes_that_have_waited_for_a_lock_leave_their_room_to_later_ones() {
    let database = Contended::with_locked([]);
    let store = database.store();
    for _ in 0..2 {
        database.others.lock().locked.insert(key(0));
        let adds = (0..QUEUE_CAPACITY * 3 / 4).map(async |_| store.add(&key(0), 1).await);
        let (added, _) = join(join_all(adds), database.delay_after_freeing(&store, 0)).await;
        assert!(added.iter().all(Result::is_ok));
    }
}

/// A guarded commit of the chunk may still arrive, and only this number stops it.
#[tokio::test(start_paused = true)]
async fn only_a_declined_chunk_is_noted_as_declined() -> Result<()> {
    for (id, disposition, mark, declined) in [
        (0, Disposition::Declined, 0, 1),
        (1, Disposition::Applied, 1, 0),
    ] {
        let database = Contended::with_locked([0]);
        let chunk = Chunk::new(WriterId::new(1), 1, vec![(key(id), 1)], Vec::new())?;
        let settlement = database
            .transactions()
            .settle(&chunk.with_patience(LONG))
            .await?;
        let row = &database.others.lock().writer;
        assert_eq!(
            (settlement.disposition(), row.mark, row.declined),
            (disposition, mark, declined)
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_erasure_is_given_up_if_the_member_keeps_joining() {
    let database = Contended::with_locked([]);
    let erased = timeout(LONG, database.store().erase_member("ann", None)).await;
    let error = erased.unwrap().unwrap_err();
    assert!(error.message().contains("keeps joining"), "{error}");
    assert_eq!(database.others.lock().transactions, 10);
}

#[tokio::test(start_paused = true)]
async fn old_counters_that_stay_locked_are_no_backlog() -> Result<()> {
    for (locked, removed) in [(0, 1_000), (1_000, 0)] {
        let transactions = Contended::with_locked(0..locked).transactions();
        let round = transactions
            .with_retention(&["n=1d".parse()?])
            .maintain()
            .await?;
        assert_eq!((round.counters, round.unfinished), (removed, removed > 0));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_waits_for_no_commit() -> Result<()> {
    let (store, start) = (Contended::with_locked([]).store(), Instant::now());
    assert!(!store.add_capped(&key(0), 1, 1).await?.is_applied());
    assert_eq!(start.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_has_won_one_lock_queues_for_the_next_without_a_search() -> Result<()> {
    let database = Contended::with_locked([0]);
    let (store, batch) = (
        database.store(),
        Batch::new().add(&key(0), 1).add(&key(1), 1),
    );
    let pass_on = async {
        sleep(LONG / 5).await;
        database.others.lock().locked = [key(1)].into();
        let before = database.others.lock().transactions;
        sleep(LONG / 5).await;
        database.others.lock().locked.clear();
        before
    };
    let (applied, before) = join(store.apply(batch), pass_on).await;
    assert!(applied?.is_applied());
    // One try under the lock that it has won, and one that waits.
    assert_eq!(database.others.lock().transactions - before, 2);
    Ok(())
}
