//! The setting `retention`, which maintenance carries out.

use std::time::{Duration, SystemTime};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_store::{Batch, Calendar, Config, Counters, Key, Period, Result, Selection};

async fn maintain(counters: &Counters) -> Result<u64> {
    let mut removed = 0;
    loop {
        let round = counters.maintain().await?;
        assert!(round.counters <= 1_100, "one round is bounded: {round:?}");
        removed += round.counters;
        if !round.unfinished {
            return Ok(removed);
        }
    }
}

async fn old_periods_go_and_nothing_else(url: &str) -> Result<()> {
    let config = Config::new(url).table_prefix(unique_prefix());
    let config = config
        .retention("views=10d".parse()?)
        .retention("views=members:3d".parse()?);
    let counters = config.deadline(Duration::from_secs(60)).open().await?;
    let (views, other) = (Key::new("views", "a")?, Key::new("viewsx", "a")?);
    let days = Calendar::utc().last_days(40, SystemTime::now())?;
    let others = ["2001-01", "2001-W01", "2001-01-01T05+00:00", "2001-bill"].map(Period::new);
    let others: Vec<_> = others.into_iter().collect::<Result<_>>()?;
    let untouched = others
        .iter()
        .map(|it| views.in_period(it))
        .chain([views.clone(), other.in_period(&days[0])]);
    let untouched = Vec::from_iter(untouched);
    let keys = days
        .iter()
        .map(|it| views.in_period(it))
        .chain(untouched.clone());
    drop(
        counters
            .apply(keys.fold(Batch::new(), |batch, key| batch.join(&key, "ann")))
            .await?,
    );
    for part in 0..3 {
        let keys: Result<Vec<_>> = (0..700)
            .map(|id| Key::from_parts("views", days[0].as_str(), &format!("{part}.{id}")))
            .collect();
        counters.record_all(&keys?, 1).await?;
    }

    let removed = maintain(&counters).await?;
    // For half of each day, the zone in which days end last is still a day behind.
    let kept = counters.sum(&views, &days).await? as usize;
    assert!(kept == 10 || kept == 11, "{kept}");
    assert_eq!(removed as usize, 2_100 + 40 - kept);
    assert_eq!(
        counters.sum(&views, &days[40 - kept..]).await? as usize,
        kept
    );
    assert_eq!(
        counters
            .list(&Selection::new("views").in_period(&days[0]))
            .await?,
        []
    );
    let dated = Vec::from_iter(days.iter().map(|it| views.in_period(it)));
    let has_member = counters.is_member_of(&dated, "ann").await?;
    assert_eq!(
        has_member,
        Vec::from_iter((0..40).map(|day| day >= 47 - kept))
    );
    assert_eq!(counters.is_member_of(&untouched, "ann").await?, [true; 6]);
    counters.close().await
}

#[tokio::test]
async fn in_memory() -> Result<()> {
    old_periods_go_and_nothing_else("memory://").await
}

#[tokio::test]
async fn sqlite() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    old_periods_go_and_nothing_else(&format!("sqlite://{}/a.db", folder.path().display())).await
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn pgbouncer() -> Result<()> {
    old_periods_go_and_nothing_else(&shared_url(Kind::PgBouncer)).await
}

#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn mysql() -> Result<()> {
    old_periods_go_and_nothing_else(&shared_url(Kind::Mysql)).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis() -> Result<()> {
    old_periods_go_and_nothing_else(&shared_url(Kind::Redis)).await
}

#[tokio::test(start_paused = true)]
async fn an_hour_goes_once_it_is_too_old() -> Result<()> {
    let config: Config =
        serde_json::from_str(r#"{"url": "memory://", "retention": ["views=2h"]}"#).unwrap();
    let hour = Calendar::in_zone("Asia/Kolkata")?.hour(SystemTime::now())?;
    let (counters, key) = (config.open().await?, Key::new("views", 1)?.in_period(&hour));
    counters.add(&key, 1).await?;
    for (hours, removed) in [(1, 0), (3, 1)] {
        tokio::time::advance(Duration::from_secs(hours * 3600)).await;
        assert_eq!(maintain(&counters).await?, removed);
    }
    Ok(())
}

#[tokio::test]
async fn a_pass_over_many_periods_takes_several_rounds() -> Result<()> {
    let config = Config::new("memory://").retention("views=400d".parse()?);
    let (counters, key) = (config.open().await?, Key::new("views", 1)?);
    for day in Calendar::utc().last_days(30, SystemTime::now())? {
        counters.add(&key.in_period(&day), 1).await?;
    }
    assert!(counters.maintain().await?.unfinished);
    assert!(!counters.maintain().await?.unfinished);
    Ok(())
}
