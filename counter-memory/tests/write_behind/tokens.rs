//! The tokens under which write-behind repeats the calls that it passes on.

use std::time::Duration;

use counter_check::suite::wrapped;
use counter_core::{Batch, Counters, ErrorKind, Result};
use counter_memory::JournalMode;
use counter_sql::{SqlConfig, SqlStore};
use futures_util::future::{join, try_join_all};

use crate::{
    remote::{Fate, Remote},
    stack::{Database, NO_JOURNAL, Stack, eventually, key, manual, on_every_stack, open},
};

on_every_stack!(refusals_leave_no_pile_of_tokens);

async fn sql(stack: &Stack, retention: Duration) -> Result<SqlStore> {
    let config = SqlConfig::new(stack.url.as_ref().unwrap()).table_prefix(&stack.prefix);
    SqlStore::open(config.token_retention(retention)).await
}

#[tokio::test]
async fn a_repeated_add_applies_once_whatever_the_retention() -> Result<()> {
    let retention = Duration::from_secs(1);
    let add = Batch::new().add_capped(&key("k"), 5, 100);
    for (batch, answer) in [
        (add.clone(), Ok(5)),
        (add.token("mine"), Err(ErrorKind::OutcomeUnknown)),
    ] {
        let stack = Stack::new(Database::Sqlite, NO_JOURNAL);
        let database = Counters::new(sql(&stack, retention).await?);
        let remote = Remote::to(database.clone());
        let store = open(
            wrapped(remote.clone()),
            manual().journal_mode(JournalMode::None),
        )
        .await?;
        assert!(
            database
                .apply(Batch::new().add(&key("witness"), 1).token("w"))
                .await?
                .is_applied()
        );
        remote.link().fates = [Fate::ReplyLostForGood].into();
        let outage = async {
            eventually("the reply is lost", async || remote.link().down).await;
            tokio::time::sleep(2 * retention).await;
            assert!(database.maintain().await.unwrap().tokens > 0);
            remote.link().down = false;
        };
        let (outcome, ()) = join(store.apply(batch), outage).await;
        assert_eq!(outcome.map(|it| it.value()).map_err(|it| it.kind()), answer);
        store.close().await?;
        assert_eq!(stack.stored(&[key("k")]).await?, [5]);
    }
    Ok(())
}

async fn refusals_leave_no_pile_of_tokens(stack: Stack) -> Result<()> {
    let config = manual().heartbeat_interval(Duration::from_millis(50));
    let ((store, _), k) = (stack.open(0, config).await?, key("k"));
    let waves = if stack.journal.is_none() { 20 } else { 1 };
    for _ in 0..waves {
        let outcomes = try_join_all((0..1_000).map(|_| store.add_capped(&k, 1, 0))).await?;
        assert!(outcomes.iter().all(|it| !it.is_applied()));
    }
    let database = sql(&stack, Duration::from_secs(3_600)).await?;
    eventually("the tokens go", async || {
        database.status().await.unwrap().tokens == 0
    })
    .await;
    assert!(!store.add_capped(&k, 1, 0).await?.is_applied());
    store.close().await?;
    assert_eq!(database.status().await?.tokens, 0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_not_repeated_once_its_token_may_be_forgotten() -> Result<()> {
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, manual()).await?;
    let (life, start) = (Duration::from_secs(10), tokio::time::Instant::now());
    remote.link().fates = [Fate::ReplyLostForGood].into();
    let batch = Batch::new().add(&key("k"), 1).token_for("mine", life);
    let error = store.apply(batch).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert!(start.elapsed() < life);
    Ok(())
}
