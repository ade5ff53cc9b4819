//! What the ledger answers in the states that only a race reaches, each set up step by step.

use std::{sync::Arc, time::Duration};

use counter_core::{Batch, Error, Key};
use futures_util::FutureExt;

use super::{
    bench::{ANY_AGE, Bench, CAP, NOW, holding, key},
    in_one_order,
};
use crate::{
    clean::{CleanCache, Loaded},
    journal::replay,
    ledger::{
        Draw, Ledger, Obstacle, Readiness,
        Role::{self, Follower, Leader, Reader},
        Spend, Way,
    },
    records::{Contents, Record, Tail},
};

fn way(bench: &Bench, role: Role) -> Way {
    let spend = Spend {
        key: &key("x"),
        delta: 1,
        cap: 1_000,
        most: 100,
    };
    bench.ledger.claim_to_draw(&spend, role)
}

fn draw(bench: &Bench) -> Draw {
    let Way::Draw(draw) = way(bench, Leader) else {
        panic!("the first leader cannot draw");
    };
    draw
}

#[test]
fn a_batch_draws_unless_an_ordinary_write_has_the_key() {
    in_one_order(|| {
        for (has_draw, earlier, expected) in [
            (false, Reader, ["draws", "follows"]),
            (false, Leader, ["follows", "follows"]),
            (false, Follower, ["waits", "follows"]),
            (true, Reader, ["draws", "draws"]),
            (true, Leader, ["follows", "follows"]),
            (true, Follower, ["waits", "follows"]),
        ] {
            let bench = Bench::new(false);
            let _draw = has_draw.then(|| draw(&bench));
            let _earlier = bench.ledger.claim(vec![key("x")], earlier);
            let ways = [Leader, Follower].map(|role| match way(&bench, role) {
                Way::Draw(_) => "draws",
                Way::Follow => "follows",
                Way::Wait => "waits",
            });
            assert_eq!(ways, expected);
        }
    });
}

#[test]
fn only_the_first_draw_wakes_the_waiting_calls() {
    in_one_order(|| {
        for (is_awaited, expected) in [(false, [false, false]), (true, [true, false])] {
            let (bench, mut draws) = (Bench::new(false), Vec::new());
            let _waiting = is_awaited.then(|| bench.ledger.claim(vec![key("x")], Reader));
            let wakes = [(); 2].map(|()| {
                let progress = bench.ledger.progress.notified();
                draws.push(draw(&bench));
                progress.now_or_never().is_some()
            });
            assert_eq!(wakes, expected);
        }
    });
}

#[test]
fn a_draw_does_not_begin_once_its_hold_is_to_be_given_back() {
    in_one_order(|| {
        let bench = Bench::new(false);
        let mut draw = draw(&bench);
        assert!(draw.begin(false) == Readiness::NeedsChunk);
        let ordinary = bench.ledger.claim(vec![key("x")], Leader);
        assert!(draw.begin(false) == Readiness::Barred);
        drop(ordinary);
        bench.ledger.shut(Error::invalid("closed"));
        assert!(draw.begin(false) == Readiness::Barred);
    });
}

#[test]
fn an_add_follows_a_leader_to_the_store_and_waits_for_a_follower() {
    in_one_order(|| {
        let bench = Bench::new(false);
        let behind = |role| {
            let _claim = bench.ledger.claim(vec![key("x")], role);
            (bench.ledger).add(&Batch::new().add(&key("x"), 1), &[], &ANY_AGE)
        };
        assert!(matches!(behind(Leader), Err(Obstacle::Direct)));
        assert!(matches!(behind(Follower), Err(Obstacle::Busy)));
    });
}

#[test]
fn no_unit_is_spent_after_closing_has_begun() {
    in_one_order(|| {
        let bench = holding();
        bench.ledger.shut(Error::invalid("closed"));
        assert!(!bench.spend("x", CAP));
        bench.flush(|| ());
        assert_eq!(bench.stored("x"), 1);
    });
}

#[test]
fn a_wish_that_a_direct_write_overtakes_costs_no_chunk() {
    in_one_order(|| {
        let bench = Bench::new(false);
        assert_eq!(bench.read("x"), Some(0));
        assert!(!bench.spend("x", CAP));
        let _direct = bench.ledger.claim(vec![key("x")], Leader);
        bench.flush(|| panic!("the store was asked for nothing"));
        assert!(bench.ledger.is_empty());
    });
}

#[test]
fn a_value_is_no_later_than_the_moment_at_which_it_was_asked_for() {
    in_one_order(|| {
        let bench = Bench::new(false);
        assert_eq!(bench.read("x"), Some(0));
        let times = [None, Some(NOW), Some(NOW + Duration::from_nanos(1))];
        let is_later = times.map(|it| bench.ledger.loaded_after(&key("x"), it).is_some());
        assert_eq!(is_later, [true, false, false]);
    });
}

struct Unwanted;

impl CleanCache for Unwanted {
    fn get(&self, key: &Key) -> Option<Loaded> {
        panic!("{key} was looked up");
    }

    fn insert(&self, key: &Key, _: Loaded) {
        panic!("{key} was kept");
    }

    fn remove(&self, key: &Key) {
        panic!("{key} was removed");
    }
}

#[test]
fn a_process_that_only_records_never_touches_the_loaded_values() {
    in_one_order(|| {
        let mut bench = Bench::new(false);
        Arc::get_mut(&mut bench.ledger).unwrap().clean = Arc::new(Unwanted);
        assert!(bench.record("x", 1));
        bench.flush(|| ());
        assert_eq!(bench.stored("x"), 1);
    });
}

#[test]
fn an_emptied_table_gives_its_memory_back_unless_it_is_small() {
    in_one_order(|| {
        let ledger = Bench::new(false).ledger;
        for (keys, is_kept) in [(56, true), (57, false), (10_000, false)] {
            ledger.shards[0].lock().pending.reserve(keys, |_| 0);
            ledger.shrink();
            assert_eq!(ledger.shards[0].lock().pending.capacity() > 0, is_kept);
        }
    });
}

#[test]
fn the_journal_tells_of_each_confirmation_once() {
    in_one_order(|| {
        let bench = Bench::new(true);
        for _ in 0..3 {
            assert!(bench.record("x", 1) && bench.record("y", 1));
            bench.flush(|| ());
        }
        bench.write_journal();
        let file = bench.journal.lock();
        let contents = Contents::parse(&file, false).ok().unwrap();
        let confirmed = contents.records().filter_map(|it| match it {
            Ok((_, Record::Confirmed(number))) => Some(number),
            _ => None,
        });
        assert_eq!(Vec::from_iter(confirmed), [2, 4]);
    });
}

#[test]
fn the_end_of_a_draw_wakes_the_calls_that_wait_for_it() {
    in_one_order(|| {
        let bench = Bench::new(false);
        let (draw, _waiting) = (draw(&bench), bench.ledger.claim(vec![key("x")], Reader));
        let progress = bench.ledger.progress.notified();
        drop(draw);
        assert!(progress.now_or_never().is_some());
    });
}

#[test]
fn a_journal_with_an_empty_chunk_can_be_recovered() {
    in_one_order(|| {
        let bench = Bench::new(true);
        bench.ledger.queue_any_chunk(bench.ledger.writer());
        assert!(bench.record("x", 1));
        bench.write_journal();
        assert_eq!(bench.recoverable("x"), 1);
    });
}

/// A rewrite can go into the blocks of an older journal, which a power loss may bring back.
#[test]
fn what_is_left_of_the_journal_before_a_rewrite_does_not_count_again() {
    in_one_order(|| {
        let bench = Bench::new(true);
        let empty = bench.journal.lock().len();
        assert!(bench.record("x", 1));
        bench.write_journal();
        let old_add = bench.journal.lock()[empty..].to_vec();
        bench.flush(|| ());
        bench.ledger.with_journal(Tail::demand_rewrite);
        bench.write_journal();
        assert_eq!(bench.journal.lock().len(), empty);
        bench.journal.lock().extend(old_add);
        assert_eq!(bench.recoverable("x"), 1);
    });
}

#[test]
fn a_table_that_is_an_eighth_full_keeps_its_memory() {
    in_one_order(|| {
        let bench = Bench::new(false);
        let hash = |id: &String| bench.ledger.hash(&key(id));
        let ids = (0..)
            .map(|it| format!("{it}"))
            .filter(|it| Ledger::shard_index(hash(it)) == 0);
        bench.ledger.shards[0].lock().pending.reserve(100, |_| 0);
        for id in ids.take(16) {
            assert!(bench.record(&id, 1));
        }
        bench.ledger.shrink();
        assert_eq!(bench.ledger.shards[0].lock().pending.num_buckets(), 128);
    });
}

#[test]
fn a_chunk_in_a_snapshot_of_format_1_is_never_split() {
    in_one_order(|| {
        let bench = Bench::new(true);
        assert!(bench.record("x", 1) && bench.record("y", 1));
        bench.ledger.cut(&[key("x"), key("y")]);
        bench.ledger.with_journal(Tail::demand_rewrite);
        bench.write_journal();
        let file = bench.journal.lock();
        for (format, batch_sizes) in [(1, vec![2]), (2, vec![])] {
            let mut contents = Contents::parse(&file, false).ok().unwrap();
            contents.header.format = format;
            let recovered = Bench::new(false).ledger;
            assert!(replay(&contents, &recovered, 0).is_ok());
            let book = recovered.book();
            assert_eq!(
                Vec::from_iter(book.queue[0].batches().map(|it| it.len())),
                batch_sizes
            );
        }
    });
}
