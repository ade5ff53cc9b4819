//! Dumps and exports of a store that changes meanwhile.

use std::{
    io::{self, Write},
    sync::mpsc,
};

use counter_core::{Batch, Counters, Entry, ErrorKind, Period};
use counter_redis::RedisStore;

use crate::support::{HOUR, key, open, restore, server, url};

/// Has something happen when the first counter has been written.
struct Interrupted<F> {
    written: Vec<u8>,
    meanwhile: Option<F>,
}

impl<F: FnOnce()> Write for Interrupted<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if line.starts_with(b"{\"counter\"")
            && let Some(meanwhile) = self.meanwhile.take()
        {
            meanwhile();
        }
        self.written.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn apply_now(counters: &Counters, batch: Batch) {
    let (counters, (done, wait)) = (counters.clone(), mpsc::channel());
    tokio::spawn(async move { done.send(counters.apply(batch).await) });
    assert!(wait.recv().unwrap().unwrap().is_applied());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_change_fails_a_dump_unless_it_is_told_to_go_on() {
    let server = server();
    let (counters, store) = open(&url(&server, 4)).await;
    let (first, last) = (key("a", 1), key("z", 1));
    for key in [&first, &last] {
        apply_now(&counters, Batch::new().reserve(key, "job", 5, 9, HOUR));
    }
    let during = |batch: Batch| Interrupted {
        written: Vec::new(),
        meanwhile: Some(|| apply_now(&counters, batch)),
    };
    let mut output = during(Batch::new().add(&last, 1));
    let error = store.dump(&mut output).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotApplied && error.message().contains("changed"),
        "{error}"
    );
    let unfinished = RedisStore::check_dump(&output.written[..]).unwrap_err();
    assert!(unfinished.message().contains("cut short"), "{unfinished}");

    // One reservation ends after it was written, and one between its counter and itself.
    let mut output = Interrupted {
        written: Vec::new(),
        meanwhile: Some(|| {
            [&first, &last]
                .into_iter()
                .for_each(|it| apply_now(&counters, Batch::new().cancel(it, "job")))
        }),
    };
    assert_eq!(
        store.dump_anyway(&mut output).await.unwrap().reservations,
        2
    );
    restore(&url(&server, 1), &output.written).await.unwrap();
    let (copy, _) = open(&url(&server, 1)).await;
    for (key, held) in [(&first, 5), (&last, 0)] {
        assert_eq!(copy.read(key).await.unwrap().held(), held);
        copy.cancel(std::slice::from_ref(key), "job").await.unwrap();
        assert_eq!(copy.read(key).await.unwrap().held(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn an_export_is_narrowed_in_order_and_of_one_moment() {
    let server = server();
    let (counters, store) = open(&url(&server, 4)).await;
    let day = Period::new("2026-12-25").unwrap();
    let keys = [
        key("a", 1),
        key("a", 2).in_period(&day),
        key("ab", 1),
        key("b", 3).in_period(&day),
    ];
    for key in &keys {
        counters.add(key, 1).await.unwrap();
    }
    apply_now(
        &counters,
        Batch::new()
            .join(&keys[0], "ann")
            .remove(&keys[0])
            .add(&keys[0], 1),
    );
    apply_now(&counters, Batch::new().join(&keys[3], "ann"));
    for (name, period, expected) in [
        (None, None, &[0, 1, 2, 3][..]),
        (Some("a"), None, &[0, 1]),
        (None, Some(&day), &[1, 3]),
        (Some("a"), Some(&day), &[1]),
    ] {
        let mut seen = Vec::new();
        let note = |entry: Entry| {
            seen.extend(keys.iter().position(|it| it == entry.key()));
            Ok(())
        };
        store.export(name, period, note).await.unwrap();
        assert_eq!(seen, expected);
        let with_members = store.find_members(name, period).await.unwrap();
        assert_eq!(
            with_members.as_ref(),
            expected.contains(&3).then_some(&keys[3])
        );
    }
    let disturb = |_| {
        apply_now(&counters, Batch::new().add(&keys[0], 1));
        Ok(())
    };
    let error = store.export(None, None, disturb).await.unwrap_err();
    assert!(error.message().contains("changed"), "{error}");
    store.export_anyway(None, None, disturb).await.unwrap();
}
