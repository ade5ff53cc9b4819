//! The limits are written out as numbers, since stored data depends on them.

use counter_core::{
    Action, Batch, Key, Order, Period, Result, Scan, Selection,
    settle::{Chunk, WriterId},
};

use crate::{complaint, key};

#[track_caller]
fn assert_text_limit<T>(what: &str, most: usize, take: impl Fn(&str) -> Result<T>) {
    let take = |text: &str| take(text).map(drop);
    let longest = "é".repeat(most / 2);
    take(&longest).unwrap();
    let too_long = format!("the {what} is {} bytes long; the limit is {most}", most + 1);
    assert_eq!(complaint(take(&(longest + "x"))), too_long);
    let with_nul = format!("the {what} contains a NUL byte");
    assert_eq!(complaint(take("a\0b")), with_nul);
}

fn by_id(after: &str) -> Order {
    let after = after.to_owned();
    Order::Id { after }
}

#[test]
fn every_way_of_making_a_key_has_the_same_limits() {
    assert_text_limit("name", 256, |it| Key::new(it, 1));
    assert_text_limit("name", 256, |it| Key::from_parts(it, "", "i"));
    assert_text_limit("period", 64, Period::new);
    assert_text_limit("period", 64, |it| Key::from_parts("n", it, "i"));
    assert_text_limit("id", 2048, |it| Key::new("n", it));
    assert_text_limit("id", 2048, |it| Key::from_parts("n", "p", it));
    assert_text_limit("id", 2048, |it| Key::decode(&format!("n\0\0{it}")));
    Key::new(&"𠀀".repeat(64), 1).expect("64 Chinese characters of the widest kind fit");
}

#[test]
fn nothing_may_be_empty() {
    assert_eq!(complaint(Key::new("", 1)), "the name is empty");
    assert_eq!(complaint(Key::new("n", "")), "the id is empty");
    assert_eq!(complaint(Period::new("")), "the period is empty");
    let (join, token) = (Batch::new().join(&key(1), ""), Batch::new().token(""));
    assert_eq!(complaint(join.validate()), "the member is empty");
    assert_eq!(complaint(token.validate()), "the token is empty");
    let scan = Scan::new(&Selection::new(""), by_id(""), 1);
    assert_eq!(complaint(scan), "the name is empty");
}

#[test]
fn a_batch_is_bounded() {
    let k = key(1);
    assert_text_limit("token", 256, |it| Batch::new().token(it).validate());
    assert_text_limit("member", 256, |it| Batch::new().join(&k, it).validate());
    assert_text_limit("member", 256, |it| Batch::new().leave(&k, it).validate());
    let full = (0..1_000).fold(Batch::new(), |batch, _| batch.add(&k, 1));
    full.validate().unwrap();
    assert_eq!(
        complaint(full.remove(&k).validate()),
        "the batch has 1001 operations; the limit is 1000"
    );
}

#[test]
fn a_required_range_keeps_its_meaning_at_the_ends() {
    use std::ops::Bound::{self, Excluded, Included, Unbounded};

    let allows = |range: (Bound<i64>, Bound<i64>)| {
        let batch = Batch::new().require(&key(1), range);
        let &Action::Require { min, max } = batch.operations()[0].action() else {
            panic!("{batch:?}");
        };
        [i64::MIN, 0, i64::MAX].map(|value| (min..=max).contains(&value))
    };
    assert_eq!(allows((Unbounded, Unbounded)), [true; 3]);
    assert_eq!(allows((Included(0), Included(0))), [false, true, false]);
    assert_eq!(allows((Excluded(0), Unbounded)), [false, false, true]);
    assert_eq!(allows((Unbounded, Excluded(0))), [true, false, false]);
    assert_eq!(allows((Excluded(i64::MAX), Unbounded)), [false; 3]);
    assert_eq!(allows((Unbounded, Excluded(i64::MIN))), [false; 3]);
}

#[test]
fn a_scan_is_bounded() {
    let all = || Selection::new("n");
    let prefixed = |it: &str| Scan::new(&all().with_prefix(it), by_id(""), 1);
    assert_text_limit("id prefix", 2048, prefixed);
    assert_text_limit("id", 2048, |it| Scan::new(&all(), by_id(it), 1));
    assert_text_limit("name", 256, |it| {
        Scan::new(&Selection::new(it), by_id(""), 1)
    });
    Scan::new(&all(), Order::ValueDescending { after: None }, 100_000).unwrap();
    assert_eq!(
        complaint(Scan::new(
            &all(),
            Order::ValueDescending { after: None },
            100_001
        )),
        "100001 rows were asked for at once; the limit is 100000"
    );
}

#[test]
fn a_chunk_is_bounded_sorted_and_names_no_key_twice() {
    let chunk = |deltas, reads| Chunk::new(WriterId::new(1), 1, deltas, reads);
    let sorted = chunk(vec![(key("b"), 1), (key("a"), 2)], vec![key(1); 100_000]).unwrap();
    assert_eq!(sorted.deltas(), [(key("a"), 2), (key("b"), 1)]);
    let twice = chunk(vec![(key("a"), 1), (key("b"), 1), (key("a"), 2)], vec![]);
    assert_eq!(complaint(twice), r#"the chunk names n "a" twice"#);
    for large in [
        chunk(vec![(key(1), 1); 100_001], vec![]),
        chunk(vec![], vec![key(1); 100_001]),
    ] {
        assert_eq!(complaint(large), "the chunk has more than 100000 keys");
    }
}
