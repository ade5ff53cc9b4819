//! The ledger and its lock under shuttle, which runs one thread at a time and chooses the next at
//! every lock and atomic. A failure prints its schedule, and the same seed finds it again.

mod bench;
mod ledger;
mod lock;
mod steps;

use std::{env, sync::Arc};

use shuttle::{
    Config, Runner,
    scheduler::{PctScheduler, RandomScheduler},
};

/// How many switches at chosen moments a race may need, plus one.
const DEPTH: usize = 3;
const ORDERS_A_CASE: usize = 32;

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| {
        text.parse()
            .ok()
            .unwrap_or_else(|| panic!("{name} is no number"))
    };
    env::var(name).map_or(default, parse)
}

/// For a test that has one thread.
fn in_one_order(test: impl Fn() + Send + Sync + 'static) {
    Runner::new(RandomScheduler::new_from_seed(1, 1), config()).run(test);
}

fn config() -> Config {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.silence_warnings = true;
    config
}

/// One scheduler switches all the time, and the other seldom, which lets a thread get far ahead.
fn in_many_orders(test: impl Fn() + Send + Sync + 'static) {
    let (seed, cases) = (
        setting("COUNTER_CHECK_SEED", 1),
        setting("COUNTER_CHECK_CASES", 16),
    );
    println!("replay with COUNTER_CHECK_SEED={seed} COUNTER_CHECK_CASES={cases}");
    let orders = cases * ORDERS_A_CASE;
    let test = Arc::new(test);
    let again = Arc::clone(&test);
    Runner::new(RandomScheduler::new_from_seed(seed, orders), config()).run(move || test());
    Runner::new(PctScheduler::new_from_seed(seed, DEPTH, orders), config()).run(move || again());
}
