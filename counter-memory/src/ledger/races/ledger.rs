use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use counter_core::{Batch, CounterStore, Error, Retirement};
use shuttle::thread::scope;

use super::{
    bench::{Bench, CAP, at_once, holding, key, sum},
    in_many_orders,
};
use crate::records::Tail;

fn pair(first: &str, second: &str, delta: i64) -> Batch {
    Batch::new()
        .add(&key(first), delta)
        .add(&key(second), delta)
}

fn flush_all(bench: &Bench) {
    bench.flush(|| ());
    assert!(bench.ledger.is_empty());
    assert_eq!(
        (bench.ledger.load.bytes(), bench.ledger.pending_keys()),
        (0, 0)
    );
}

#[test]
fn adds_that_race_with_flushes_count_once() {
    in_many_orders(|| {
        let bench = Bench::new(false);
        scope(|scope| {
            scope.spawn(|| {
                assert!(bench.record("x", 1) && bench.record("y", 1) && bench.record("x", 2))
            });
            scope.spawn(|| assert!(bench.record("x", 4) && bench.record("x", 8)));
            (0..2).for_each(|_| bench.flush(|| ()));
        });
        flush_all(&bench);
        assert_eq!([bench.stored("x"), bench.stored("y")], [15, 1]);
    });
}

#[test]
fn a_read_has_every_finished_add_and_none_twice() {
    in_many_orders(|| {
        let bench = Bench::new(false);
        let (begun, finished) = (AtomicI64::new(0), AtomicI64::new(0));
        let add = || {
            begun.fetch_add(1, SeqCst);
            assert!(bench.record("x", 1));
            finished.fetch_add(1, SeqCst);
        };
        let read = || {
            let least = finished.load(SeqCst);
            if let Some(value) = bench.read("x") {
                assert!(
                    (least..=begun.load(SeqCst)).contains(&value),
                    "{value}, after {least}"
                );
            }
        };
        add();
        scope(|scope| {
            scope.spawn(add);
            scope.spawn(|| (0..3).for_each(|_| read()));
            (0..2).for_each(|_| bench.flush(|| ()));
        });
        assert_eq!(bench.read("x"), Some(2));
    });
}

/// In every state of the store, `y` is the sum of `x` and `z`.
fn no_chunk_tears(add: impl Fn(&Bench, &str, &str, i64) + Send + Sync + 'static) {
    in_many_orders(move || {
        let bench = Bench::new(false);
        let is_whole = || {
            assert_eq!(
                bench.stored("y"),
                bench.stored("x") + bench.stored("z"),
                "a batch is torn"
            );
        };
        scope(|scope| {
            scope.spawn(|| [1, 2].into_iter().for_each(|it| add(&bench, "x", "y", it)));
            scope.spawn(|| add(&bench, "z", "y", 4));
            (0..2).for_each(|_| bench.flush(is_whole));
        });
        bench.flush(is_whole);
        flush_all(&bench);
        assert_eq!(bench.stored("y"), 7);
    });
}

#[test]
fn a_batch_reaches_the_store_whole() {
    no_chunk_tears(|bench, first, second, delta| {
        assert!(
            bench
                .ledger
                .record_batch(&pair(first, second, delta))
                .is_ok()
        );
    });
}

#[test]
#[should_panic(expected = "a batch is torn")]
fn two_adds_in_place_of_a_batch_are_caught() {
    no_chunk_tears(|bench, first, second, delta| {
        assert!(bench.record(first, delta) && bench.record(second, delta));
    });
}

#[test]
fn an_add_that_races_with_closing_is_refused_or_handed_back() {
    for has_journal in [false, true] {
        in_many_orders(move || {
            let (bench, taken) = (Bench::new(has_journal), AtomicI64::new(0));
            let note = |delta, is_taken| taken.fetch_add(delta * i64::from(is_taken), SeqCst);
            let leftovers = scope(|scope| {
                scope.spawn(|| [1, 2].map(|it| note(it, bench.record("x", it))));
                scope.spawn(|| note(4, bench.ledger.record_batch(&pair("x", "y", 4)).is_ok()));
                bench.flush(|| ());
                bench.ledger.shut(Error::invalid("closed"));
                bench.ledger.bar_sending(true);
                bench.ledger.take_leftovers()
            });
            assert_eq!(
                bench.stored("x") + sum("x", &leftovers.unsent),
                taken.load(SeqCst)
            );
            assert!(bench.ledger.is_empty());
        });
    }
}

#[test]
fn a_rewrite_at_any_moment_leaves_each_add_in_the_journal_once() {
    in_many_orders(|| {
        let bench = Bench::new(true);
        assert!(bench.record("x", 1));
        scope(|scope| {
            scope.spawn(|| {
                assert!(bench.record("x", 2));
                assert!(bench.ledger.record_batch(&pair("x", "y", 4)).is_ok());
            });
            scope.spawn(|| {
                bench.ledger.with_journal(Tail::outgrow);
                (0..2).for_each(|_| bench.write_journal());
            });
            bench.flush(|| ());
        });
        bench.write_journal();
        assert_eq!([bench.recoverable("x"), bench.recoverable("y")], [7, 4]);
    });
}

fn spend_twice(bench: &Bench, spent: &AtomicI64) {
    for _ in 0..2 {
        spent.fetch_add(bench.spend("x", CAP).into(), SeqCst);
    }
}

#[test]
fn the_stored_hold_always_covers_what_has_been_spent() {
    in_many_orders(|| {
        let (bench, spent) = (holding(), AtomicI64::new(1));
        let is_covered = || {
            let reading = at_once(bench.store.read(&[key("x")]))[0];
            let taken = reading.value() + reading.held();
            assert!((spent.load(SeqCst)..=CAP).contains(&taken), "{reading:?}");
        };
        scope(|scope| {
            (0..2).for_each(|_| drop(scope.spawn(|| spend_twice(&bench, &spent))));
            // Idle rounds shrink the hold, and then give it back.
            (0..3).for_each(|_| bench.flush(is_covered));
        });
        is_covered();
        bench.flush(is_covered);
        assert_eq!(bench.stored("x"), spent.load(SeqCst));
    });
}

#[test]
fn what_a_retirement_has_charged_is_not_flushed_as_well() {
    in_many_orders(|| {
        let (bench, spent) = (holding(), AtomicI64::new(1));
        let (writers, writer) = (bench.store.writers().unwrap(), bench.ledger.writer());
        let charged = at_once(writers.retire_writer(writer, Retirement::Charge));
        scope(|scope| {
            scope.spawn(|| spend_twice(&bench, &spent));
            scope.spawn(|| assert!(bench.record("x", 100)));
            bench.ledger.end_holds(true);
        });
        assert_eq!(bench.read("x"), Some(sum("x", &charged) + 100));
        bench.ledger.change_writer(at_once(writers.open_writer()));
        bench.flush(|| ());
        assert!(spent.load(SeqCst) <= sum("x", &charged));
        assert_eq!(bench.stored("x"), sum("x", &charged) + 100);
    });
}
