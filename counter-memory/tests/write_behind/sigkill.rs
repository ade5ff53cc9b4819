//! Kills a real process at random moments: while it starts, recovers, adds, flushes and rewrites.
//!
//! The child is this program, running the same test with [`CHILD`] set.

use std::{
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use counter_core::{Batch, Counters, Result};
use counter_memory::JournalMode;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::stack::{
    Database, PATIENCE, Stack, WRITTEN, eventually, key, keys, manual, open, open_sql, restless,
};

/// The URL, the table prefix, the file of notes, and the journal's directory and mode, one a line.
const CHILD: &str = "COUNTER_TEST_SIGKILL_CHILD";
/// Task `t` adds to key `t`. Task 0 adds to key `TASKS` too, in the same batch.
const TASKS: usize = 8;

async fn be_the_child_if_asked() -> Result<()> {
    let Ok(orders) = env::var(CHILD) else {
        return Ok(());
    };
    let [url, prefix, notes, directory, mode] = Vec::from_iter(orders.lines())[..] else {
        panic!("bad orders: {orders}");
    };
    let busy = restless()
        .flush_interval(Duration::from_millis(2))
        .chunk_keys(3);
    let busy = busy.journal(directory).journal_rewrite_bytes(4_096);
    let config = match mode {
        "written" => busy,
        "synced" => busy.journal_mode(JournalMode::Synced),
        _ => manual().journal_mode(JournalMode::None),
    };
    let store = open(open_sql(url, prefix).await?, config).await?;
    let notes = File::options().append(true).open(notes).unwrap();
    let tasks = try_join_all((0..TASKS).map(|task| add_for_ever(&store, task, &notes)));
    // An orphan must not run for ever.
    let ended = tokio::time::timeout(PATIENCE, tasks).await;
    panic!("the child was not killed: {ended:?}");
}

/// Notes `2 * task` before each add, and one more than that after it.
async fn add_for_ever(store: &Counters, task: usize, mut notes: &File) -> Result<()> {
    loop {
        notes.write_all(&[2 * task as u8]).unwrap();
        if task == 0 {
            let pair = Batch::new().add(&key(0), 1).add(&key(TASKS), 1);
            assert!(store.apply(pair).await?.is_applied());
        } else {
            store.record(&key(task), 1).await?;
        }
        notes.write_all(&[2 * task as u8 + 1]).unwrap();
        tokio::task::yield_now().await;
    }
}

struct Victim {
    child: Child,
    notes: PathBuf,
}

impl Victim {
    fn start(stack: &Stack, test: &str, mode: &str) -> Self {
        let notes = stack.folder.path().join("notes");
        File::create(&notes).unwrap();
        let text = |path: &Path| path.display().to_string();
        let (url, prefix) = (stack.url.clone().unwrap(), stack.prefix.clone());
        let orders = [
            url,
            prefix,
            text(&notes),
            text(&stack.journal_directory(0)),
            mode.into(),
        ];
        let child = Command::new(env::current_exe().unwrap())
            .args([
                "--exact",
                "--include-ignored",
                "--nocapture",
                &format!("sigkill::{test}"),
            ])
            .env(CHILD, orders.join("\n"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { child, notes }
    }

    async fn wait_for_an_acknowledgement(&mut self) {
        let has_one = async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the child ended");
            fs::read(&self.notes)
                .unwrap()
                .iter()
                .any(|note| note % 2 == 1)
        };
        eventually("the child adds", has_one).await;
    }

    /// Returns its notes.
    fn kill(mut self) -> Vec<u8> {
        self.child.kill().unwrap();
        assert_eq!(
            self.child.wait().unwrap().code(),
            None,
            "not ended by the signal"
        );
        fs::read(&self.notes).unwrap()
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Whether the totals grew by at least what was acknowledged and at most what was attempted.
fn judge(before: &[i64], after: &[i64], notes: &[u8]) -> Result<(), String> {
    let count = |note: usize| notes.iter().filter(|it| usize::from(**it) == note).count() as i64;
    for task in 0..TASKS {
        let (grown, allowed) = (
            after[task] - before[task],
            count(2 * task + 1)..=count(2 * task),
        );
        if !allowed.contains(&grown) {
            return Err(format!("key {task} grew by {grown}, outside {allowed:?}"));
        }
    }
    if after[0] != after[TASKS] {
        return Err(format!("a batch was split: {after:?}"));
    }
    Ok(())
}

async fn recover(stack: &Stack) -> Result<Vec<i64>> {
    stack.open(0, manual()).await?.0.close().await?;
    stack.stored(&keys(TASKS + 1)).await
}

async fn kill_again_and_again(database: Database, test: &str, kills: usize) -> Result<()> {
    be_the_child_if_asked().await?;
    let (stack, mut random) = (Stack::new(database, WRITTEN), fastrand::Rng::with_seed(1));
    let (mut totals, mut notes) = (recover(&stack).await?, Vec::new());
    for kill in 1..=kills {
        let mode = ["written", "synced"][random.usize(..2)];
        let mut victim = Victim::start(&stack, test, mode);
        // Every sixth dies early, perhaps while it recovers the journal of the one before.
        if kill % 6 != 2 {
            victim.wait_for_an_acknowledgement().await;
        }
        sleep(Duration::from_micros(random.u64(..40_000))).await;
        notes.extend(victim.kill());
        if kill % 3 == 0 {
            let recovered = recover(&stack).await?;
            assert_eq!(
                judge(&totals, &recovered, &notes),
                Ok(()),
                "after kill {kill}"
            );
            (totals, notes) = (recovered, Vec::new());
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() -> Result<()> {
    kill_again_and_again(Database::Sqlite, "sqlite", 60).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres() -> Result<()> {
    kill_again_and_again(Database::Postgres, "postgres", 12).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB or MySQL"]
async fn mysql() -> Result<()> {
    kill_again_and_again(Database::Mysql, "mysql", 12).await
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_journal_the_judge_finds_lost_adds() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, WRITTEN);
    let mut victim = Victim::start(&stack, "sqlite", "none");
    victim.wait_for_an_acknowledgement().await;
    let notes = victim.kill();
    let verdict = judge(&[0; TASKS + 1], &recover(&stack).await?, &notes);
    assert!(verdict.unwrap_err().contains("grew by 0"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_shares_the_folder_recovers_the_journal_of_one_that_dies() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, WRITTEN);
    stack.database().await?.close().await?;
    let mut victim = Victim::start(&stack, "sqlite", "synced");
    victim.wait_for_an_acknowledgement().await;
    let (survivor, _) = stack
        .open(0, manual().heartbeat_interval(Duration::from_millis(20)))
        .await?;
    let (database, notes) = (stack.database().await?, victim.kill());
    eventually("the dead writer is gone", async || {
        database.writers().await.unwrap().len() == 1
    })
    .await;
    assert_eq!(
        judge(
            &[0; TASKS + 1],
            &stack.stored(&keys(TASKS + 1)).await?,
            &notes
        ),
        Ok(())
    );
    survivor.close().await
}
