//! The model checker, as a library and as a command.

use std::process::{Command, Output};

use counter_check::explore::{Fault, Findings, Scenario, Search};
use serde_json::Value;

fn search(subject: &str, scenario: &str) -> Search {
    Search::new(subject.parse().unwrap(), scenario.parse().unwrap())
}

fn explore(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_counter-check"));
    command.arg("explore").args(arguments).output().unwrap()
}

fn failed(findings: &Findings) -> Vec<(&'static str, bool)> {
    let violations = findings.counterexamples.iter().map(|it| it.violation());
    let mut failed = Vec::from_iter(violations.map(|it| (it.check.name(), it.breaks_promise)));
    failed.sort_unstable();
    failed
}

#[test]
fn a_quick_run_keeps_every_promise_and_catches_every_recipe() {
    let output = explore(&["--depth", "quick", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.success(), "{:#}", report["counterexamples"]);
    assert_eq!(report["finished"], true);

    let list = |name: &str| report[name].as_array().unwrap();
    let cell = |subject: &str, check: &str| {
        let is_row = |row: &&Value| row["subject"] == subject && row["alone"] == false;
        list("matrix").iter().find(is_row).unwrap()["checks"][check].clone()
    };
    assert_eq!(cell("sql", "linearizable"), "holds");
    assert_eq!(cell("cache", "linearizable"), "fails");
    assert_eq!(cell("cache", "stale"), "holds");
    assert_eq!(cell("write-behind", "final"), "fails");
    assert_eq!(cell("write-behind-written", "final"), "fails");
    assert_eq!(cell("write-behind-synced", "final"), "holds");
    assert_eq!(cell("redis", "linearizable"), "holds");
    assert_eq!(cell("redis-2", "linearizable"), "holds");
    assert_eq!(cell("recipe-c", "caps"), "broken");

    let caught = list("searches").iter().filter(|it| it["caught"] == true);
    assert_eq!(caught.count(), 9);
    let injected = list("searches")
        .iter()
        .map(|it| it["exhaustive"]["injected"].to_string());
    let injected = String::from_iter(injected);
    for fault in Fault::ALL {
        assert!(injected.contains(fault.name()), "{fault} never fired");
    }

    for found in list("counterexamples") {
        let text = |name: &str| found[name].as_str().unwrap();
        let (subject, scenario, schedule) = (text("subject"), text("scenario"), text("schedule"));
        let output = explore(&[
            "--subject",
            subject,
            "--scenario",
            scenario,
            "--replay",
            schedule,
        ]);
        let told = String::from_utf8(output.stdout).unwrap();
        assert!(
            told.contains(text("summary")),
            "{}:\n{told}",
            text("replay")
        );
        if found["breaks_promise"] == true {
            assert_eq!(output.status.code(), Some(1));
        }
    }
}

#[test]
fn pruning_loses_no_schedule_and_no_history() {
    for (subject, scenario, faults, pauses) in [
        ("sql", "A: add x 1; B: read x", 1, 0),
        ("sql", "A: add x 1; A: add x 1 cap 1; B: read x", 0, 0),
        ("cache", "first A: read x; A: read x; B: add x 1", 0, 1),
        ("write-behind-written", "A: record x 1", 1, 0),
        ("escrow", "A: add x 1 cap 1; direct: add x 1 cap 1", 0, 0),
        ("redis", "A: set x 1; B: add x 1", 1, 0),
        ("recipe-d", "A: add x 1; B: add x 1", 0, 0),
    ] {
        let search = search(subject, scenario).faults(faults).pauses(pauses);
        let (pruned, whole) = (search.exhaustive(), search.unpruned().exhaustive());
        assert!(pruned.finished && whole.finished, "{subject}");
        assert!(pruned.states < whole.states, "{subject}");
        assert_eq!(pruned.schedules, whole.schedules, "{subject}");
        assert_eq!(pruned.histories, whole.histories, "{subject}");
        assert_eq!(failed(&pruned), failed(&whole), "{subject}");
    }
}

#[test]
fn only_a_crash_costs_a_lone_buffer_its_linearizability() {
    let search = search("write-behind", "A: add x 1, read x").pauses(0);
    let crashes = search.clone().only(&[Fault::Crash]).exhaustive();
    assert!(failed(&crashes).contains(&("linearizable", false)));
    let others = Vec::from_iter(Fault::ALL.iter().copied().filter(|it| *it != Fault::Crash));
    assert_eq!(failed(&search.only(&others).exhaustive()), []);
}

#[test]
fn only_a_cut_off_client_costs_the_cache_its_linearizability() {
    let search = search("cache", "first B: read x; A: add x 1; B: read x").pauses(0);
    let found = search.exhaustive().counterexamples;
    assert!(!found.is_empty());
    assert!(found.iter().all(|it| it.faults() == [Fault::RedisCutOff]));
    let others = Fault::ALL
        .iter()
        .copied()
        .filter(|it| *it != Fault::RedisCutOff);
    assert_eq!(
        failed(&search.only(&Vec::from_iter(others)).exhaustive()),
        []
    );
}

#[test]
fn escrow_keeps_the_cap_where_recipe_c_overspends() {
    let scenario = "first A: add x 1 cap 2; A: add x 1 cap 2, add x 1 cap 2";
    let failed = |subject| failed(&search(subject, scenario).faults(0).exhaustive());
    assert!(failed("recipe-c").contains(&("caps", true)));
    assert_eq!(failed("escrow"), []);
}

#[test]
fn a_guard_with_a_gap_breaks_a_promise() {
    for (bug, scenario) in [
        (
            "bug-bounds-ignored",
            "A: add x 1 cap 1; direct: add x 1 cap 1",
        ),
        (
            "bug-token-ignored",
            "A: add x 1 token t; direct: add x 1 token t",
        ),
    ] {
        let failed = |subject| failed(&search(subject, scenario).faults(1).pauses(0).exhaustive());
        assert!(failed(bug).contains(&("linearizable", true)), "{bug}");
        assert_eq!(failed("sql"), []);
    }
}

#[test]
fn a_chunk_that_arrives_after_it_was_declined_must_not_apply() {
    let failed = |subject| {
        let search = search(
            subject,
            "first A: record x 1, record y 2; A: flush; direct: commit add x 4",
        );
        let search = search.only(&[Fault::LockTimeout, Fault::LateExecution]);
        failed(&search.faults(2).pauses(0).exhaustive())
    };
    assert!(
        failed("bug-decline-ignored")
            .iter()
            .any(|(_, promised)| *promised)
    );
    assert!(failed("write-behind").iter().all(|(_, promised)| !promised));
}

#[test]
fn a_draw_that_no_lent_hold_covers_breaks_a_promise() {
    let scenario =
        "first A: add x 1 cap 40 + join y ann; A: add x 1 cap 40 token t; direct: retire 1";
    let failed = |subject| failed(&search(subject, scenario).faults(0).pauses(0).exhaustive());
    assert!(
        failed("bug-loan-ignored")
            .iter()
            .any(|(_, promised)| *promised)
    );
    assert!(failed("escrow").iter().all(|(_, promised)| !promised));
}

#[test]
fn a_random_find_repeats_with_its_seed_and_is_minimised() {
    let search = search(
        "recipe-f",
        "A: read x, add x 1, add y 1; B: add x 2, read y",
    )
    .faults(3);
    let find = || {
        let mut found = search.random(7, 300).counterexamples.into_iter();
        found
            .find(|it| it.violation().check.name() == "final")
            .unwrap()
    };
    assert_eq!(find().command(), find().command());
    let small = find().minimised();
    assert_eq!(
        (small.scenario().operations(), small.faults().len()),
        (1, 1)
    );
    assert!(small.story().iter().any(|line| line.starts_with("FAULT: ")));
}

#[test]
fn a_search_past_its_limit_says_that_it_did_not_finish() {
    let scenario = "A: add x 1; B: add x 1, read x";
    let output = explore(&[
        "--subject",
        "sql",
        "--scenario",
        scenario,
        "--states",
        "1000",
        "--json",
    ]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["finished"], false);
    assert_eq!(report["matrix"][0]["checks"]["counted-once"], "unfinished");
    assert_eq!(output.status.code(), Some(3));
    assert!(
        report["searches"][0]["random"]["schedules"]
            .as_f64()
            .unwrap()
            > 0.0
    );
}

#[test]
fn bad_input_names_its_cause() {
    for (text, cause) in [
        ("", "0 operations"),
        ("add x 1", "must start with A"),
        ("A: add x", "\"add x\" is not an operation"),
        ("A: add x one", "\"one\" is not a number"),
        ("A: reserve x r 1 cap 2 soon", "is not an operation"),
        ("A: sleep 9999999", "at most"),
    ] {
        let error = text.parse::<Scenario>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let output = explore(&[
        "--subject",
        "sql",
        "--scenario",
        "A: read x",
        "--replay",
        "99",
    ]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("step 1"));
}

#[test]
fn what_a_scenario_itself_invites_breaks_no_promise() {
    for (subject, scenario) in [
        ("cache", "first A: read x; direct: add x 1; A: read x"),
        ("sql", "A: add x 1 token t, add x 2 token t"),
        ("write-behind", "A: add x 1; direct: remove x"),
        (
            "write-behind",
            "first B: record x 4; direct: barrier; direct: retire 1",
        ),
        (
            "write-behind",
            "A: add x 1 token t; B: add x 4, add x 1 token t",
        ),
    ] {
        // The barrier's polls have too many orders for a debug build.
        let search = search(subject, scenario).faults(0).most_states(20_000);
        let found = [search.exhaustive(), search.random(1, 100)].map(|it| failed(&it));
        assert!(
            found.concat().iter().all(|(_, promised)| !promised),
            "{scenario}"
        );
    }
}

#[test]
fn a_retired_writer_reads_nothing_above_the_cap() {
    let scenario = "first A: add x 1 cap 1; direct: retire 1; A: read x";
    let findings = search("escrow", scenario).faults(0).exhaustive();
    assert!(failed(&findings).iter().all(|(_, promised)| !promised));
}

#[test]
fn a_read_is_taken_back_only_if_the_journal_failed_before_the_crash() {
    let search = search("write-behind-synced", "A: add x 1; A: read x");
    let search = search.faults(2).pauses(0);
    let failed = |faults: &[Fault]| failed(&search.clone().only(faults).exhaustive());
    assert_eq!(failed(&[Fault::Crash, Fault::PowerLoss]), []);
    let both = failed(&[Fault::Crash, Fault::LostRequest]);
    assert!(both.contains(&("linearizable", false)), "{both:?}");
    assert!(both.iter().all(|(_, promised)| !promised), "{both:?}");
}

#[test]
fn a_depth_refuses_the_options_of_a_scenario() {
    for (option, value) in [
        ("--faults", "2"),
        ("--pauses", "2"),
        ("--only", "crash"),
        ("--states", "10"),
        ("--replay", "0"),
    ] {
        let output = explore(&["--depth", "quick", option, value]);
        assert_eq!(output.status.code(), Some(2), "{option}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(option));
    }
}

/// The first subject has a deliberate bug, which must break this promise. The second keeps them all.
fn assert_caught(subjects: [&str; 2], scenario: &str, check: &str) {
    let [wrong, right] =
        subjects.map(|it| failed(&search(it, scenario).faults(0).pauses(0).exhaustive()));
    assert!(wrong.contains(&(check, true)), "{subjects:?}: {wrong:?}");
    assert_eq!(right, [], "{scenario}");
}

#[test]
fn a_reservation_that_ends_wrongly_breaks_a_promise() {
    let open = "first A: reserve x r 3 cap 4 for 100";
    for (bug, rest, check) in [
        (
            "bug-ending-forgotten",
            "; A: settle x r 2; B: settle x r 2",
            "progress",
        ),
        ("bug-deadline-ignored", "; A: reserve x s 3 cap 4", "caps"),
        (
            "bug-nothing-due",
            ", sleep 200; A: reserve x s 3 cap 4",
            "progress",
        ),
    ] {
        assert_caught([bug, "sql-locked"], &format!("{open}{rest}"), check);
    }
}

#[test]
fn a_careless_fold_breaks_a_promise() {
    let two_folders = "first A: commit record x 1; A: flush; B: maintain";
    assert_caught(["bug-fold-unchecked", "sql"], two_folders, "counted-once");
    let out_of_order = "A: commit record x 1; B: commit record x 2, flush";
    assert_caught(["bug-fold-by-cursor", "sql"], out_of_order, "final");
}

#[test]
fn a_merge_or_an_erasure_that_misses_a_member_breaks_a_promise() {
    for (rest, check) in [("", "counted-once"), ("; B: erase ann", "final")] {
        let scenario = format!("first A: join x ann + join x bo; A: merge x y{rest}");
        assert_caught(["bug-members-unseen", "sql-locked"], &scenario, check);
    }
}

#[test]
fn a_delivery_that_leaves_no_mark_loses_a_removal() {
    let failed = |subject| {
        let search = search(subject, "first A: set x 1, lease; A: follow, remove x");
        failed(&search.only(&[Fault::Crash]).pauses(0).exhaustive())
    };
    assert!(failed("bug-delivery-unmarked").contains(&("final", true)));
    assert_eq!(failed("sql"), []);
}

/// The first consumer may write its change to the copy after the second has acknowledged a newer one.
fn takeover(follow: &str) -> String {
    format!("first A: set x 1, lease; A: {follow}; B: remove x, lapse, lease, {follow}")
}

#[test]
fn a_late_acknowledgement_that_is_ignored_leaves_the_copy_stale() {
    let subjects = ["bug-late-acknowledgement", "sql"];
    assert_caught(subjects, &takeover("follow"), "final");
}

#[test]
fn only_versions_keep_a_copy_right_if_a_consumer_is_taken_over_and_then_dies() {
    let failed = |follow| {
        let search = search("sql", &takeover(follow)).only(&[Fault::Crash]);
        failed(&search.pauses(0).exhaustive())
    };
    assert_eq!(failed("follow"), [("final", true)]);
    assert_eq!(failed("follow by version"), []);
}

/// The promises that some schedule with at most one of each of these faults breaks.
fn broken(subject: &str, scenario: &str, faults: &[Fault]) -> Vec<&'static str> {
    let search = search(subject, scenario).only(faults).faults(faults.len());
    let findings = search.pauses(0).exhaustive();
    assert!(
        findings.finished && faults.iter().all(|it| findings.faults.contains(it)),
        "{scenario}"
    );
    let failed = failed(&findings).into_iter();
    failed.filter(|it| it.1).map(|it| it.0).collect()
}

#[test]
fn a_mistake_in_a_partition_or_its_client_breaks_a_promise() {
    let flush = "first A: record x 1, record y 2; A: flush";
    for (subjects, scenario, faults, check) in [
        (
            ["bug-expectations-ignored", "redis"],
            "A: join x ann + set y 1; B: join x ann + set y 2",
            &[][..],
            "linearizable",
        ),
        (
            ["bug-blind-resend", "redis"],
            "A: add x 1 cap 5",
            &[Fault::LostReply],
            "counted-once",
        ),
        (
            ["bug-counters-outlive-failover", "redis"],
            "A: add x 1 token t, add x 1 token t",
            &[Fault::Failover],
            "counted-once",
        ),
        (
            ["bug-mark-ignored", "write-behind-redis-2"],
            flush,
            &[Fault::LostReply],
            "counted-once",
        ),
        (
            ["bug-previous-mark-hidden", "write-behind-redis-2"],
            "first A: record y 1, flush; A: record y 2, flush",
            &[Fault::Failover],
            "crash-loss",
        ),
    ] {
        let [wrong, right] = subjects.map(|it| broken(it, scenario, faults));
        assert!(wrong.contains(&check), "{subjects:?}: {wrong:?}");
        assert!(right.is_empty(), "{subjects:?}: {right:?}");
    }
}

/// A resent part found its own mark, and so no sign of the loss.
#[test]
fn a_lost_flush_is_reported_even_if_the_next_loses_its_reply() {
    let scenario = "first A: record y 1, flush; A: record y 2, flush";
    let faults = [Fault::Failover, Fault::LostReply];
    assert!(broken("write-behind-redis-2", scenario, &faults).is_empty());
}

/// The higher mark was taken for that of a copy of the journal, and write-behind stopped for good.
#[test]
fn a_journal_goes_on_when_a_partition_is_ahead_of_its_writers_row() {
    let scenario = "first A: record y 1, record z 2, record v 4, require y max 9 + require z max 9 + require v max 9; \
        A: sleep 100";
    assert!(
        broken(
            "journal-redis-2",
            scenario,
            &[Fault::Failover, Fault::Crash]
        )
        .is_empty()
    );
}

/// Recovery sent that chunk again while maintenance could still delete its marks.
#[test]
fn the_last_chunk_of_a_writer_that_is_being_forgotten_counts_once() {
    let scenario = "first A: record x 1, flush; first direct: retire 1, age; direct: maintain";
    assert!(broken("journal-redis", scenario, &[Fault::Crash]).is_empty());
}

/// Recovery took a claimed chunk for stored, and so checked only the later ones against a recount.
#[test]
fn a_part_that_a_crash_kept_back_does_not_land_on_a_recount() {
    let search = search(
        "journal-redis",
        "first A: record x 1; A: flush; direct: retire 1, set x 5",
    );
    // That mistake shows within these bounds, and the whole search is too long for a debug build.
    let search = search.only(&[Fault::Crash]).pauses(0).most_states(30_000);
    for findings in [search.exhaustive(), search.random(1, 150)] {
        assert!(findings.faults.contains(&Fault::Crash));
        assert!(failed(&findings).iter().all(|(_, promised)| !promised));
    }
}

#[test]
fn the_redis_store_refuses_a_scenario_that_needs_a_database() {
    let output = explore(&["--subject", "redis", "--scenario", "A: commit add x 1"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no SQL database"));
}

/// Maintenance deleted the members of a removal that no longer stood, so they could join again.
#[test]
fn a_removal_that_a_failover_takes_back_keeps_its_members() {
    let scenario = "first A: join x ann; first B: remove x; A: maintain, join x ann";
    assert!(broken("redis", scenario, &[Fault::Failover]).is_empty());
}

/// The retirement made the process forget what each partition had confirmed.
#[test]
fn a_writer_that_its_own_process_has_retired_still_reports_a_lost_flush() {
    let scenario = "first A: record y 1, flush, retire 1; A: record y 2, flush";
    assert!(broken("write-behind-redis-2", scenario, &[Fault::Failover]).is_empty());
}

#[test]
fn a_transaction_that_goes_on_after_its_database_has_crashed_breaks_a_promise() {
    let broken = |subject| broken(subject, "A: add x 1 cap 1", &[Fault::DatabaseCrash]);
    assert!(broken("bug-silent-reconnect").contains(&"final"));
    assert!(broken("sql-locked").is_empty());
}

#[test]
fn only_a_rewrite_shows_that_rewrites_are_forgotten() {
    let (scenario, both) = ("A: record x 1", [Fault::JournalRewrite, Fault::Crash]);
    assert!(broken("bug-rewrite-forgotten", scenario, &both).contains(&"final"));
    assert!(broken("bug-rewrite-forgotten", scenario, &[Fault::Crash]).is_empty());
    assert!(broken("write-behind-synced", scenario, &both).is_empty());
}

/// A flush shows the units of a reservation, and expires none unless it needs them.
#[test]
fn escrow_refuses_nothing_for_a_due_reservation_that_a_flush_has_shown() {
    let scenario = "first A: reserve x r 4 cap 8 for 500; first B: add x 2 cap 8, sleep 600; \
        B: add x 2 cap 8, flush, add x 2 cap 8";
    assert!(broken("escrow", scenario, &[]).is_empty());
    // Nor does a flush that is sent again.
    let scenario = "first A: reserve x r 8 cap 8 for 500; B: add x 2 cap 8, add x 2 cap 8";
    assert!(broken("escrow", scenario, &[Fault::Delay]).is_empty());
}

#[test]
fn a_retired_writers_journal_lands_on_no_set_whatever_has_followed_that() {
    let scenario = "first A: record x 1; first direct: retire 1, set x 5, add x 0; A: read y";
    assert!(broken("journal-redis", scenario, &[Fault::Crash]).is_empty());
}
