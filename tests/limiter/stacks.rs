//! Concurrent callers in three processes, on each stack.

use std::time::Duration;

use counter_check::servers::{Kind, Proxy, shared_url, unique_prefix};
use counter_store::{
    CacheConfig, Calendar, Config, Counters, JournalMode, WriteBehindConfig,
    limiter::{Check, Limit, Limiter, Window},
};
use tokio::task::JoinSet;

use crate::rig::*;

/// Makes the checks all at once, spread over the limiters, and tells how many were admitted.
async fn admitted(limiters: &[Limiter], calls: usize, check: impl Fn(usize) -> Check) -> usize {
    let mut tasks = JoinSet::new();
    for (call, limiter) in (0..calls).zip(limiters.iter().cycle()) {
        let (limiter, check) = (limiter.clone(), check(call));
        tasks.spawn(async move { limiter.check_all(&check).await.unwrap().is_admitted() });
    }
    tasks.join_all().await.into_iter().filter(|it| *it).count()
}

async fn assert_exact(config: Config) {
    let mut stores: Vec<Counters> = vec![config.open().await.unwrap()];
    for _ in 1..3 {
        stores.push(match config.is_volatile() {
            true => stores[0].clone(),
            false => config.open().await.unwrap(),
        });
    }
    let clock = Clock::new();
    let limiters = Vec::from_iter(stores.iter().map(|it| clock.limiter(it)));
    let (requests, calendar) = (bucket("21/1m"), Calendar::utc());
    let daily = Limit::window("words", 100, Window::Day, &calendar).unwrap();
    let both = |_| Check::new().of(&requests, "ann", 1).of(&daily, "ann", 2);
    let remaining = async |limit| {
        let stranger = clock.limiter(&stores[1]);
        stranger.check(limit, "ann", 0).await.unwrap().remaining()
    };

    assert_eq!(admitted(&limiters, 90, both).await, 21);
    clock.advance(20 * SECOND);
    assert_eq!(admitted(&limiters, 90, both).await, 7);
    assert_eq!(
        (remaining(&requests).await, remaining(&daily).await),
        (0, 44)
    );
    let refused = limiters[2].check(&requests, "ann", 21).await.unwrap();
    assert_eq!(told(&refused), (false, 0, Some(MINUTE), MINUTE));
    assert!(
        limiters[0]
            .check(&requests, "ann", 22)
            .await
            .unwrap()
            .can_never_fit()
    );

    // Clean-ups race with checks for a bucket that has been idle.
    clock.advance(HOUR);
    let cleaning = futures_util::future::try_join_all(limiters.iter().map(Limiter::clean_up));
    let (cleaned, count) = tokio::join!(cleaning, admitted(&limiters, 90, both));
    assert!(cleaned.unwrap().iter().map(|it| it.removed).sum::<u64>() <= 1);
    assert_eq!(count, 21);
    clock.advance(HOUR);
    assert_eq!(admitted(&limiters, 90, both).await, 1);
    assert_eq!(remaining(&requests).await, 20);

    let repeated = |call: usize| {
        Check::new()
            .of(&requests, "ann", 1)
            .token(format!("t{}", call % 4))
    };
    assert_eq!(admitted(&limiters, 24, repeated).await, 24);
    clock.advance(NANO);
    assert_eq!(admitted(&limiters, 24, repeated).await, 24);
    assert_eq!(remaining(&requests).await, 16);

    clock.advance(24 * HOUR);
    assert_eq!(limiters[0].clean_up().await.unwrap().removed, 2);
    assert_eq!(rows(&stores[1]).await, []);
    assert_eq!(admitted(&limiters, 90, both).await, 21);

    // On the real clock, callers reach the store in another order than that of their moments.
    let (limiters, slow) = (
        Vec::from_iter(stores.iter().map(Limiter::new)),
        bucket("30/30d"),
    );
    for id in 0..5 {
        let one = |_| Check::new().of(&slow, id, 1);
        assert_eq!(admitted(&limiters, 30, one).await, 30);
        assert_eq!(admitted(&limiters, 30, one).await, 0);
    }
    for store in stores {
        store.close().await.unwrap();
    }
}

fn on(kind: Kind) -> Config {
    Config::new(shared_url(kind)).table_prefix(unique_prefix())
}

fn in_file(folder: &tempfile::TempDir) -> Config {
    Config::new(format!("sqlite://{}/limits.db", folder.path().display()))
}

fn cache() -> CacheConfig {
    CacheConfig::new(shared_url(Kind::Redis)).prefix(unique_prefix())
}

/// It would keep for a day whatever the limiter gave it.
fn write_behind() -> WriteBehindConfig {
    let config = WriteBehindConfig::new().journal_mode(JournalMode::None);
    config
        .flush_interval(24 * HOUR)
        .escrow("limiter:windows", 50)
}

#[tokio::test(flavor = "multi_thread")]
async fn volatile() {
    assert_exact(Config::new("memory://")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() {
    assert_exact(in_file(&tempfile::tempdir().unwrap())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn write_behind_over_sqlite() {
    assert_exact(in_file(&tempfile::tempdir().unwrap()).write_behind(write_behind())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres() {
    assert_exact(on(Kind::Postgres)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn mariadb() {
    assert_exact(on(Kind::Mysql)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Oracle's MySQL"]
async fn oracle_mysql() {
    assert_exact(on(Kind::OracleMysql)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Redis"]
async fn cache_over_postgres() {
    assert_exact(on(Kind::Postgres).cache(cache())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB and Redis"]
async fn write_behind_over_a_cache_over_mariadb() {
    assert_exact(on(Kind::Mysql).cache(cache()).write_behind(write_behind())).await;
}

#[tokio::test]
async fn a_clean_up_leaves_no_row_in_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let (counters, clock) = (in_file(&folder).open().await.unwrap(), Clock::new());
    let limiters = [clock.limiter(&counters)];
    let one = |id| Check::new().of(&bucket("1/s"), id, 1);
    assert_eq!(admitted(&limiters, 20, one).await, 20);
    clock.advance(HOUR);
    assert_eq!(limiters[0].clean_up().await.unwrap().removed, 20);
    counters.close().await.unwrap();

    let url = format!("sqlite://{}/limits.db", folder.path().display());
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let rows = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM counter_values");
    assert_eq!(rows.fetch_one(&pool).await.unwrap(), 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn a_check_is_one_round_trip() {
    for kind in [Kind::Postgres, Kind::Mysql] {
        let (proxy, clock) = (Proxy::to(&shared_url(kind)).unwrap(), Clock::new());
        let config = Config::new(proxy.url()).table_prefix(unique_prefix());
        let limiter = clock.limiter(&config.open().await.unwrap());
        proxy.delay_replies(Duration::from_millis(1));
        let monthly = Limit::window("calls", 1_000, Window::Month, &Calendar::utc()).unwrap();
        let one = Check::new().of(&bucket("100/s"), "ann", 1);
        // With a pause the bucket's time is raised, and without one it is not.
        for (check, pause) in [
            (&one, SECOND),
            (&one, NANO),
            (&one.clone().of(&monthly, "ann", 1), SECOND),
        ] {
            let mut trips = Vec::new();
            for _ in 0..15 {
                clock.advance(pause);
                let before = proxy.round_trips();
                assert!(limiter.check_all(check).await.unwrap().is_admitted());
                trips.push(proxy.round_trips() - before);
            }
            // The median, as statements are prepared at first, and the store has work of its own.
            trips.sort_unstable();
            assert_eq!(trips[7], 1, "{kind}, {pause:?}: {trips:?}");
        }
    }
}
