//! Idle buckets and past windows go away.

use counter_store::{
    Calendar, Key,
    limiter::{Limit, Window},
};

use crate::rig::*;

async fn spend(rig: &Rig, limit: &Limit, ids: u32) {
    for id in 0..ids {
        assert!(rig.limiter.check(limit, id, 1).await.unwrap().is_admitted());
    }
}

fn window(window: Window) -> Limit {
    Limit::window("calls", 5, window, &Calendar::utc()).unwrap()
}

#[tokio::test]
async fn a_counter_goes_a_minute_after_it_has_come_to_mean_nothing() {
    // The second bucket's ticks are far from nanoseconds, and it is full again within 2.
    for (limit, life) in [
        (bucket("1/1h"), HOUR),
        (bucket("600000000/s"), 2 * NANO),
        (window(Window::Day), 12 * HOUR),
    ] {
        let rig = Rig::new();
        spend(&rig, &limit, 1).await;
        let stranger = rig.other_process().limiter;
        rig.clock.advance(life + MINUTE - NANO);
        assert_eq!(stranger.clean_up().await.unwrap().removed, 0);
        rig.clock.advance(NANO);
        assert_eq!(stranger.clean_up().await.unwrap().removed, 1);
        assert_eq!(rows(&rig.counters).await, []);
    }
}

#[tokio::test]
async fn a_bucket_that_is_used_between_the_scan_and_the_removal_stays() {
    let (rig, limit) = (Rig::new(), bucket("3/1m"));
    assert_eq!(rig.drain(&limit).await, 3);
    rig.clock.advance(HOUR);
    let (other, same) = (rig.other_process(), limit.clone());
    (rig.store).before_next_batch(async move { assert_eq!(other.drain(&same).await, 3) });
    assert_eq!(rig.limiter.clean_up().await.unwrap().removed, 0);
    assert_eq!(rig.drain(&limit).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_cleans_up_by_itself_until_it_is_dropped() {
    let rig = Rig::new();
    spend(&rig, &bucket("1/s"), 900).await;
    spend(&rig, &window(Window::Second), 900).await;
    spend(&rig, &bucket("1/2h"), 1).await;
    rig.clock.advance(HOUR);
    tokio::time::sleep(11 * SECOND).await;
    assert_eq!(rows(&rig.counters).await.len(), 1);

    drop(rig.limiter);
    rig.clock.advance(2 * HOUR);
    tokio::time::sleep(MINUTE).await;
    assert_eq!(rows(&rig.counters).await.len(), 1);
}

#[tokio::test]
async fn short_lived_processes_get_past_the_buckets_that_are_in_use() {
    let rig = Rig::new();
    spend(&rig, &bucket("1/1d"), 600).await;
    spend(&rig, &bucket("1/s"), 100).await;
    rig.clock.advance(HOUR);
    // Each sees over a third of the buckets, so 80 of them miss one less than once in a trillion runs.
    let mut removed = 0;
    for _ in 0..80 {
        removed += rig
            .other_process()
            .limiter
            .clean_up()
            .await
            .unwrap()
            .removed;
    }
    assert_eq!((removed, rows(&rig.counters).await.len()), (100, 600));
}

#[tokio::test]
async fn a_round_is_bounded_and_a_pass_takes_the_rest_but_nothing_foreign() {
    let rig = Rig::new();
    spend(&rig, &bucket("1/s"), 600).await;
    spend(&rig, &window(Window::Minute), 600).await;
    rig.clock.advance(HOUR);
    let cleaned = rig.limiter.clean_up().await.unwrap();
    assert_eq!((cleaned.removed, cleaned.unfinished), (500, true));

    for name in ["limiter:buckets", "limiter:windows"] {
        let foreign = Key::new(name, "not 0/0 ours").unwrap();
        rig.counters.add(&foreign, 1).await.unwrap();
    }
    assert_eq!(rig.limiter.clean_up_all().await.unwrap(), 700);
    assert_eq!(rows(&rig.counters).await.len(), 2);
    assert!(!rig.limiter.clean_up().await.unwrap().unfinished);
}
