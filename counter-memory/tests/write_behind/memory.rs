//! The memory bound, in bytes.

use std::time::Duration;

use counter_core::{ErrorKind, Result};

use crate::stack::{NO_JOURNAL, Stack, assert_says, key, manual, stats};

#[tokio::test(start_paused = true)]
async fn adds_wait_at_the_bound_and_a_flush_starts_at_half() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().max_pending_bytes(100_000)).await?;
    remote.link().down = true;
    let mut taken = Vec::new();
    let error = loop {
        let key = key(format!("{:0120}", taken.len()));
        match store.record(&key, 1).await {
            Ok(()) => taken.push(key),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::Overloaded);
    assert_says(&error, &["100000 bytes of max_pending_bytes"]);
    assert!((100_000..101_000).contains(&stats(&store).pending_bytes));
    remote.link().down = false;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(stack.stored(&taken).await?, vec![1; taken.len()]);
    assert_eq!(stats(&store).pending_bytes, 0);
    Ok(())
}

#[cfg(target_os = "linux")]
mod measured {
    use std::{env, fs, process::Command};

    use futures_util::future::try_join_all;

    use super::*;
    use crate::stack::WRITTEN;

    /// The length of the ids, and whether there is a journal.
    const CHILD: &str = "COUNTER_TEST_MEMORY_CHILD";
    const BOUND: usize = 48 << 20;

    fn peak_bytes() -> usize {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:"));
        let kilobytes = line.and_then(|line| line.split_whitespace().nth(1));
        kilobytes.unwrap().parse::<usize>().unwrap() << 10
    }

    async fn fill(id_bytes: usize, has_journal: bool) -> Result<()> {
        let stack = Stack::volatile(WRITTEN.filter(|_| has_journal));
        let config = manual().max_pending_bytes(BOUND).chunk_keys(1_000);
        let (store, remote) = stack.open(0, config.journal_rewrite_bytes(1 << 20)).await?;
        remote.link().down = true;
        let (before, mut ids) = (peak_bytes(), 0..);
        while stats(&store).pending_bytes < BOUND as u64 * 98 / 100 {
            let keys = Vec::from_iter(
                ids.by_ref()
                    .take(200)
                    .map(|id| key(format!("{id:0id_bytes$}"))),
            );
            try_join_all(keys.iter().map(|key| store.record(key, 1))).await?;
            remote.link().chunks.clear();
        }
        let used = peak_bytes() - before;
        println!("ids of {id_bytes} bytes, journal {has_journal}: {used} of {BOUND} bytes");
        assert!((BOUND / 2..BOUND * 21 / 20).contains(&used));
        Ok(())
    }

    /// Each case runs in a process of its own, which is this program.
    #[tokio::test]
    async fn the_process_grows_by_about_the_bound() -> Result<()> {
        if let Ok(case) = env::var(CHILD) {
            let (id_bytes, has_journal) = case.split_once(' ').unwrap();
            return fill(id_bytes.parse().unwrap(), has_journal.parse().unwrap()).await;
        }
        for case in ["8 false", "120 false", "120 true", "2000 true"] {
            let name = "memory::measured::the_process_grows_by_about_the_bound";
            let mut child = Command::new(env::current_exe().unwrap());
            let output = child
                .args([name, "--exact", "--nocapture"])
                .env(CHILD, case)
                .output()
                .unwrap();
            let told = String::from_utf8_lossy(&output.stdout);
            println!("{told}");
            assert!(output.status.success() && told.contains("ids of"));
        }
        Ok(())
    }
}
