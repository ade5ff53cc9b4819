//! The ends of every range, and input past them.

use counter_core::{
    Batch, ErrorKind, Key, Reason, Result,
    limits::{BATCH_OPERATIONS, ID_BYTES, MEMBER_BYTES, NAME_BYTES, PERIOD_BYTES, TOKEN_BYTES},
};

use crate::suite::{
    fixture::{Fixture, expect_totals, failure, is_buffered, key, tagged},
    mirror::{Call, Mirror},
    texts::{FAMILIES, awkward, incompressible},
};

const INVALID: Option<ErrorKind> = Some(ErrorKind::Invalid);

/// Nothing passes through a float or a narrower integer.
pub async fn values_are_exact_to_both_ends(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    for value in [1 << 32, (1 << 53) + 1, i64::MAX, -(1 << 53) - 1, i64::MIN] {
        let (k, last) = (key(value), value.signum());
        assert_eq!(processes[0].add(&k, value - last).await?, value - last);
        assert_eq!(processes[0].add(&k, last).await?, value);
        expect_totals(&processes, &[(&k, value)]).await?;
    }
    // The deltas' sum does not fit, though every value on the way does.
    let k = key(i64::MIN);
    processes[0].record(&k, i64::MAX).await?;
    processes[0].record(&k, i64::MAX).await?;
    expect_totals(&processes, &[(&k, i64::MAX - 1)]).await
}

/// Not the rest of the batch, nor its token. A bound that stops the add first is a refusal.
pub async fn overflow_changes_nothing(fixture: &Fixture) -> Result<()> {
    let (store, other) = (fixture.open().await?, tagged("other"));
    for (end, step) in [(i64::MAX, 1), (i64::MIN, -1)] {
        let k = tagged(end);
        store.set(&k, end).await?;
        assert_eq!(failure(store.add(&k, step).await), INVALID);
        let there_and_back = Batch::new().add(&other, 1).add(&k, step).add(&k, -step);
        assert_eq!(failure(store.apply(there_and_back).await), INVALID);
        let once = Batch::new().add(&k, step).token(end.to_string());
        assert_eq!(failure(store.apply(once.clone()).await), INVALID);
        assert_eq!(store.get_many(&[k.clone(), other.clone()]).await?, [end, 0]);
        assert_eq!(store.add(&k, -step).await?, end - step);
        let retried = store.apply(once).await?;
        assert_eq!((retried.value(), retried.is_replay()), (end, false));
    }
    let top = tagged(i64::MAX);
    assert_eq!(failure(store.join(&top, "m").await), INVALID);
    let (left, capped) = (store.leave(&top, "m"), store.add_capped(&top, 1, i64::MAX));
    assert_eq!(left.await?.reason(), Some(Reason::NotMember));
    assert_eq!(capped.await?.reason(), Some(Reason::Cap));
    Ok(())
}

/// At once, or by a buffer at its next flush and in its statistics.
pub async fn an_overflowing_record_is_reported(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    store.set(&k, i64::MAX).await?;
    let answer = failure(store.record(&k, 1).await);
    if answer.is_none() && is_buffered(&store) {
        assert_eq!(failure(store.flush().await), INVALID, "the next flush");
        let dropped = store.stats().write_behind.map(|it| it.dropped_deltas);
        assert_eq!(dropped, Some(1), "dropped deltas in the statistics");
    } else {
        assert_eq!(answer, INVALID);
    }
    expect_totals(&[store], &[(&k, i64::MAX)]).await
}

/// As a name, a period, an id, a member and a token.
pub async fn awkward_text_stays_distinct(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let mut keys = Vec::new();
    for text in awkward() {
        for (name, period, id) in [(text, "", "i"), ("n", text, "i"), ("n", "", text)] {
            keys.push(Key::from_parts(name, period, id)?);
        }
    }
    // Joined with a separator, or with none, some of these would be one key.
    for (name, period, id) in [
        ("x:y", "", "z"),
        ("x", "y", "z"),
        ("x", "", "y:z"),
        ("xy", "", "z"),
    ] {
        keys.push(Key::from_parts(name, period, id)?);
    }
    let each = || keys.iter().zip(1..);
    let adds = each().fold(Batch::new(), |batch, (key, delta)| batch.add(key, delta));
    let capped = each().fold(Batch::new(), |batch, (key, cap)| {
        batch.add_capped(key, 1, cap + 1)
    });
    let club = key("club");
    let join = |text| Call::Apply(Batch::new().join(&club, text).token(text));
    let mut calls = vec![Call::Apply(adds), Call::Flush, Call::Apply(capped)];
    calls.extend(awkward().into_iter().map(join));
    calls.extend(FAMILIES.iter().map(|family| join(family[1])));
    let leaves = (awkward().into_iter()).fold(Batch::new(), |batch, text| batch.leave(&club, text));
    calls.extend([
        Call::Apply(leaves),
        Call::Read(keys.clone()),
        Call::Read(keys),
    ]);
    for call in calls {
        mirror.expect(&store, call).await;
    }
    Ok(())
}

/// All at once, and differing only in their last bytes.
pub async fn the_largest_keys_members_and_tokens_fit(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let mut keys = Vec::new();
    for [name, period, id] in [
        ['a'; 3],
        ['b', 'a', 'a'],
        ['a', 'b', 'a'],
        ['a', 'a', 'b'],
        ['😀'; 3],
    ] {
        let name = incompressible(NAME_BYTES, name);
        let period = incompressible(PERIOD_BYTES, period);
        keys.push(Key::from_parts(
            &name,
            &period,
            &incompressible(ID_BYTES, id),
        )?);
    }
    let joins = |last| {
        let join = |batch: Batch, key| batch.join(key, incompressible(MEMBER_BYTES, last));
        keys.iter().fold(Batch::new(), join)
    };
    let once = |last| Call::Apply(joins(last).token(incompressible(TOKEN_BYTES, last)));
    let records = keys.iter().zip(1..);
    let mut calls: Vec<Call> = records.map(|(it, n)| Call::Record(it.clone(), n)).collect();
    calls.extend([once('a'), once('b'), once('a'), Call::Apply(joins('b'))]);
    calls.extend([Call::Read(keys.clone()), Call::Read(keys)]);
    for call in calls {
        mirror.expect(&store, call).await;
    }
    Ok(())
}

/// With a token, whose stored outcome then has a reading for every key.
pub async fn the_largest_batch_fits(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let keys: Vec<Key> = (0..BATCH_OPERATIONS)
        .map(|id| key(format!("{id:100}")))
        .collect();
    let wide = keys.iter().fold(Batch::new(), |all, it| all.join(it, "m"));
    let (wide, k) = (wide.token("wide"), &keys[0]);
    let deep = (0..BATCH_OPERATIONS).fold(Batch::new(), |all, who| all.join(k, who.to_string()));
    for batch in [wide.clone(), deep.clone(), wide, deep] {
        mirror.expect(&store, Call::Apply(batch)).await;
    }
    mirror.expect(&store, Call::Read(keys)).await;
    Ok(())
}

/// Each is `Invalid`, and leaves its token unused.
pub async fn invalid_batches_change_nothing(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    let add = || Batch::new().add(&k, 1);
    let too_long = (0..BATCH_OPERATIONS).fold(add(), |batch, _| batch.add(&k, 1));
    let mut batches = vec![too_long.clone(), too_long.token("t")];
    let bad_texts = |most: usize| [String::new(), "a\0b".into(), "é".repeat(most / 2) + "x"];
    batches.extend(bad_texts(TOKEN_BYTES).map(|token| add().token(token)));
    batches.extend(bad_texts(MEMBER_BYTES).map(|member| add().join(&k, member).token("t")));
    batches.extend(bad_texts(MEMBER_BYTES).map(|member| add().leave(&k, member)));
    for (index, batch) in batches.into_iter().enumerate() {
        assert_eq!(failure(store.apply(batch).await), INVALID, "batch {index}");
    }
    store.flush().await?;
    assert!(!store.read(&k).await?.exists());
    assert!(!store.apply(add().token("t")).await?.is_replay());
    Ok(())
}
