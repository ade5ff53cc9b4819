//! The shards' lock beside parking_lot's mutex: millions of additions a second under each.

// The ledger uses more of these two files than this does.
#![allow(dead_code, unused_imports)]

#[path = "../src/ledger/lock.rs"]
mod lock;
#[path = "../src/ledger/sync.rs"]
mod sync;

use std::{hint::black_box, thread, time::Instant};

const ADDITIONS: usize = 10_000_000;
const ROUNDS: usize = 7;

fn rate(threads: usize, shards: usize, add: impl Fn(usize) + Sync) -> f64 {
    let start = Instant::now();
    thread::scope(|scope| {
        for seed in 0..threads {
            let add = &add;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed as u64);
                (0..ADDITIONS / threads).for_each(|_| add(black_box(random.usize(..shards))));
            });
        }
    });
    ADDITIONS as f64 / start.elapsed().as_secs_f64() / 1e6
}

#[derive(Default)]
#[repr(align(64))]
struct Aligned(parking_lot::Mutex<u64>);

fn main() {
    println!("threads\tshards\tours\tmutex\tratio");
    for (threads, shards) in [(1, 1), (2, 1), (2, 64), (8, 1), (8, 64)] {
        let ours = Vec::from_iter((0..shards).map(|_| lock::Lock::<u64>::default()));
        let theirs = Vec::from_iter((0..shards).map(|_| Aligned::default()));
        let mut rounds = [(); ROUNDS].map(|()| {
            let ours = rate(threads, shards, |at| *ours[at].lock() += 1);
            (ours, rate(threads, shards, |at| *theirs[at].0.lock() += 1))
        });
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (ours, theirs) = rounds[ROUNDS / 2];
        println!(
            "{threads}\t{shards}\t{ours:.0}\t{theirs:.0}\t{:.2}",
            ours / theirs
        );
    }
}
