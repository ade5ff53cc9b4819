//! Caps served from held units.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Key, Peek, Period, Reason, Result, Retirement};
use counter_memory::{JournalMode, WriteBehindConfig};
use counter_sql::{SqlConfig, SqlStore};
use futures_util::future::try_join_all;

use crate::{
    file::MemoryFile,
    persistent::insist,
    remote::{Fate, Remote},
    stack::{
        Database, NO_JOURNAL, Stack, assert_says, eventually, key, manual, on_every_stack,
        restless, stats,
    },
};

fn holding_eight() -> WriteBehindConfig {
    manual().escrow("n", 8)
}

async fn show(store: &Counters, times: usize, cap: i64) -> Result<()> {
    for _ in 0..times {
        assert!(store.add_capped(&key("k"), 1, cap).await?.is_applied());
    }
    Ok(())
}

/// The value and the held units.
async fn row(database: &Counters) -> Result<(i64, i64)> {
    let reading = database.read(&key("k")).await?;
    Ok((reading.value(), reading.held()))
}

on_every_stack!(
    daily_and_lifetime_caps_are_delivered_exactly,
    a_retired_writer_that_is_alive_counts_each_add_once,
    lost_replies_grant_nothing_twice,
);

async fn daily_and_lifetime_caps_are_delivered_exactly(stack: Stack) -> Result<()> {
    let mut stores = vec![stack.database().await?];
    for process in 0..4 {
        stores.push(stack.open(process, restless().escrow("n", 25)).await?.0);
    }
    let total = key("k");
    for (day, expected) in [("monday", 300), ("tuesday", 200)] {
        let today = total.in_period(&Period::new(day)?);
        let batch = Batch::new()
            .add_capped(&today, 1, 300)
            .add_capped(&total, 1, 500);
        // This one takes units, and goes idle.
        assert!(insist(&stores[4], batch.clone()).await?.is_applied());
        let serve = async |task: usize| {
            let mut shown = 0;
            while insist(&stores[task % 4], batch.clone()).await?.is_applied() {
                shown += 1;
            }
            Result::<i64>::Ok(shown)
        };
        let shown: i64 = try_join_all((0..12).map(serve)).await?.iter().sum();
        assert_eq!(shown + 1, expected);
        try_join_all(stores.iter().map(Counters::flush)).await?;
        assert_eq!(stores[0].get(&today).await?, expected);
    }
    try_join_all(stores[1..].iter().map(Counters::close)).await?;
    assert_eq!(row(&stores[0]).await?, (500, 0));
    stores[0].close().await
}

async fn a_retired_writer_that_is_alive_counts_each_add_once(stack: Stack) -> Result<()> {
    let database = stack.database().await?;
    let (store, _) = stack.open(0, holding_eight()).await?;
    for (how, gain) in [
        (Retirement::Charge, 8 + 100),
        (Retirement::Release, 3 + 100),
    ] {
        let before = database.get(&key("k")).await?;
        show(&store, 2, 1_000).await?;
        store.record(&key("k"), 100).await?;
        let writer = database.writers().await?[0].id();
        assert_eq!(database.retire_writer(writer, how).await?, [(key("k"), 8)]);
        show(&store, 1, 1_000).await?;
        store.flush().await?;
        assert_eq!(row(&database).await?, (before + gain, 0));
        assert_eq!(store.get(&key("k")).await?, before + gain);
    }
    store.close().await
}

async fn lost_replies_grant_nothing_twice(stack: Stack) -> Result<()> {
    let (store, remote) = stack.open(0, holding_eight()).await?;
    remote.link().fates = [Fate::ReplyLost, Fate::Delivered].repeat(4).into();
    show(&store, 30, 30).await?;
    assert_eq!(
        store.add_capped(&key("k"), 1, 30).await?.reason(),
        Some(Reason::Cap)
    );
    store.close().await?;
    assert_eq!(remote.link().faults, 4);
    assert_eq!(row(&stack.database().await?).await?, (30, 0));
    Ok(())
}

#[tokio::test]
async fn peeks_and_refusals_come_from_memory() -> Result<()> {
    let (stack, k) = (Stack::volatile(NO_JOURNAL), key("k"));
    let (holder, remote) = stack.open(0, holding_eight()).await?;
    let (other, _) = stack.open(1, holding_eight()).await?;
    assert_eq!(holder.peek(&Key::new("plain", 1)?, 1, 100), Peek::Unknown);
    show(&holder, 1, 100).await?;
    other.get(&k).await?;
    // The units might be those of a reservation that an add would expire.
    assert_eq!(other.peek(&k, 1, 8), Peek::Unknown);
    assert_eq!(
        other.add_capped(&k, 1, 8).await?.reason(),
        Some(Reason::HeldElsewhere)
    );
    assert_eq!(other.peek(&k, 1, 8), Peek::HeldElsewhere);
    assert_eq!(other.peek(&k, 1, 9), Peek::Unknown);

    remote.link().down = true;
    assert_eq!(
        (holder.peek(&k, 7, 100), holder.peek(&k, 1, 1)),
        (Peek::Held, Peek::Spent)
    );
    assert_eq!(
        holder.add_capped(&k, 1, 1).await?.reason(),
        Some(Reason::Cap)
    );
    assert_eq!(
        (stats(&holder).held_units, stats(&holder).escrow_waits),
        (7, 1)
    );
    assert_eq!(remote.link().faults, 0);
    Ok(())
}

#[tokio::test]
async fn holds_are_renewed_ahead_of_need() -> Result<()> {
    let (store, _) = Stack::volatile(NO_JOURNAL)
        .open(0, manual().escrow("n", 1_000))
        .await?;
    for _ in 0..5_000 {
        show(&store, 1, 1_000_000).await?;
        tokio::task::yield_now().await;
    }
    assert_eq!(stats(&store).escrow_waits, 1);
    store.close().await
}

#[tokio::test(start_paused = true)]
async fn a_first_hold_that_goes_with_a_whole_flush_has_its_full_size() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, manual().escrow("n", 1_000)).await?;
    // With its value loaded, the add asks for units before the flusher gets to run.
    store.get(&key("k")).await?;
    store.record(&key("other"), 1).await?;
    tokio::try_join!(store.flush(), show(&store, 1, 1_000_000))?;
    let first = remote.link().chunks[0].clone();
    assert_eq!([first.deltas().len(), first.holds().len()], [1, 1]);
    assert_eq!(row(&stack.database().await?).await?, (0, 16));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_it_spends_what_it_holds_and_then_fails() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack
        .open(0, WriteBehindConfig::new().escrow("n", 8))
        .await?;
    show(&store, 4, 100).await?;
    remote.link().down = true;
    tokio::time::sleep(Duration::from_secs(30)).await;
    show(&store, 4, 100).await?;
    let error = store.add_capped(&key("k"), 1, 100).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied);
    remote.link().down = false;
    store.flush().await?;
    show(&store, 1, 100).await?;
    store.close().await?;
    assert_eq!(row(&stack.database().await?).await?, (9, 0));
    Ok(())
}

#[tokio::test]
async fn a_lowered_cap_is_not_served_from_the_old_hold() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let ((store, _), database) = (
        stack.open(0, holding_eight()).await?,
        stack.database().await?,
    );
    show(&store, 1, 100).await?;
    assert!(database.add_capped(&key("k"), 9, 100).await?.is_applied());
    assert_eq!(
        store.add_capped(&key("k"), 1, 10).await?.reason(),
        Some(Reason::Cap)
    );
    assert_eq!(row(&database).await?, (10, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_failed_close_hands_back_plain_adds_and_leaves_spends_to_the_hold() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let (store, remote) = stack.open(0, holding_eight()).await?;
    show(&store, 2, 100).await?;
    store.record(&key("k"), 50).await?;
    remote.link().down = true;
    let error = store.close().await.unwrap_err();
    assert_eq!(error.unsent(), [(key("k"), 50)]);
    assert_says(&error, &["keeps its holds on 1 counters"]);
    assert_eq!(row(&stack.database().await?).await?, (0, 8));
    Ok(())
}

/// Unsynced records can vanish with a volume that crashes, while the machine runs on.
#[tokio::test]
async fn recovery_is_exact_only_on_proof_that_no_spend_is_missing() -> Result<()> {
    use JournalMode::{Synced, Written};
    for (mode, power_loss, value) in [
        (Synced, false, 3),
        (Synced, true, 3),
        (Written, false, 8),
        (Written, true, 8),
    ] {
        let database = Stack::volatile(NO_JOURNAL).database().await?;
        let (file, config) = (MemoryFile::default(), holding_eight().journal_mode(mode));
        let store = file
            .open(&Remote::to(database.clone()), config.clone())
            .await?;
        show(&store, 3, 100).await?;
        let left = match power_loss {
            true => file.after_power_loss(),
            false => MemoryFile::holding(file.bytes()),
        };
        file.crash(store);
        left.open(&Remote::to(database.clone()), config)
            .await?
            .flush()
            .await?;
        assert_eq!(row(&database).await?, (value, 0), "{mode:?}, {power_loss}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_written_journal_that_a_failed_close_has_sealed_is_proof() -> Result<()> {
    let database = Stack::volatile(NO_JOURNAL).database().await?;
    let (file, remote) = (
        MemoryFile::default(),
        Remote::to(counter_check::suite::share(&database)),
    );
    let store = file.open(&remote, holding_eight()).await?;
    show(&store, 3, 100).await?;
    remote.link().down = true;
    assert_says(&store.close().await.unwrap_err(), &["stay in the journal"]);
    let next = file
        .after_power_loss()
        .open(&Remote::to(database.clone()), holding_eight())
        .await?;
    next.flush().await?;
    assert_eq!(row(&database).await?, (3, 0));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_writer_is_retired_and_charged() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, NO_JOURNAL);
    let (store, _) = stack.open(0, holding_eight()).await?;
    show(&store, 2, 100).await?;
    let config = SqlConfig::new(stack.url.as_ref().unwrap()).table_prefix(&stack.prefix);
    let keeper = Counters::new(SqlStore::open(config.retire_after(Duration::from_secs(1))).await?);
    let is_retired = async || keeper.maintain().await.unwrap().writers == 1;
    eventually("the writer is retired", is_retired).await;
    store.close().await?;
    assert_eq!(row(&keeper).await?, (8, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn spends_in_doubt_at_a_failed_close_are_not_added_to_a_charge() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let ((store, remote), database) = (
        stack.open(0, holding_eight()).await?,
        stack.database().await?,
    );
    show(&store, 2, 100).await?;
    remote.link().fates = vec![Fate::RequestLost; 100_000].into();
    let error = store.close().await.unwrap_err();
    assert_eq!(error.in_doubt(), [(key("k"), 2)]);
    let writer = database.writers().await?[0].id();
    database.retire_writer(writer, Retirement::Charge).await?;
    remote.link().fates.clear();
    store.close().await?;
    assert_eq!(row(&database).await?, (8, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn leftovers_smaller_than_an_add_do_not_hold_up_the_end_of_a_cap() -> Result<()> {
    for cap in 20..60 {
        let (stack, mut stores) = (Stack::volatile(NO_JOURNAL), Vec::new());
        for process in 0..4 {
            stores.push(
                stack
                    .open(process, WriteBehindConfig::new().escrow("n", 8))
                    .await?
                    .0,
            );
        }
        let mut shown = 0;
        for _ in 0..100 {
            for store in &stores {
                shown += i64::from(store.add_capped(&key("k"), 3, cap).await?.is_applied());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(shown, cap / 3, "cap {cap}");
    }
    Ok(())
}

/// It was once refused from the value that it had just loaded, and so nothing ever expired.
#[tokio::test(start_paused = true)]
async fn a_first_call_is_not_kept_out_by_a_reservation_past_its_deadline() -> Result<()> {
    let (stack, k) = (Stack::volatile(crate::stack::NO_JOURNAL), key("k"));
    let reserve =
        counter_core::Batch::new().reserve(&k, "r", 4, 8, std::time::Duration::from_millis(1));
    assert!(stack.database().await?.apply(reserve).await?.is_applied());
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    let (store, _) = stack
        .open(0, crate::stack::manual().escrow(k.name(), 8))
        .await?;
    assert!(store.add_capped(&k, 5, 8).await?.is_applied());
    store.close().await
}

#[tokio::test(start_paused = true)]
async fn held_units_serve_adds_and_batches_while_the_database_is_down() -> Result<()> {
    let (store, remote) = Stack::volatile(NO_JOURNAL).open(0, holding_eight()).await?;
    let both = (Batch::new().add_capped(&key("k"), 1, 100)).add_capped(&key("l"), 1, 100);
    assert!(store.apply(both.clone()).await?.is_applied());
    remote.link().down = true;
    assert_eq!(store.apply(both).await?.value(), 2);
    assert_eq!(store.add_capped(&key("k"), 1, 100).await?.value(), 3);
    let buffer = store.store().clone().buffer().unwrap();
    let at_once = buffer.try_add_capped(&key("k"), 2, 100);
    assert_eq!(at_once.map(|it| it.value()), Some(5));
    let plain = Batch::new().add(&key("unloaded"), 1).add(&key("too"), 1);
    assert!(buffer.record_batch(&plain).await?);
    Ok(())
}
