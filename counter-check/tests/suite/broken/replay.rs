//! A random failure is shrunk, and the settings that it prints repeat it.

use std::{env, process::Command};

/// The steps and the settings in the failure of one of this program's tests.
fn failure<'a>(test: &str, settings: impl IntoIterator<Item = &'a str>) -> (Vec<String>, String) {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", test, "--nocapture"])
        .envs(settings.into_iter().map(|it| it.split_once('=').unwrap()))
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    let (_, story) = printed.split_once("after these steps:\n").expect(&printed);
    let (story, advice) = story.split_once("run the same test with ").unwrap();
    // Keys carry the number of the run, so digits differ from one search to another.
    let steps = story.lines().take_while(|line| line.starts_with(' '));
    let steps = steps.map(|line| line.replace(|it: char| it.is_ascii_digit(), ""));
    (steps.collect(), advice.lines().next().unwrap().to_owned())
}

#[test]
fn a_failure_is_shrunk_and_its_seed_repeats_it() {
    for (test, most_steps) in [
        ("broken::KeepsHalfABatch::random_batches_match_the_model", 6),
        ("broken::RetriesBlindly::random_lost_messages_count_once", 8),
    ] {
        let first = failure(test, ["COUNTER_CHECK_SEED=700", "COUNTER_CHECK_CASES=20"]);
        assert!((1..=most_steps).contains(&first.0.len()), "{first:#?}");
        assert_eq!(failure(test, first.1.split(' ')), first);
    }
}
