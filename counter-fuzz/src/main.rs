//! The program that `scripts/fuzz` gives to cargo-fuzz.

#![no_main]

use std::{env, sync::LazyLock};

use counter_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("COUNTER_FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.into_iter().find(|(it, _)| *it == name);
    found.expect("COUNTER_FUZZ_TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHOSEN(input);
});
