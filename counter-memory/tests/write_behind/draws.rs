//! Batches that have capped adds under escrow, and something that only the database can decide.

use std::time::Duration;

use counter_check::servers::Proxy;
use counter_core::{Batch, Counters, ErrorKind, Key, Reason, Result, Retirement, Selection};
use counter_memory::WriteBehindConfig;
use futures_util::future::try_join_all;

use crate::{
    locked_rows::lock,
    persistent::insist,
    remote::Fate,
    stack::{
        Database, NEVER, NO_JOURNAL, PATIENCE, SYNCED, Stack, key, manual, on_every_stack, restless,
    },
};

const CAP: i64 = 100_000;

fn seen(user: usize) -> Key {
    Key::new("seen", user).unwrap()
}

/// An ad server's batch: the campaign's daily and lifetime caps, and a user's cap of 3.
fn impression(user: usize, daily_cap: i64) -> Batch {
    let campaign = Batch::new().add_capped(&key("day"), 1, daily_cap);
    (campaign.add_capped(&key("life"), 1, CAP)).add_capped(&seen(user), 1, 3)
}

fn by_hand() -> WriteBehindConfig {
    manual().escrow("n", 1000).heartbeat_interval(NEVER)
}

async fn show(store: &Counters, users: std::ops::Range<usize>) -> Result<()> {
    for user in users {
        assert!(store.apply(impression(user, CAP)).await?.is_applied());
    }
    Ok(())
}

async fn campaign(stack: &Stack) -> Result<Vec<i64>> {
    stack.stored(&[key("day"), key("life")]).await
}

on_every_stack!(
    every_cap_is_delivered_exactly,
    the_holds_are_kept_and_each_reading_is_right,
    a_token_counts_once_across_processes_and_lost_replies,
    a_retirement_counts_exactly_what_was_drawn,
);

/// Batches of all three kinds race in four processes, and in one that has no write-behind.
async fn every_cap_is_delivered_exactly(stack: Stack) -> Result<()> {
    let mut stores = vec![stack.database().await?];
    for process in 0..4 {
        stores.push(stack.open(process, restless().escrow("n", 25)).await?.0);
    }
    let serve = async |task: usize| {
        let (mut shown, mut to_users) = (0, 0);
        for round in 0.. {
            let (batch, has_user) = match (task + round) % 4 {
                0 if task.is_multiple_of(2) => (
                    Batch::new()
                        .add_capped(&key("day"), 1, 400)
                        .add_capped(&key("life"), 1, CAP),
                    0,
                ),
                _ => (impression(round, 400), 1),
            };
            let outcome = insist(&stores[task % 5], batch).await?;
            match outcome.refusal().map(|it| it.operation()) {
                None => (shown, to_users) = (shown + 1, to_users + has_user),
                Some(2) => {}
                Some(_) => break,
            }
        }
        Result::<[i64; 2]>::Ok([shown, to_users])
    };
    let served = try_join_all((0..10).map(serve)).await?;
    let [shown, to_users] = [0, 1].map(|at| served.iter().map(|it| it[at]).sum::<i64>());
    try_join_all(stores[1..].iter().map(Counters::close)).await?;
    assert_eq!((shown, campaign(&stack).await?), (400, vec![400, 400]));
    assert_eq!(stores[0].read(&key("life")).await?.held(), 0);
    let users = stores[0].top(&Selection::new("seen"), 1000).await?;
    assert_eq!(users.iter().map(|it| it.value()).sum::<i64>(), to_users);
    assert_eq!(users[0].value(), 3);
    stores[0].close().await
}

async fn the_holds_are_kept_and_each_reading_is_right(stack: Stack) -> Result<()> {
    let (store, remote) = stack.open(0, by_hand()).await?;
    assert_eq!(store.add_capped(&key("day"), 5, CAP).await?.value(), 5);
    for user in 0..200 {
        let outcome = store.apply(impression(user / 4, CAP)).await?;
        let shown = (user / 4 * 3 + (user % 4 + 1).min(3)) as i64;
        assert_eq!(outcome.reason(), (user % 4 == 3).then_some(Reason::Cap));
        let values = Vec::from_iter(outcome.readings().iter().map(|(_, it)| it.value()));
        assert_eq!(values[..2], [shown + 5, shown]);
    }
    let chunks = remote.link().chunks.len();
    assert!(chunks < 12, "{chunks} chunks");
    assert_eq!(store.top(&Selection::new("n"), 1).await?[0].value(), 155);
    show(&store, 100..101).await?;
    assert_eq!(store.get(&key("life")).await?, 151);
    show(&store, 101..102).await?;
    assert_eq!(store.add_capped(&key("life"), 1, CAP).await?.value(), 153);
    show(&store, 102..103).await?;
    store.set(&key("day"), 7).await?;
    store.close().await?;
    assert_eq!(campaign(&stack).await?, [7, 154]);
    Ok(())
}

async fn a_token_counts_once_across_processes_and_lost_replies(stack: Stack) -> Result<()> {
    let ((one, remote), (other, _)) = (
        stack.open(0, by_hand()).await?,
        stack.open(1, by_hand()).await?,
    );
    let database = stack.database().await?;
    show(&one, 100..101).await?;
    for (user, fate) in [Fate::Delivered, Fate::ReplyLost, Fate::RequestLost]
        .into_iter()
        .enumerate()
    {
        let batch = impression(user, CAP).token(format!("t{user}"));
        remote.link().fates.push_back(fate);
        let first = one.apply(batch.clone()).await?.into_replay();
        for store in [&one, &other, &database] {
            assert_eq!(store.apply(batch.clone()).await?, first);
        }
    }
    assert_eq!(remote.link().faults, 2);
    try_join_all([one.close(), other.close(), database.close()]).await?;
    assert_eq!(campaign(&stack).await?, [4, 4]);
    Ok(())
}

async fn a_retirement_counts_exactly_what_was_drawn(stack: Stack) -> Result<()> {
    let ((store, _), database) = (stack.open(0, by_hand()).await?, stack.database().await?);
    for (shown, how) in [(5, Retirement::Release), (10, Retirement::Charge)] {
        show(&store, shown - 5..shown).await?;
        let writer = database.writers().await?[0].id();
        database.retire_writer(writer, how).await?;
        assert_eq!(campaign(&stack).await?, [shown as i64; 2]);
    }
    show(&store, 10..15).await?;
    try_join_all([store.close(), database.close()]).await?;
    assert_eq!(campaign(&stack).await?, [15, 15]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn memory_does_not_answer_for_a_batch_that_may_still_arrive() -> Result<()> {
    let stack = Stack::volatile(NO_JOURNAL);
    let ((store, remote), database) = (stack.open(0, by_hand()).await?, stack.database().await?);
    show(&store, 0..1).await?;
    remote.link().fates.push_back(Fate::RequestLost);
    let error = store.apply(impression(1, CAP)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(store.get(&seen(1)).await?, 0);

    let late =
        impression(1, CAP).drawing_on(database.writers().await?[0].id(), [key("day"), key("life")]);
    assert!(database.apply(late).await?.is_applied());
    assert_eq!(store.get_many(&[seen(1), key("day")]).await?, [1, 2]);

    // A counter that gets plain adds must soon be back in memory, so this batch is repeated.
    remote.link().fates.push_back(Fate::ReplyLost);
    let with_total = impression(9, CAP).add(&seen(10), 1);
    assert!(store.apply(with_total).await?.is_applied());
    assert_eq!(database.get(&seen(10)).await?, 1);

    tokio::time::sleep(Duration::from_secs(301)).await;
    show(&store, 2..3).await?;
    let reads = remote.link().reads.len();
    assert_eq!(
        [store.get(&seen(1)).await?, store.get(&seen(1)).await?],
        [1, 1]
    );
    assert_eq!(remote.link().reads.len(), reads + 1);
    store.close().await
}

/// Its token could be forgotten by then, and the batch would count twice.
#[tokio::test(start_paused = true)]
async fn a_batch_that_has_long_been_in_doubt_is_not_repeated_for_a_new_loan() -> Result<()> {
    let (stack, minute) = (Stack::volatile(NO_JOURNAL), Duration::from_secs(60));
    let (store, remote) = stack.open(0, by_hand().deadline(60 * minute)).await?;
    let database = stack.database().await?;
    show(&store, 0..1).await?;
    remote.link().fates.push_back(Fate::RequestLost);
    remote.link().lag = Some(4 * minute);
    let end_the_loan = async {
        tokio::time::sleep(6 * minute).await;
        let writer = database.writers().await?[0].id();
        database.retire_writer(writer, Retirement::Release).await
    };
    let with_total = impression(1, CAP).add(&seen(10), 1);
    let (applied, retired) = tokio::join!(store.apply(with_total), end_the_loan);
    retired?;
    assert_eq!(applied.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(database.get(&seen(10)).await?, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn recovery_counts_every_draw_and_charges_nothing() -> Result<()> {
    let stack = Stack::new(Database::Sqlite, SYNCED);
    stack.crash_after(0, by_hand(), async |store| show(store, 0..5).await)?;
    assert_eq!(campaign(&stack).await?, [0, 0]);
    let (store, _) = stack.open(0, by_hand()).await?;
    assert_eq!(store.get(&key("life")).await?, 5);
    store.close().await?;
    assert_eq!(campaign(&stack).await?, [5, 5]);
    Ok(())
}

async fn draws_lock_no_escrowed_row(database: Database) -> Result<()> {
    let stack = Stack::new(database, NO_JOURNAL);
    let (store, _) = stack.open(0, by_hand()).await?;
    show(&store, 0..1).await?;
    let commit = lock(&stack, &[key("day"), key("life")]).await?;
    // The last is refused, and so takes the locked path.
    for applies in [true, true, false] {
        let outcome = tokio::time::timeout(PATIENCE / 2, store.apply(impression(0, CAP))).await;
        assert_eq!(
            outcome.expect("it waits for the lock")?.is_applied(),
            applies
        );
    }
    assert_eq!(store.get(&key("day")).await?, 3);
    commit.await;
    store.close().await?;
    assert_eq!(campaign(&stack).await?, [103, 103]);
    Ok(())
}

async fn one_locked_user_stops_no_other(database: Database) -> Result<()> {
    let stack = Stack::new(database, NO_JOURNAL);
    let (store, _) = stack.open(0, by_hand()).await?;
    show(&store, 0..2).await?;
    let commit = lock(&stack, &[seen(0)]).await?;
    let waiting = [
        impression(0, CAP),
        Batch::new().add(&key("day"), 1).add(&seen(0), 1),
    ];
    let others = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let shown = tokio::time::timeout(PATIENCE / 2, show(&store, 2..6)).await;
        commit.await;
        shown.expect("they wait for the lock")
    };
    tokio::try_join!(try_join_all(waiting.map(|it| store.apply(it))), others)?;
    store.close().await?;
    assert_eq!(campaign(&stack).await?, [7, 6]);
    Ok(())
}

/// The fewest of many tries. The first must prepare its statements, and on a busy machine most find
/// their connection idle for so long that they try it first.
async fn trips(proxy: &Proxy, call: impl AsyncFnMut(usize) -> Result<()>) -> Result<u64> {
    trips_after(proxy, async |_| Ok(()), call).await
}

async fn trips_after(
    proxy: &Proxy,
    mut prepare: impl AsyncFnMut(usize) -> Result<()>,
    mut call: impl AsyncFnMut(usize) -> Result<()>,
) -> Result<u64> {
    let mut fewest = u64::MAX;
    for round in 0..30 {
        prepare(round).await?;
        let before = proxy.round_trips();
        call(round).await?;
        fewest = fewest.min(proxy.round_trips() - before);
    }
    Ok(fewest)
}

async fn escrow_takes_few_round_trips(database: Database) -> Result<()> {
    let mut stack = Stack::new(database, NO_JOURNAL);
    let proxy = Proxy::to(stack.url.as_ref().unwrap()).unwrap();
    stack.url = Some(proxy.url());
    let (store, _) = stack.open(0, by_hand()).await?;
    proxy.delay_replies(Duration::from_millis(2));
    for cap in [3, 30, CAP] {
        let first_hold = async |round| {
            store
                .add_capped(&key(format!("{cap} {round}")), 1, cap)
                .await
                .map(drop)
        };
        assert_eq!(
            trips(&proxy, first_hold).await?,
            2,
            "a read and a chunk, under {cap}"
        );
    }
    assert_eq!(
        trips(&proxy, async |round| show(&store, round..round + 1).await).await?,
        1
    );
    let refused = async |_| store.apply(impression(0, CAP)).await.map(drop);
    assert_eq!(trips(&proxy, refused).await?, 1);
    assert_eq!(
        trips(&proxy, async |_| store.get(&key("day")).await.map(drop)).await?,
        1
    );
    let eight = async |round| {
        let users = (0..8).map(|user| store.apply(impression(100 * round + user + 10, CAP)));
        try_join_all(users).await.map(drop)
    };
    let shared = trips(&proxy, eight).await?;
    assert!(shared <= 3, "eight batches took {shared} round trips");
    store.close().await?;

    let (store, _) = stack.open(0, by_hand()).await?;
    let flush = async |round| {
        store.record(&seen(round), 1).await?;
        store.flush().await
    };
    // On MySQL a write first tries a connection that has been idle for a few milliseconds. The other
    // one is idle meanwhile, so every later flush would have to try one too.
    let use_both_connections = async |round| {
        let unloaded = key(format!("unloaded {round}"));
        tokio::try_join!(store.flush(), store.get(&unloaded)).map(drop)
    };
    assert_eq!(
        trips_after(&proxy, use_both_connections, flush).await?,
        2,
        "the chunk, and at the same time the look for pending adds"
    );
    store.close().await
}

mod on_servers {
    use super::*;
    crate::locked_rows::on!(
        draws_lock_no_escrowed_row,
        one_locked_user_stops_no_other,
        escrow_takes_few_round_trips
    );
}

#[tokio::test]
async fn a_read_of_a_lent_counter_includes_the_unflushed_adds() -> Result<()> {
    let (store, _) = Stack::volatile(NO_JOURNAL).open(0, by_hand()).await?;
    show(&store, 0..1).await?;
    store.record(&key("day"), 5).await?;
    assert_eq!(store.get(&key("day")).await?, 6);
    Ok(())
}
