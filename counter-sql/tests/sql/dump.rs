//! Moving a whole store, and exporting its values.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, Counters, ErrorKind, Key, Period, Reason, Selection};
use counter_memory::{WriteBehind, WriteBehindConfig};
use counter_sql::SqlStore;

use crate::databases::{Place, key, on_databases, refusal};

on_databases!([
    a_store_moves_to_another_kind_and_back,
    a_dump_that_is_cut_short_bars_the_store,
    only_an_empty_store_is_restored_into,
    a_store_with_tokens_is_not_empty,
    a_dump_waits_for_buffers_and_charges_holds,
    dumps_and_exports_show_one_moment,
    the_first_format_is_restored,
] on sqlite, postgres, mysql);

const AWKWARD: &str = "a'\"\\\n\t 计数😀";

async fn dump(store: &SqlStore) -> Vec<u8> {
    let mut bytes = Vec::new();
    assert_eq!(store.dump(&mut bytes).await.unwrap().unflushed, []);
    bytes
}

fn payment() -> Batch {
    Batch::new().add_capped(&key("quota"), 5, 8).token(AWKWARD)
}

async fn fill(counters: &Counters) {
    let awkward = Key::from_parts(AWKWARD, AWKWARD, AWKWARD).unwrap();
    let changes = [
        payment(),
        Batch::new().join(&key("club"), "left behind"),
        Batch::new().remove(&key("club")),
        Batch::new().join(&key("club"), AWKWARD),
        Batch::new().set(&awkward, i64::MIN).set(&key("zero"), 0),
        Batch::new().add(&key("gone"), 1),
        Batch::new().remove(&key("gone")),
    ];
    for batch in changes {
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
}

async fn expect_filled(counters: &Counters) {
    let awkward = Key::from_parts(AWKWARD, AWKWARD, AWKWARD).unwrap();
    assert_eq!(counters.get(&awkward).await.unwrap(), i64::MIN);
    let all = counters.list(&Selection::new("n")).await.unwrap();
    let all = Vec::from_iter(all.iter().map(|it| (it.id(), it.value())));
    assert_eq!(all, [("club", 1), ("quota", 5), ("zero", 0)]);
    let again = counters.join(&key("club"), AWKWARD).await.unwrap();
    assert_eq!(again.reason(), Some(Reason::AlreadyMember));
    let stranger = counters.leave(&key("club"), "left behind").await.unwrap();
    assert_eq!(stranger.reason(), Some(Reason::NotMember));
    let replay = counters.apply(payment()).await.unwrap();
    assert!(replay.is_replay() && replay.is_applied() && replay.value() == 5);
}

async fn a_store_moves_to_another_kind_and_back(place: Place) {
    let (first, last) = (Place::sqlite(), Place::sqlite());
    let (mut store, counters) = first.open().await;
    fill(&counters).await;
    let (id, gone) = (
        counters.store().records().unwrap().store_id().unwrap(),
        key("gone"),
    );
    let version = counters.read(&gone).await.unwrap().version();
    for next in [&place, &last] {
        let restored = SqlStore::restore(next.config(), &*dump(&store).await)
            .await
            .unwrap();
        assert_eq!(
            (restored.counters, restored.members, restored.tokens),
            (4, 1, 1)
        );
        let counters;
        (store, counters) = next.open().await;
        expect_filled(&counters).await;
        assert_ne!(counters.store().records().unwrap().store_id().unwrap(), id);
        assert!(counters.read(&gone).await.unwrap().version() >= version);
    }
}

async fn a_dump_that_is_cut_short_bars_the_store(place: Place) {
    let source = Place::sqlite();
    let (store, counters) = source.open().await;
    fill(&counters).await;
    let whole = dump(&store).await;
    for length in 0..whole.len() - 1 {
        assert!(SqlStore::check_dump(&whole[..length]).is_err(), "{length}");
    }
    let altered = String::from_utf8_lossy(&whole).replace(r#""quota",5"#, r#""quota",6"#);
    for (input, cause) in [
        (&whole[..whole.len() - 9], "cut short"),
        (altered.as_bytes(), "damaged"),
    ] {
        let error = SqlStore::restore(place.config(), input).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.message().contains(cause), "{error}");
        let barred = refusal(place.config()).await;
        assert!(barred.contains("restore"), "{barred}");
    }
    SqlStore::restore(place.config(), &*whole).await.unwrap();
    expect_filled(&place.open().await.1).await;
}

async fn only_an_empty_store_is_restored_into(place: Place) {
    let (store, counters) = place.open().await;
    fill(&counters).await;
    let error = SqlStore::restore(place.config(), &*dump(&store).await)
        .await
        .unwrap_err();
    assert!(
        error.message().contains("only into an empty one"),
        "{error}"
    );
    expect_filled(&place.open().await.1).await;
}

async fn a_dump_waits_for_buffers_and_charges_holds(place: Place) {
    let (store, counters) = place.open().await;
    let slow = WriteBehindConfig::new()
        .journal(place.folder.path().join("journal"))
        .flush_interval(Duration::from_secs(3_600))
        .escrow("n", 10);
    let buffer = Counters::new(WriteBehind::open(place.open().await.1, slow).await.unwrap());
    let views = Key::new("views", 1).unwrap();
    buffer.record(&views, 100).await.unwrap();
    for _ in 0..3 {
        assert!(
            buffer
                .add_capped(&key("quota"), 1, 1_000)
                .await
                .unwrap()
                .is_applied()
        );
    }
    let (bytes, target) = (dump(&store).await, Place::sqlite());
    let quota = counters.read(&key("quota")).await.unwrap();
    assert!(quota.value() == 3 && quota.held() > 0, "{quota:?}");

    SqlStore::restore(target.config(), &*bytes).await.unwrap();
    let (_, restored) = target.open().await;
    let values = restored.get_many(&[views, key("quota")]).await.unwrap();
    assert_eq!(values, [100, 3 + quota.held()]);
    assert_eq!(restored.writers().await.unwrap(), []);
    buffer.close().await.unwrap();
}

/// Units move between the first counter and the last, so every moment has the same total.
async fn dumps_and_exports_show_one_moment(place: Place) {
    let (store, counters) = place.open().await;
    let day =
        |day, id| Key::from_parts("n", &format!("2026-01-{day:02}"), &format!("{id}")).unwrap();
    for number in 1..=12 {
        let all = (0..1_000).fold(Batch::new(), |all, id| all.add(&day(number, id), 1));
        assert!(counters.apply(all).await.unwrap().is_applied());
    }
    let finished = AtomicBool::new(false);
    let mover = async {
        let mut moves = 0;
        while !finished.load(Relaxed) {
            let step = Batch::new().add(&day(1, 0), -1).add(&day(12, 999), 1);
            assert!(counters.apply(step).await.unwrap().is_applied());
            moves += 1;
        }
        moves
    };
    let reader = async {
        let mut total = 0;
        let add = |it: counter_core::Entry| {
            total += it.value();
            Ok(())
        };
        store.export(None, None, add).await.unwrap();
        let bytes = dump(&store).await;
        finished.store(true, Relaxed);
        (total, bytes)
    };
    let (moves, (total, bytes)) = tokio::join!(mover, reader);
    assert!(moves > 0 && total == 12_000, "{total} after {moves} moves");

    let target = Place::sqlite();
    SqlStore::restore(target.config(), &*bytes).await.unwrap();
    let ends = target
        .open()
        .await
        .1
        .get_many(&[day(1, 0), day(12, 999)])
        .await
        .unwrap();
    assert_eq!(ends[0] + ends[1], 2);
    let (mut rows, one_day) = (0, Period::new("2026-01-05").unwrap());
    let count = |_| {
        rows += 1;
        Ok(())
    };
    store
        .export(Some("n"), Some(&one_day), count)
        .await
        .unwrap();
    assert_eq!(rows, 1_000);
}

/// Every later release must load this file. Its token expires in the year 2200.
async fn the_first_format_is_restored(place: Place) {
    let file = include_bytes!("format-1.dump");
    SqlStore::restore(place.config(), &file[..]).await.unwrap();
    expect_filled(&place.open().await.1).await;
}

async fn a_store_with_tokens_is_not_empty(place: Place) {
    let (store, counters) = place.open().await;
    let file = dump(&store).await;
    assert!(
        !counters
            .apply(Batch::new().add_capped(&key(1), 2, 1).token("t"))
            .await
            .unwrap()
            .is_applied()
    );
    let error = SqlStore::restore(place.config(), &file[..])
        .await
        .unwrap_err();
    assert!(error.message().contains("tokens"), "{error}");
    assert!(counters.token_use("t").await.unwrap().is_some());
}
