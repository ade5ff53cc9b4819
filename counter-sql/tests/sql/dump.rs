//! Moving a whole store, and exporting its values.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, Counters, ErrorKind, Key, Period, Reason, Selection};
use counter_memory::{WriteBehind, WriteBehindConfig};
use counter_sql::SqlStore;

use crate::{
    databases::{Place, eventually, key, on_databases, refusal},
    reconcile::pending::add_past_the_folder,
};

on_databases!([
    a_store_moves_to_another_kind_and_back,
    a_dump_that_is_cut_short_bars_the_store,
    only_an_empty_store_is_restored_into,
    a_store_with_tokens_is_not_empty,
    a_dump_waits_for_buffers_and_charges_holds,
    dumps_and_exports_show_one_moment,
    the_first_format_is_restored,
    the_second_format_is_restored,
    reservations_and_pending_adds_move_too,
    a_store_with_only_a_pending_add_is_not_empty,
] on sqlite, postgres, mysql);

const AWKWARD: &str = "a'\"\\\n\t 计数😀";

const HOUR: Duration = Duration::from_secs(3_600);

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
    let reserve = Batch::new().reserve(&key("quota"), "job", 200, 1_000, HOUR);
    assert!(counters.apply(reserve).await.unwrap().is_applied());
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
    let of_writer = quota.held() - 200;
    assert!(quota.value() == 3 && of_writer > 0, "{quota:?}");

    SqlStore::restore(target.config(), &*bytes).await.unwrap();
    let (_, restored) = target.open().await;
    let values = restored.get_many(&[views, key("quota")]).await.unwrap();
    assert_eq!(values, [100, 3 + of_writer]);
    assert_eq!(
        units(&restored, "quota").await,
        (3 + of_writer, 200, of_writer)
    );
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

/// A counter's value, held units and charged ones.
async fn units(counters: &Counters, id: &str) -> (i64, i64, i64) {
    let entry = counters.entry(&key(id)).await.unwrap().unwrap();
    (entry.value(), entry.held(), entry.charged())
}

async fn fill_with_reservations(place: &Place, counters: &Counters) {
    let (quota, removed, year) = (key("quota"), key("removed"), HOUR * 24 * 365);
    for batch in [
        Batch::new().reserve(&quota, AWKWARD, 30, 100, year),
        Batch::new().reserve(&quota, "paid", 10, 100, year),
        Batch::new().commit(&quota, "paid", 7),
        Batch::new().reserve_charging(&quota, "lost", 20, 100, year),
        Batch::new().abandon(&quota, "lost"),
        Batch::new().cancel(&quota, "unwanted"),
        Batch::new().reserve_charging(&removed, "job", 5, 5, year),
        Batch::new().remove(&removed),
    ] {
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
    add_past_the_folder(place, -1, "quota", 4).await;
    add_past_the_folder(place, -2, "new", 9).await;
}

async fn expect_reservations(counters: &Counters) {
    let quota = [key("quota")];
    assert_eq!(units(counters, "quota").await, (31, 30, 20));
    assert_eq!(units(counters, "new").await, (9, 0, 0));
    assert_eq!(units(counters, "removed").await, (0, 5, 0));
    assert!(!counters.read(&key("removed")).await.unwrap().exists());
    let commit = async |id, actual| counters.commit(&quota, id, actual).await.unwrap();
    assert!(commit("paid", 7).await.is_replay());
    let cancelled = commit("unwanted", 1).await;
    assert_eq!(cancelled.reason(), Some(Reason::ReservationEnded));
    assert!(commit("lost", 21).await.is_late());
    assert!(commit(AWKWARD, 2).await.is_applied());
    assert_eq!(units(counters, "quota").await, (34, 0, 0));
}

async fn reservations_and_pending_adds_move_too(place: Place) {
    let (store, counters) = place.open().await;
    fill_with_reservations(&place, &counters).await;
    let mut next = Place::at(&place.url);
    next.direct.clone_from(&place.direct);
    let restored = SqlStore::restore(next.config(), &*dump(&store).await).await;
    let restored = restored.unwrap();
    assert_eq!((restored.reservations, restored.pending), (5, 2));
    let sql = "SELECT due_ms FROM @reservations WHERE reservation_id = 'job'";
    assert_eq!(
        next.application().await.number(sql).await,
        place.application().await.number(sql).await
    );
    let (_, counters) = next.open().await;
    expect_reservations(&counters).await;

    let sql = "UPDATE @reservations SET due_ms = 1 WHERE reservation_id = 'job'";
    next.application().await.run(sql).await;
    eventually("the restored reservation is charged", async || {
        counters.maintain().await.unwrap();
        units(&counters, "removed").await == (5, 0, 5)
    })
    .await;
}

/// Every later release must load this file. All its reservations are due in the year 2200.
async fn the_second_format_is_restored(place: Place) {
    let file = include_bytes!("format-2.dump");
    SqlStore::restore(place.config(), &file[..]).await.unwrap();
    expect_reservations(&place.open().await.1).await;
}

async fn a_store_with_only_a_pending_add_is_not_empty(place: Place) {
    let file = dump(&place.open().await.0).await;
    add_past_the_folder(&place, -1, "new", 9).await;
    let error = SqlStore::restore(place.config(), &*file).await.unwrap_err();
    assert!(error.message().contains("pending adds"), "{error}");
    assert_eq!(place.count("pending").await, 1);
}

#[tokio::test]
async fn tables_of_the_first_format_are_dumped_from_a_file_that_can_only_be_read() {
    let (old, new) = (Place::sqlite(), Place::sqlite());
    let tables = include_str!("../../../tests/fixtures/format-1.sqlite.sql");
    let mut application = old.application().await;
    application.run(&tables.replace("counter_", "@")).await;
    let row = "INSERT INTO @values VALUES ('n', '', 'quota', 7, 2, 1, 0, 0, 1, 1)";
    application.run(row).await;
    let reader = old.config_via(&old.url.replace("mode=rwc", "mode=ro"));
    let bytes = dump(&SqlStore::open(reader).await.unwrap()).await;
    assert_eq!(application.number("SELECT format FROM @meta").await, 1);
    SqlStore::restore(new.config(), &*bytes).await.unwrap();
    assert_eq!(units(&new.open().await.1, "quota").await, (9, 0, 2));
}
