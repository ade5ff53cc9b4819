//! A flush that is held up, a drop with pending counts and a charge are never silent.

use std::{fs, sync::Arc, time::Duration};

use counter_core::{Counters, ErrorKind, Result};
use counter_sql::{SqlConfig, SqlStore};
use parking_lot::Mutex;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

use crate::remote::Fate;
use crate::stack::{
    Database, NEVER, NO_JOURNAL, Stack, WRITTEN, eventually, key, long_keys, manual,
};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(Level, String)>>>);

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("counter_") && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            line += &format!("{field}={value:?} ");
        });
        self.0.lock().push((*event.metadata().level(), line));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test(start_paused = true)]
async fn counts_that_a_dropped_store_cannot_flush_are_logged() -> Result<()> {
    // With only one subscriber, a test on another thread could mark a call site as unwanted.
    let _second = tracing::Dispatch::new(Log::default());
    for (journal, level, words) in [
        (
            NO_JOURNAL,
            Level::ERROR,
            "1 deltas are lost, and 0 more may be, among them n \"k\" +7",
        ),
        (WRITTEN, Level::WARN, "stay in the journal"),
    ] {
        let (stack, log) = (Stack::volatile(journal), Log::default());
        let _default = tracing::subscriber::set_default(log.clone());
        let (store, remote) = stack.open(0, manual()).await?;
        store.record(&key("k"), 7).await?;
        remote.link().down = true;
        drop(store);
        tokio::time::sleep(3 * crate::stack::PATIENCE).await;
        let lines = log.0.lock();
        assert!(
            lines
                .iter()
                .any(|line| line.0 == level && line.1.contains(words)),
            "{lines:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_blocks_a_flush_is_logged_and_so_is_the_recovery() -> Result<()> {
    let (_second, log) = (tracing::Dispatch::new(Log::default()), Log::default());
    let _default = tracing::subscriber::set_default(log.clone());
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().flush_keys(1)).await?;
    remote.link().fates = [Fate::Refused; 3].into();
    remote.link().locked.insert(key("k"));
    store.record(&key("k"), 1).await?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    remote.link().locked.clear();
    store.flush().await?;
    let expected = [
        (Level::WARN, "broke the link"),
        (Level::INFO, "flushes again"),
        (
            Level::WARN,
            "locked by another transaction; other keys are flushed meanwhile keys=n \"k\"",
        ),
        (
            Level::INFO,
            "no longer locked; their counts are flushed keys=n \"k\"",
        ),
    ];
    let lines = log.0.lock();
    assert_eq!(lines.len(), expected.len(), "{lines:?}");
    for (line, (level, words)) in lines.iter().zip(expected) {
        assert!(line.0 == level && line.1.contains(words), "{line:?}");
    }
    Ok(())
}

#[test]
fn a_store_that_ends_with_its_runtime_tells_once_and_only_of_a_loss() -> Result<()> {
    let _second = tracing::Dispatch::new(Log::default());
    for has_adds in [true, false] {
        let (stack, log) = (Stack::volatile(NO_JOURNAL), Log::default());
        let _default = tracing::subscriber::set_default(log.clone());
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().build().unwrap();
        let (store, _) = runtime.block_on(stack.open(0, manual()))?;
        if has_adds {
            runtime.block_on(store.record(&key("k"), 1))?;
        }
        drop(runtime);
        drop(store);
        let lines = log.0.lock();
        let losses = lines.iter().filter(|it| it.1.contains("are lost"));
        assert_eq!(losses.count(), usize::from(has_adds), "{lines:?}");
    }
    Ok(())
}

#[tokio::test]
async fn what_maintenance_charges_to_a_silent_writer_is_logged() -> Result<()> {
    let (_second, log) = (tracing::Dispatch::new(Log::default()), Log::default());
    let _default = tracing::subscriber::set_default(log.clone());
    let (stack, moment) = (
        Stack::new(Database::Sqlite, NO_JOURNAL),
        Duration::from_millis(1),
    );
    let config = manual().escrow("n", 8).heartbeat_interval(NEVER);
    let (store, _) = stack.open(0, config).await?;
    assert!(store.add_capped(&key("k"), 1, 100).await?.is_applied());
    tokio::time::sleep(20 * moment).await;
    let config = SqlConfig::new(stack.url.as_ref().unwrap()).table_prefix(&stack.prefix);
    let operator = Counters::new(SqlStore::open(config.retire_after(moment)).await?);
    operator.maintain().await?;
    assert_eq!(operator.get(&key("k")).await?, 8);
    let (lines, words) = (log.0.lock(), ["silent writer", "key=n \"k\" units=8"]);
    let is_charge = |it: &(Level, String)| words.iter().all(|word| it.1.contains(word));
    assert!(lines.iter().any(is_charge), "{lines:?}");
    Ok(())
}

#[tokio::test]
async fn a_recovery_tells_of_a_torn_tail_only_if_it_cuts_one() -> Result<()> {
    let _second = tracing::Dispatch::new(Log::default());
    for torn in ["", "torn"] {
        let (stack, log) = (Stack::volatile(WRITTEN), Log::default());
        stack.crash_after(0, manual(), async |store| store.record(&key("k"), 1).await)?;
        let path = stack.journal_directory(0).join("journal");
        fs::write(&path, [fs::read(&path).unwrap(), torn.into()].concat()).unwrap();
        let _default = tracing::subscriber::set_default(log.clone());
        stack.open(0, manual()).await?.0.close().await?;
        let lines = log.0.lock();
        let is_told = lines.iter().any(|it| it.1.contains("cut a torn tail"));
        assert_eq!(is_told, !torn.is_empty(), "{lines:?}");
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_is_not_said_to_take_adds_until_it_has_room() -> Result<()> {
    let (_second, log) = (tracing::Dispatch::new(Log::default()), Log::default());
    let _default = tracing::subscriber::set_default(log.clone());
    let stack = Stack::volatile(WRITTEN);
    let (store, _) = stack
        .open(0, manual().deadline(Duration::from_secs(2)))
        .await?;
    let reserve = stack.journal_directory(0).join("reserve");
    fs::remove_file(&reserve).unwrap();
    std::os::unix::fs::symlink("/dev/full", &reserve).unwrap();
    let error = store.record_all(&long_keys(), 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    tokio::time::sleep(Duration::from_millis(200)).await;
    let takes_adds = async || {
        log.0
            .lock()
            .iter()
            .any(|it| it.1.contains("takes adds again"))
    };
    assert!(!takes_adds().await);
    fs::remove_file(&reserve).unwrap();
    eventually("it takes adds", takes_adds).await;
    store.close().await
}
