//! The recipe of `apply_in`, commit and `refresh`.

use counter_core::{Batch, Counters};
use sqlx::Pool;

use crate::support::*;

async fn only_a_commit_reaches_the_cache<DB: sqlx::Database>(database: Database)
where
    sqlx::Transaction<'static, DB>: counter_sql::Transaction,
{
    let (redis, place) = (redis(), Place::new(database));
    let store = place.store().await;
    let cache = open_trusting(Counters::new(store.clone()), config(&redis.url())).await;
    let other = open_trusting(place.open().await, config(&redis.url())).await;
    let pool = Pool::<DB>::connect(&place.url).await.unwrap();
    let enter = |who| Batch::new().join_capped(&key(1), who, 1);
    warm(&other, &[key(1)]).await;
    let entry = || ask::<String>(&redis, &["GET", &only_name(&redis)]);
    let untouched = entry();

    let mut transaction = pool.begin().await.unwrap();
    let receipt = store.apply_in(&mut transaction, enter("a")).await.unwrap();
    assert_eq!(receipt.outcome().value(), 1);
    assert_eq!(hit(&other, &key(1)).await, 0);
    transaction.rollback().await.unwrap();
    assert_eq!(entry(), untouched);
    // A receipt holds nothing that the cache believes, so refreshing by mistake is harmless.
    cache.refresh(receipt).await.unwrap();
    assert_eq!(entry(), untouched);

    for (who, gets_the_place) in [("b", true), ("c", false)] {
        let mut transaction = pool.begin().await.unwrap();
        let receipt = store.apply_in(&mut transaction, enter(who)).await.unwrap();
        assert_eq!(receipt.outcome().is_applied(), gets_the_place);
        transaction.commit().await.unwrap();
        cache.refresh(receipt).await.unwrap();
        assert_eq!(hit(&other, &key(1)).await, 1);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn sqlite() {
    only_a_commit_reaches_the_cache::<sqlx::Sqlite>(Database::Sqlite).await;
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL"]
async fn postgres() {
    only_a_commit_reaches_the_cache::<sqlx::Postgres>(Database::Postgres).await;
}

#[tokio::test]
#[ignore = "needs Redis and MariaDB or MySQL"]
async fn mysql() {
    only_a_commit_reaches_the_cache::<sqlx::MySql>(Database::Mysql).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_refresh_that_cannot_read_evicts() {
    let (redis, place) = (redis(), Place::sqlite());
    let (tap, backing) = Tap::on(place.open().await);
    let cache = open_trusting(backing, config(&redis.url())).await;
    warm(&cache, &[key(1)]).await;
    tap.is_down.store(true, std::sync::atomic::Ordering::SeqCst);
    assert!(cache.store().refresh(&[key(1)]).await.is_err());
    assert_eq!(names(&redis), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_read_after_a_flush_sees_a_recorded_add_whoever_folded_it() {
    let (redis, place) = (redis(), Place::sqlite());
    let store = place.store().await;
    let cache = open_trusting(Counters::new(store.clone()), config(&redis.url())).await;
    warm(&cache, &[key(1)]).await;
    cache.flush().await.unwrap();
    assert_eq!(hit(&cache, &key(1)).await, 0);

    let pool = Pool::<sqlx::Sqlite>::connect(&place.url).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    store.record_in(&mut transaction, &key(1), 5).await.unwrap();
    transaction.commit().await.unwrap();
    place.open().await.flush().await.unwrap();
    cache.flush().await.unwrap();
    assert_eq!(cache.get(&key(1)).await.unwrap(), 5);
}
