//! Erasing a member, and moving a counter with many members.

use counter_core::{Batch, Counters, Key, Selection};
use futures_util::future::join;

use crate::databases::{Place, key, on_databases};

on_databases!([
    a_member_is_erased_from_removed_counters_too,
    a_move_takes_any_number_of_members,
    no_move_carries_a_member_past_an_erasure,
    a_removed_counter_with_held_units_is_shown,
] on sqlite, postgres, mysql);

async fn join_all(counters: &Counters, key: &Key, members: impl Iterator<Item = String>) {
    for members in Vec::from_iter(members).chunks(1_000) {
        let batch = members
            .iter()
            .fold(Batch::new(), |batch, it| batch.join(key, it));
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
}

async fn a_member_is_erased_from_removed_counters_too(place: Place) {
    let (_, counters) = place.open().await;
    let joins = (0..450).fold(Batch::new(), |batch, id| {
        batch.join(&key(id), "ann").join(&key(id), "anna")
    });
    assert!(counters.apply(joins).await.unwrap().is_applied());
    counters.remove(&key(0)).await.unwrap();
    assert_eq!(
        counters.erase_member("ann", Some("other")).await.unwrap(),
        0
    );
    assert_eq!(counters.erase_member("ann", None).await.unwrap(), 449);
    assert_eq!(place.count("members").await, 450);
    assert_eq!(place.count("members WHERE member_id = 'ann'").await, 0);
    assert_eq!(counters.get(&key(1)).await.unwrap(), 2);
}

async fn a_move_takes_any_number_of_members(place: Place) {
    let (_, counters) = place.open().await;
    join_all(&counters, &key("old"), (0..11_000).map(|it| it.to_string())).await;
    join_all(
        &counters,
        &key("new"),
        (10_000..12_000).map(|it| it.to_string()),
    )
    .await;
    assert_eq!(counters.move_id("n", "old", "new").await.unwrap(), 1);
    assert_eq!(
        counters.get_many(&[key("old"), key("new")]).await.unwrap(),
        [0, 12_000]
    );
    let members = counters
        .members_page(&key("new"), None, 20_000)
        .await
        .unwrap();
    assert_eq!(members.len(), 12_000);
}

async fn no_move_carries_a_member_past_an_erasure(place: Place) {
    let ((_, eraser), (_, mover)) = (place.open().await, place.open().await);
    for round in 0..5 {
        let (from, to) = (key(format!("z{round}")), key(format!("a{round}")));
        let others = (0..500 * round).map(|it| format!("m{it}"));
        join_all(&mover, &from, others.chain(["ann".to_owned()])).await;
        let merge = mover.store().records().unwrap().merge(&from, &to);
        let (merged, erased) = join(merge, eraser.erase_member("ann", None)).await;
        assert_eq!(merged.unwrap(), counter_core::Merged::Done);
        assert_eq!(erased.unwrap(), 1);
        assert_eq!(place.count("members WHERE member_id = 'ann'").await, 0);
    }
}

/// `forget_id` waits only for what this shows.
async fn a_removed_counter_with_held_units_is_shown(place: Place) {
    let (_, counters) = place.open().await;
    let reserve = Batch::new().reserve(&key(1), "r", 5, 9, std::time::Duration::from_secs(600));
    assert!(
        counters
            .apply(reserve.remove(&key(1)))
            .await
            .unwrap()
            .is_applied()
    );
    assert_eq!(counters.show_id("1", None).await.unwrap()[0].held(), 5);
}

fn traces(place: &Place, text: &str) -> usize {
    // Another process reads them, as closing a file here would drop SQLite's locks on it.
    let count = |file: std::io::Result<std::fs::DirEntry>| {
        let bytes = std::process::Command::new("cat")
            .arg(file.unwrap().path())
            .output()
            .unwrap()
            .stdout;
        bytes
            .windows(text.len())
            .filter(|it| *it == text.as_bytes())
            .count()
    };
    std::fs::read_dir(place.folder.path())
        .unwrap()
        .map(count)
        .sum()
}

#[cfg(unix)]
#[tokio::test]
async fn a_sqlite_file_keeps_no_trace_and_the_application_keeps_its_rowids() {
    let (place, ann) = (Place::sqlite(), "ann@example.org");
    let (_, counters) = place.open().await;
    let mut application = place.application().await;
    let tables = "CREATE TABLE \"no \"\"key\" (x); CREATE TABLE indexed (x); CREATE INDEX by_x ON indexed (x); \
                  INSERT INTO \"no \"\"key\" (rowid, x) VALUES (70, 1); INSERT INTO indexed (rowid, x) VALUES (80, 1)";
    application.run(tables).await;
    for id in 0..40 {
        let others = (0..100).map(|it| format!("member-{it}"));
        join_all(&counters, &key(id), others.chain([ann.to_owned()])).await;
    }
    // These leave her name in free pages, where no search finds it.
    counters
        .purge_members(&Selection::new("n").with_prefix("1"))
        .await
        .unwrap();
    counters.maintain().await.unwrap();
    assert!(counters.leave(&key(2), ann).await.unwrap().is_applied());
    assert!(traces(&place, ann) > 28);
    application.run("ANALYZE; INSERT INTO sqlite_stat4 SELECT '@members', '@members', '1', '0', '0', member_id FROM @members WHERE member_id LIKE 'ann%' LIMIT 1").await;

    assert_eq!(counters.erase_member(ann, None).await.unwrap(), 28);
    assert_eq!(traces(&place, ann), 0);
    assert!(traces(&place, "member-7") > 0);
    assert_eq!(
        application.number("SELECT rowid FROM \"no \"\"key\"").await,
        70
    );
    assert_eq!(application.number("SELECT rowid FROM indexed").await, 80);
    let left = "SELECT COUNT(*) FROM sqlite_schema WHERE name LIKE '%keeps_rowids%'";
    assert_eq!(application.number(left).await, 0);
    assert_eq!(counters.join(&key(3), ann).await.unwrap().value(), 102);
}
