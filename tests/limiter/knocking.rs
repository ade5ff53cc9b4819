//! The memory of refusals.

use counter_store::limiter::Check;

use crate::rig::*;

#[tokio::test]
async fn a_client_that_keeps_knocking_costs_one_batch_a_second() {
    let (rig, limit, everybody) = (Rig::new(), bucket("1/1h"), bucket("1000/s"));
    let check = |id: u32| Check::new().of(&limit, id, 1).of(&everybody, "all", 1);
    assert!(
        rig.limiter
            .check_all(&check(0))
            .await
            .unwrap()
            .is_admitted()
    );
    for knock in 0..3_000 {
        let answer = rig.limiter.check_all(&check(0)).await.unwrap();
        let wait = HOUR - knock * SECOND / 1000;
        assert_eq!(told(&answer), (false, 0, Some(wait), wait));
        if knock % 100 == 0 {
            let other = rig.limiter.check_all(&check(1 + knock)).await.unwrap();
            assert!(other.is_admitted());
        }
        rig.clock.advance(SECOND / 1000);
    }
    assert_eq!(rig.store.batches(), 1 + 30 + 3);
}

#[tokio::test]
async fn memory_never_admits_and_gives_way_as_soon_as_a_cost_fits() {
    let (rig, limit) = (Rig::new(), bucket("10/s"));
    let other = rig.other_process();
    assert_eq!(rig.drain(&limit).await, 10);
    rig.clock.advance(SECOND / 10);
    assert_eq!(other.drain(&limit).await, 1);
    assert_eq!(rig.drain(&limit).await, 0);
    rig.clock.advance(SECOND / 10);
    assert!(!rig.check(&limit, 2).await.is_admitted());
    assert_eq!(rig.drain(&limit).await, 1);
}

#[tokio::test]
async fn a_reset_shows_here_at_once_and_elsewhere_within_a_second() {
    let (rig, limit) = (Rig::new(), bucket("4/1h"));
    let other = rig.other_process();
    assert_eq!((rig.drain(&limit).await, other.drain(&limit).await), (4, 0));
    rig.limiter.reset(&limit, "ann").await.unwrap();
    assert!(rig.check(&limit, 1).await.is_admitted());
    assert_eq!(other.drain(&limit).await, 0);
    rig.clock.advance(SECOND);
    assert_eq!(other.drain(&limit).await, 3);
}

#[tokio::test]
async fn a_clock_that_is_put_back_does_not_keep_a_refusal() {
    let (rig, limit) = (Rig::new(), bucket("4/1h"));
    assert_eq!(rig.drain(&limit).await, 4);
    rig.other_process()
        .limiter
        .reset(&limit, "ann")
        .await
        .unwrap();
    rig.clock.set("2026-12-25T11:00:00Z");
    assert_eq!(rig.drain(&limit).await, 4);
}

#[tokio::test]
async fn it_remembers_ten_thousand_keys_and_asks_about_the_rest() {
    let (rig, limit) = (Rig::new(), bucket("1/1h"));
    for id in (0..10_050).chain(0..10_050) {
        assert!(
            !rig.limiter
                .check(&limit, id, 2)
                .await
                .unwrap()
                .is_admitted()
        );
    }
    assert_eq!(rig.store.batches(), 10_050 + 50);
}
