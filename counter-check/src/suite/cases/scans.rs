//! `list`, `top` and `purge`.

use counter_core::{Batch, Entry, ErrorKind, Key, Order, Period, Result, Scan, Selection, limits};

use crate::suite::{
    fixture::{Fixture, failure, key, write},
    mirror::{Call, Mirror},
    texts::{awkward, incompressible},
};

fn rows(entries: &[Entry]) -> Vec<(&str, i64)> {
    entries.iter().map(|it| (it.id(), it.value())).collect()
}

/// A written 0 is listed and a removed counter is not; ties go by id.
pub async fn lists_go_by_bytes_and_top_by_value(fixture: &Fixture) -> Result<()> {
    let (store, all) = (fixture.open().await?, Selection::new("n"));
    let by_id = [
        ("10", 9),
        ("9", 10),
        ("B", 7),
        ("a", 7),
        ("a ", -1),
        ("z", 0),
        ("é", 7),
    ];
    for (id, value) in by_id.into_iter().rev().chain([("gone", 99)]) {
        store.record(&key(id), value).await?;
    }
    store.remove(&key("gone")).await?;
    store.record(&Key::from_parts("n", "p", "a")?, 99).await?;
    store.record(&Key::new("nn", "a")?, 99).await?;
    store.flush().await?;

    assert_eq!(rows(&store.list(&all).await?), by_id);
    let page = store.list_page(&all, Some("B"), 2).await?;
    assert_eq!(rows(&page), by_id[3..5]);
    assert_eq!(store.list_page(&all, Some("é"), 2).await?, []);
    let by_value = [1, 0, 2, 3, 6, 5, 4].map(|index| by_id[index]);
    for count in [0, 4, limits::SCAN_ROWS] {
        assert_eq!(
            rows(&store.top(&all, count).await?),
            by_value[..count.min(7)]
        );
    }
    for (index, (id, value)) in by_value.into_iter().enumerate() {
        let page = store.top_page(&all, Some((value, id)), 2).await?;
        assert_eq!(
            rows(&page),
            by_value[index + 1..7.min(index + 3)],
            "the page after {id}"
        );
    }
    Ok(())
}

/// Every awkward text, as a prefix and as the start of a page.
pub async fn a_prefix_has_no_wildcards(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let longest = ['a', 'b'].map(|last| incompressible(limits::ID_BYTES, last));
    let mut ids = awkward();
    ids.extend(longest.iter().map(String::as_str));
    let adds = ids
        .iter()
        .fold(Batch::new(), |all, id| all.add(&key(id), 1));
    mirror.expect(&store, Call::Apply(adds)).await;
    let from = |after: &str| Order::Id {
        after: after.into(),
    };
    for id in ids {
        let all = Selection::new("n");
        let page = Scan::new(&all, from(id), 3)?;
        mirror.expect(&store, Call::Scan(page)).await;
        let prefixed = Scan::new(&all.with_prefix(id), from(""), 100)?;
        mirror.expect(&store, Call::Scan(prefixed)).await;
    }
    Ok(())
}

/// It forgets members, and neither a cached value nor a lower version shows afterwards.
pub async fn purge_removes_only_its_selection(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let mut keys = Vec::new();
    for (name, period) in [("n", "old"), ("n", "older"), ("n", ""), ("N", "old")] {
        for id in ["7:a", "7:b", "70:a"] {
            keys.push(Key::from_parts(name, period, id)?);
        }
    }
    let joins = |who| Call::Apply(keys.iter().fold(Batch::new(), |all, it| all.join(it, who)));
    let old = Selection::new("n").in_period(&Period::new("old")?);
    let purge = |prefix| Call::Purge(old.clone().with_prefix(prefix));
    let rejoin = Call::Apply(Batch::new().join(&keys[0], "a"));
    #[rustfmt::skip]
    let calls = [
        joins("a"), joins("b"), purge("7:"), purge("7:"), rejoin.clone(),
        Call::Purge(old.clone()), Call::Maintain, rejoin,
    ];
    for call in calls {
        mirror.expect(&store, call).await;
        mirror.expect(&store, Call::Read(keys.clone())).await;
    }
    Ok(())
}

/// An empty prefix is most often a tenant's name that went missing.
pub async fn purge_refuses_an_empty_prefix(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    store.add(&key("tenant:a"), 1).await?;
    let purged = store.purge(&Selection::new("n").with_prefix("")).await;
    assert_eq!(failure(purged), Some(ErrorKind::Invalid));
    assert_eq!(store.get(&key("tenant:a")).await?, 1);
    Ok(())
}

/// More counters than one batch holds.
pub async fn long_selections_are_paged_and_purged(fixture: &Fixture) -> Result<()> {
    let (store, all) = (fixture.open().await?, Selection::new("n"));
    let count = limits::BATCH_OPERATIONS + 50;
    let keys: Vec<Key> = (0..count).map(|id| key(format!("{id:04}"))).collect();
    for part in keys.chunks(limits::BATCH_OPERATIONS) {
        let adds = part.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        write(&store, adds).await?;
    }
    store.flush().await?;
    let mut listed: Vec<Entry> = Vec::new();
    for _ in 0..count.div_ceil(400) {
        let after = listed.last().map(Entry::id);
        listed.extend(store.list_page(&all, after, 400).await?);
    }
    assert!(listed.iter().map(Entry::key).eq(&keys), "wrong pages");
    assert_eq!(store.purge(&all).await?, count as u64);
    assert_eq!(store.list(&all).await?, []);
    assert!(
        store.get_many(&keys).await? == vec![0; count],
        "values remain"
    );
    Ok(())
}
