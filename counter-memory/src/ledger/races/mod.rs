//! The ledger and its lock under shuttle, which runs one thread at a time and chooses the next at
//! every lock and atomic. A failure prints its schedule, and the same seed finds it again.

mod bench;
mod ledger;
mod lock;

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

/// One scheduler switches all the time, and the other seldom, which lets a thread get far ahead.
fn in_many_orders(test: impl Fn() + Send + Sync + 'static) {
    let (seed, cases) = (
        setting("COUNTER_CHECK_SEED", 1),
        setting("COUNTER_CHECK_CASES", 16),
    );
    println!("replay with COUNTER_CHECK_SEED={seed} COUNTER_CHECK_CASES={cases}");
    let orders = cases * ORDERS_A_CASE;
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.silence_warnings = true;
    let test = Arc::new(test);
    let again = Arc::clone(&test);
    Runner::new(RandomScheduler::new_from_seed(seed, orders), config.clone()).run(move || test());
    Runner::new(PctScheduler::new_from_seed(seed, DEPTH, orders), config).run(move || again());
}
