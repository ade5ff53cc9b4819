//! Stores that are wrong on purpose, and the cases that catch each.

mod buffer;
mod client;
mod dated;
mod quotas;
mod replay;

counter_check::suite!(sound_client, client::subject(client::Flaw::Sound));
counter_check::settle_suite!(sound_client_settle, client::subject(client::Flaw::Sound));
counter_check::recovery_suite!(sound_client_recovery, client::subject(client::Flaw::Sound));
counter_check::recovery_suite!(sound_buffer_recovery, buffer::subject(buffer::Flaw::Sound));

/// For each flaw, a test for each case that must catch it, with words from the case's complaint.
/// The same store passes that case without the flaw.
macro_rules! caught {
    ($store:ident: $($flaw:ident { $($case:ident: $complaint:literal),+ $(,)? })*) => {$(
        #[allow(non_snake_case)]
        mod $flaw {
            use counter_check::suite::protocol::{self, run};

            use super::$store::{Flaw, subject};

            $(#[test]
            fn $case() {
                run(subject(Flaw::Sound), protocol::$case);
                super::assert_fails($complaint, || run(subject(Flaw::$flaw), protocol::$case));
            })+
        }
    )*};
}

fn assert_fails(words: &str, case: fn()) {
    let panic = std::panic::catch_unwind(case).expect_err("the case missed the flaw");
    let complaint = (panic.downcast_ref::<String>().map(String::as_str))
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or_default();
    assert!(complaint.contains(words), "it failed for another reason");
}

caught! { client:
    DropsAnAdd {
        concurrent_adds_are_conserved: "for n \"hot\", not 320",
        random_batches_match_the_model: "the model says",
    }
    DoublesAnAdd {
        concurrent_adds_are_conserved: "for n \"hot\", not 320",
        random_batches_match_the_model: "the model says",
    }
    ReadsThenSets { cold_processes_add_to_the_stored_value: "not 103" }
    ChecksThenAdds {
        a_cap_is_delivered_exactly: "right: 10",
        concurrent_takers_stop_at_the_floor: "right: 20",
    }
    KeepsHalfABatch {
        a_batch_applies_in_order_or_not_at_all: "right: [6, 2]",
        random_batches_match_the_model: "the model says",
    }
    ReadsBackLater {
        concurrent_batches_are_atomic: "a batch was torn",
        concurrent_adds_get_distinct_values: "right: [1, 2, 3,",
    }
    FoldsCase { awkward_text_stays_distinct: "the model says" }
    TrimsSpaces { awkward_text_stays_distinct: "the model says" }
    CutsLongIds { the_largest_keys_members_and_tokens_fit: "the model says" }
    IgnoresPeriods { counts_stay_in_their_own_period: "reads 7" }
    ForgetsTokens {
        a_retry_does_not_count_twice: "left: (3, false)",
        random_batches_match_the_model: "the model says",
        random_lost_messages_count_once: "the model allows",
    }
    KeepsTokensInTheProcess {
        a_retry_does_not_count_twice: "left: (3, false)",
        members_and_tokens_outlive_a_process: "is_replay",
    }
    AcceptsAReusedToken { a_token_has_one_outcome: "right: Some(Invalid)" }
    RemovesBySettingZero {
        absent_differs_from_a_written_zero: "removed",
        members_survive_set_and_not_remove: "right: 1",
        random_batches_match_the_model: "the model says",
    }
    SetForgetsMembers { members_survive_set_and_not_remove: "right: Some(AlreadyMember)" }
    ChecksTheCapFirst { a_winner_is_not_told_full: "left: Some(Cap)" }
    LetsStrangersLeave { leaving_twice_counts_once: "left: (4, 4)" }
    RoundsThroughAFloat { values_are_exact_to_both_ends: "reads 9007199254740992" }
    HidesOverflow { an_overflowing_record_is_reported: "right: Some(Invalid)" }
    RestartsVersions { versions_never_fall: "did not grow" }
    SortsReads { reads_keep_their_order: "wrong values" }
    CachesForEver {
        concurrent_reads_see_finished_writes: "stale read",
        a_quiet_count_reaches_other_processes: "process 1 reads 0",
    }
    IgnoresClose { a_closed_store_refuses_calls: "right: Some(Closed)" }
    IgnoresPrefixes {
        a_prefix_has_no_wildcards: "the model says",
        purge_removes_only_its_selection: "the model says",
        random_scans_match_the_model: "the model says",
    }
    RetriesBlindly { random_lost_messages_count_once: "the model allows" }
    CallsUnknownNotApplied { random_lost_messages_count_once: "the model allows" }
    AppliesResends {
        only_the_next_chunk_applies: "chunk 2",
        racing_resends_apply_once: "right: (1, [10])",
    }
    NeverFences { retired_and_unknown_writers_are_fenced: "right: (Fenced" }
    HidesDroppedDeltas { an_overflowing_delta_is_dropped_and_told: "[1, 3]" }
    FindsNoToken {
        a_tokens_first_outcome_is_told: "the token is known",
        random_batches_match_the_model: "the model says",
    }
    HidesFlushRequests { requests_to_flush_match_the_model: "left: None" }
}

caught! { buffer:
    ClaimsToBeDurable { random_crashes_keep_the_guarantee: "the model allows" }
    ClaimsToBeLinearizable { a_quiet_count_reaches_other_processes: "process 1 reads 0" }
    HasNoTimer { a_quiet_count_reaches_other_processes: "process 1 reads 0" }
    WaitsForNobody {
        a_barrier_waits_for_every_process: "right: 300",
        a_reset_is_not_overtaken: "right: (7, false)",
    }
    ClosesWithoutFlushing { closing_loses_nothing: "right: 7" }
    ClearsAfterSending { overlapping_flushes_count_once: "not 50" }
    DropsAFailedFlush { random_lost_messages_count_once: "the model allows" }
    RenumbersAResend { random_lost_messages_count_once: "the model allows" }
}

caught! { quotas:
    RaisesBySetting {
        a_raise_never_lowers: "the model says",
        random_batches_match_the_model: "the model says",
    }
    ReadsThenRaises { a_full_bucket_admits_exactly_its_burst: "right: 10" }
    IgnoresReservations {
        a_reservation_is_kept_or_refused_whole: "right: (8, 4)",
        a_named_or_detached_reservation_outlives_its_value: "right: (0, 10)",
        a_claim_takes_all_its_caps_or_none: "the second cap is held",
    }
    ChecksThenReserves {
        concurrent_reservers_never_pass_a_cap: "the cap was passed",
        three_of_ten_estimates_fit_a_budget: "requests that were admitted",
    }
    CommitsTwice {
        a_repeated_step_refuses_its_batch_before_any_cap: "reads 12",
        racing_endings_count_once: "for n \"k\", not",
        every_step_meets_every_state: "the model says",
        random_reservations_match_the_model: "the model says",
    }
    CommitsTheEstimate {
        reserved_units_are_held_until_they_are_committed: "right: (2, 4)",
        bad_reservations_change_nothing: "right: Some(Invalid)",
    }
    TrustsTheHint { random_reservations_match_the_model: "the model says" }
    ForgetsAnEarlyCancel { a_cancel_bars_a_delayed_reserve: "right: Some(ReservationEnded)" }
    RemoveCancels { set_and_remove_keep_reservations: "the model says" }
    NeverExpires {
        a_call_that_needs_room_expires_what_is_due: "stays blocked",
        maintenance_expires_and_a_late_commit_counts: "after its expiry",
        a_grant_expires_what_is_due: "right: [5]",
    }
    NeverCharges {
        a_charge_can_refuse_the_call_that_expired_it: "right: (Some(Cap), 8)",
        a_move_waits_while_units_are_held: "charged: 5",
        random_reservations_match_the_model: "the model says",
    }
    IgnoresAbandon { dropping_never_leaves_a_cap_blocked: "left: (0, 5)" }
    HidesLateness {
        maintenance_expires_and_a_late_commit_counts: "the commit was late",
        random_reservations_match_the_model: "the model says",
    }
    HidesCharges { a_grant_expires_what_is_due: "right: (2, 8, 2)" }
    CommitsAfterALostReply { random_faults_end_each_reservation_once: "the model allows" }
    SkipsACountersLastReservations { open_reservations_are_paged: "the model says" }
    SkipsTiesOnTheNextPage { lists_go_by_bytes_and_top_by_value: "the page after B" }
    ErasesInEveryName { an_erased_member_is_forgotten_everywhere: "right: 2" }
    MovesMembersTwice {
        a_moved_id_counts_each_member_once: "left: [0, 4, 1",
        random_ids_match_the_model: "the model says",
    }
    TakesAnIdForAPrefix {
        an_id_is_shown_and_forgotten_in_every_period: "left: [",
        a_moved_id_counts_each_member_once: "right: 2",
    }
}

caught! { dated:
    RecordsOneByOne {
        one_event_counts_in_all_its_periods_or_none: "not 42",
        a_sum_sees_an_event_whole: "an event was torn",
    }
    KeepsRemovedCounters {
        removed_counters_and_their_members_do_not_count: "left: [\"m\", \"n\"]",
        a_purge_takes_only_older_periods_of_one_kind: "the model says",
    }
    SumsDailyUniques {
        uniques_over_a_range_count_each_member_once: "left: 9",
        random_ranges_match_the_model: "the model says",
    }
    MergesDailyTops { popular_this_week_sums_whole_days_only: "left: [(\"spike 0\", 9)]" }
    ComparesLabelsAsText {
        popular_this_week_sums_whole_days_only: "left: [(\"spike 3\"",
        awkward_text_stays_distinct_in_ranges: "the model says",
        random_ranges_match_the_model: "the model says",
    }
    SaturatesSums { a_sum_that_overflows_is_an_error: "right: Some(Invalid)" }
    IgnoresTheVisitor { bad_ranges_are_invalid: "left: (None, 2)" }
    HidesRemovals {
        removals_and_purges_are_delivered_once: "removals",
        a_copy_built_from_a_feed_ends_equal_to_the_store: "the copy is stale",
        random_feeds_match_the_model: "the model says",
    }
    AcknowledgesAtOnce {
        unacknowledged_changes_come_again: "it comes again",
        random_feeds_match_the_model: "the model says",
    }
    NeverAcknowledges {
        a_feed_gives_everything_and_then_the_latest_changes: "nothing has changed",
    }
    DropsLateAcknowledgements {
        a_late_acknowledgement_hides_no_change: "the copy is stale",
        a_feed_that_was_taken_over_is_fenced: "has put the counter back",
    }
    LooksAtEveryPeriod { a_feed_can_keep_to_some_periods: "the model says" }
    SkipsAKeyAfterAWindow { a_feed_misses_nothing_at_the_edge_of_a_window: "wrong keys" }
    ForgetsWhereItStopped { a_feed_goes_on_where_the_last_one_stopped: "the order of a round" }
    SharesLeases { a_lease_has_one_owner: "owners of one lease" }
    KeepsDeletedConsumers { consumers_are_listed_and_deleted: "after the deletion" }
}
