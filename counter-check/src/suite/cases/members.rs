//! The calls that read members.

use counter_core::{Batch, ErrorKind, Result, limits};

use crate::suite::{
    fixture::{Fixture, failure, key},
    model::Model,
};

const MEMBERS: [&str; 8] = ["10", "9", "Ann", "ann", "ann ", "a%", "'é\"\\", "😀"];

/// Members come and go, and their counters are set and removed.
pub async fn members_are_found_and_listed_as_in_the_model(fixture: &Fixture) -> Result<()> {
    let (store, mut model) = (fixture.open().await?, Model::new());
    let (keys, mut random) = (["b", "a", "a ", "b"].map(key), fastrand::Rng::with_seed(1));
    for step in 0..80 {
        let (key, member) = (&keys[random.usize(..3)], MEMBERS[random.usize(..8)]);
        let batch = match random.u8(..16) {
            0 => Batch::new().remove(key),
            1 => Batch::new().set(key, 0),
            2..5 => Batch::new().leave(key, member),
            _ => Batch::new().join(key, member),
        };
        drop((store.apply(batch.clone()).await?, model.apply(&batch)));

        let expected = keys
            .each_ref()
            .map(|it| model.members(it).contains(&member.into()));
        assert_eq!(
            store.is_member_of(&keys, member).await?,
            expected,
            "step {step}"
        );
        assert_eq!(
            store.is_member(&keys[0], member).await?,
            expected[0],
            "step {step}"
        );
        let mut listed: Vec<String> = Vec::new();
        loop {
            let page = store
                .members_page(key, listed.last().map(String::as_str), 3)
                .await?;
            assert!(
                page.len() <= 3 && listed.len() <= MEMBERS.len(),
                "step {step}"
            );
            if page.is_empty() {
                break;
            }
            listed.extend(page);
        }
        assert_eq!(listed, model.members(key), "step {step}");
    }
    Ok(())
}

/// More counters than a batch can name, and with ids too long for one request. None is made by asking.
pub async fn one_call_asks_about_very_many_counters(fixture: &Fixture) -> Result<()> {
    let (store, count) = (fixture.open().await?, limits::BATCH_OPERATIONS + 10);
    let keys = Vec::from_iter((0..count).map(|id| key(format!("{id:\"<1500}"))));
    let joined = [0, 700, count - 1];
    for index in joined {
        assert!(store.join(&keys[index], "ann").await?.is_applied());
    }
    let expected = Vec::from_iter((0..count).map(|it| joined.contains(&it)));
    assert!(store.is_member_of(&keys, "ann").await? == expected);
    assert!(store.is_member_of(&[], "ann").await?.is_empty());
    assert!(!store.read(&keys[1]).await?.exists());
    Ok(())
}

/// They are refused as a batch would be.
pub async fn bad_questions_about_members_are_invalid(fixture: &Fixture) -> Result<()> {
    let (store, invalid) = (fixture.open().await?, Some(ErrorKind::Invalid));
    for member in ["a\0b", &"m".repeat(limits::MEMBER_BYTES + 1)] {
        assert_eq!(failure(store.is_member(&key(1), member).await), invalid);
        assert_eq!(
            failure(store.members_page(&key(1), Some(member), 1).await),
            invalid
        );
    }
    assert_eq!(failure(store.is_member(&key(1), "").await), invalid);
    let too_many = store
        .members_page(&key(1), None, limits::SCAN_ROWS + 1)
        .await;
    assert_eq!(failure(too_many), invalid);
    Ok(())
}
