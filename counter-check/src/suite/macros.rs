/// Makes a module with a named test for each case of the [shared suite](mod@crate::suite).
///
/// The arguments are attributes for every test, the module's name, and a future that gives a
/// [`Subject`](crate::suite::Subject) on fresh data, evaluated anew for each test.
///
/// A store that lacks an ability fails that ability's tests, unless it opts out of them:
///
/// | `without` | leaves out |
/// |---|---|
/// | `scan` | `list`, `top`, `purge`, and the calls that read members |
/// | `ids` | `erase_member`, `show_id`, `forget_id` and `move_id`, which `scan` leaves out too |
/// | `ranges` | `names`, `periods`, `top_over`, `list_over`, `distinct` and `purge_before`, which `scan` leaves out too |
/// | `feeds` | feeds and their consumers, which `scan` leaves out too |
/// | `reservations` | reservations, which the store must then refuse before it writes anything |
/// | `processes` | closing one handle and opening another on the same data |
///
/// ```
/// # async fn subject() -> counter_check::suite::Subject { panic!("only compiled") }
/// counter_check::suite!(embedded, subject());
/// counter_check::suite!(#[ignore = "needs a server"] remote, subject(), without: [scan]);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! suite {
    ($(#[$attribute:meta])* $name:ident, $subject:expr $(, without: [$($lacks:ident),* $(,)?])? $(,)?) => {
        mod $name {
            $crate::__suite_opener!($subject);
            $crate::__suite_tests!([$(#[$attribute])*]
                absent_differs_from_a_written_zero
                a_batch_applies_in_order_or_not_at_all
                caps_and_floors_bind_only_their_own_adds
                members_survive_set_and_not_remove
                a_token_has_one_outcome
                a_tokens_first_outcome_is_told
                a_raise_never_lowers
                a_full_bucket_admits_exactly_its_burst
                a_reservation_is_kept_or_refused_whole
                versions_never_fall
                reads_keep_their_order
                a_closed_store_refuses_calls
                values_are_exact_to_both_ends
                overflow_changes_nothing
                an_overflowing_record_is_reported
                awkward_text_stays_distinct
                the_largest_keys_members_and_tokens_fit
                the_largest_batch_fits
                invalid_batches_change_nothing
                random_batches_match_the_model
                concurrent_adds_are_conserved
                concurrent_adds_get_distinct_values
                concurrent_reads_see_finished_writes
                concurrent_takers_stop_at_the_floor
                concurrent_joins_count_each_member_once
                concurrent_repeats_of_a_token_apply_once
                concurrent_batches_are_atomic
                a_failing_batch_harms_no_other
                cancelled_calls_harm_no_other
                a_retry_does_not_count_twice
                overlapping_flushes_count_once
                cold_processes_add_to_the_stored_value
                a_spent_cap_is_not_read_as_zero
                a_cap_is_delivered_exactly
                a_winner_is_not_told_full
                leaving_twice_counts_once
                opposite_key_orders_do_not_deadlock
                one_overflow_does_not_poison_a_flush
                counts_stay_in_their_own_period
                one_event_counts_in_all_its_periods_or_none
                a_recount_does_not_undo_racing_changes
                a_stampede_outlives_its_first_reader
            );
            $crate::__suite_needing!([scan] [$($($lacks)*)?] [$(#[$attribute])*]
                lists_go_by_bytes_and_top_by_value
                a_prefix_has_no_wildcards
                purge_removes_only_its_selection
                purge_refuses_an_empty_prefix
                long_selections_are_paged_and_purged
                random_scans_match_the_model
                members_are_found_and_listed_as_in_the_model
                one_call_asks_about_very_many_counters
                bad_questions_about_members_are_invalid
            );
            $crate::__suite_needing!([scan ids] [$($($lacks)*)?] [$(#[$attribute])*]
                an_erased_member_is_forgotten_everywhere
                an_id_is_shown_and_forgotten_in_every_period
                a_moved_id_counts_each_member_once
                an_id_that_is_still_written_to_does_not_move
                random_ids_match_the_model
            );
            $crate::__suite_needing!([scan ids reservations] [$($($lacks)*)?] [$(#[$attribute])*]
                a_move_waits_while_units_are_held
            );
            $crate::__suite_needing!([reservations] [$($($lacks)*)?] [$(#[$attribute])*]
                reserved_units_are_held_until_they_are_committed
                every_step_meets_every_state
                a_repeated_step_refuses_its_batch_before_any_cap
                a_cancel_bars_a_delayed_reserve
                set_and_remove_keep_reservations
                bad_reservations_change_nothing
                open_reservations_are_paged
                concurrent_reservers_never_pass_a_cap
                racing_endings_count_once
                a_call_that_needs_room_expires_what_is_due
                a_charge_can_refuse_the_call_that_expired_it
                maintenance_expires_and_a_late_commit_counts
                three_of_ten_estimates_fit_a_budget
                a_claim_takes_all_its_caps_or_none
                dropping_never_leaves_a_cap_blocked
                a_named_or_detached_reservation_outlives_its_value
                random_reservations_match_the_model
            );
            $crate::__suite_needing!([scan ranges] [$($($lacks)*)?] [$(#[$attribute])*]
                a_sum_sees_an_event_whole
                uniques_over_a_range_count_each_member_once
                popular_this_week_sums_whole_days_only
                a_sum_that_overflows_is_an_error
                removed_counters_and_their_members_do_not_count
                a_purge_takes_only_older_periods_of_one_kind
                awkward_text_stays_distinct_in_ranges
                bad_ranges_are_invalid
                random_ranges_match_the_model
            );
            $crate::__suite_needing!([scan feeds] [$($($lacks)*)?] [$(#[$attribute])*]
                a_feed_gives_everything_and_then_the_latest_changes
                unacknowledged_changes_come_again
                removals_and_purges_are_delivered_once
                a_late_acknowledgement_hides_no_change
                a_feed_can_keep_to_some_periods
                a_feed_goes_on_where_the_last_one_stopped
                a_feed_misses_nothing_at_the_edge_of_a_window
                a_copy_built_from_a_feed_ends_equal_to_the_store
                consumers_are_listed_and_deleted
                a_lease_has_one_owner
                a_feed_that_was_taken_over_is_fenced
                random_feeds_match_the_model
            );
            $crate::__suite_needing!([processes] [$($($lacks)*)?] [$(#[$attribute])*]
                closing_loses_nothing
                members_and_tokens_outlive_a_process
                a_quiet_count_reaches_other_processes
                a_barrier_waits_for_every_process
                a_reset_is_not_overtaken
            );
        }
    };
}

/// As [`suite!`], for the contract of [`settle`](counter_core::settle), which a store needs to stand
/// behind write-behind. A [partitioned](counter_core::Partitions) store goes `without: [fencing]`, which
/// leaves out holds too.
#[macro_export]
macro_rules! settle_suite {
    ($(#[$attribute:meta])* $name:ident, $subject:expr $(, without: [$($lacks:ident),* $(,)?])? $(,)?) => {
        mod $name {
            $crate::__suite_opener!($subject);
            $crate::__suite_tests!([$(#[$attribute])*]
                processes_agree_on_the_store_id
                a_writer_id_is_never_given_twice
                a_chunk_adds_like_any_other_write
                an_overflowing_delta_is_dropped_and_told
                a_writers_last_origin_is_kept
                requests_to_flush_match_the_model
                free_keys_are_never_called_locked
                racing_resends_apply_once
                racing_writers_are_conserved
                a_large_chunk_of_awkward_keys_applies
            );
            $crate::__suite_needing!([fencing] [$($($lacks)*)?] [$(#[$attribute])*]
                only_the_next_chunk_applies
                retired_and_unknown_writers_are_fenced
                a_chunk_can_open_its_writer_once
                the_last_chunks_tag_is_kept
                random_holds_match_the_model
                racing_holders_share_exactly_the_cap
            );
            $crate::__suite_needing!([fencing reservations] [$($($lacks)*)?] [$(#[$attribute])*]
                a_grant_expires_what_is_due
            );
        }
    };
}

/// As [`suite!`], for random crashes and lost messages.
///
/// The subject comes from [`Subject::new`](crate::suite::Subject::new), and passes its lowest store
/// through [`Process::link`](crate::suite::Process::link).
#[macro_export]
macro_rules! recovery_suite {
    ($(#[$attribute:meta])* $name:ident, $subject:expr $(, without: [$($lacks:ident),* $(,)?])? $(,)?) => {
        mod $name {
            $crate::__suite_opener!($subject);
            $crate::__suite_tests!([$(#[$attribute])*]
                random_lost_messages_count_once
                random_crashes_keep_the_guarantee
            );
            $crate::__suite_needing!([reservations] [$($($lacks)*)?] [$(#[$attribute])*]
                random_faults_end_each_reservation_once
            );
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __suite_opener {
    ($subject:expr) => {
        #[allow(unused_imports)]
        use super::*;

        async fn __subject() -> $crate::suite::Subject {
            $subject.await
        }
    };
}

/// Makes the tests unless the store lacks one of the abilities that they need.
#[doc(hidden)]
#[macro_export]
macro_rules! __suite_needing {
    ([] $lacks:tt $($tests:tt)*) => { $crate::__suite_tests!($($tests)*); };
    ([$next:ident $($needs:ident)*] $lacks:tt $($tests:tt)*) => {
        $crate::__suite_needing!(@find $next $lacks [$($needs)*] $lacks $($tests)*);
    };
    (@find $need:ident [] $($rest:tt)*) => { $crate::__suite_needing!($($rest)*); };
    (@find scan [scan $($others:ident)*] $($rest:tt)*) => {};
    (@find ids [ids $($others:ident)*] $($rest:tt)*) => {};
    (@find ranges [ranges $($others:ident)*] $($rest:tt)*) => {};
    (@find feeds [feeds $($others:ident)*] $($rest:tt)*) => {};
    (@find fencing [fencing $($others:ident)*] $($rest:tt)*) => {};
    (@find processes [processes $($others:ident)*] $($rest:tt)*) => {};
    (@find reservations [reservations $($others:ident)*] $($rest:tt)*) => {};
    (@find $need:ident [$other:ident $($others:ident)*] $($rest:tt)*) => {
        $crate::__suite_ability!($other);
        $crate::__suite_needing!(@find $need [$($others)*] $($rest)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __suite_ability {
    (scan) => {};
    (ids) => {};
    (ranges) => {};
    (feeds) => {};
    (fencing) => {};
    (processes) => {};
    (reservations) => {};
    ($unknown:ident) => {
        ::core::compile_error!(
            "`without` takes `scan`, `ids`, `ranges`, `feeds`, `fencing`, `processes` and `reservations`"
        );
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __suite_tests {
    (@one [$($attribute:tt)*] $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::suite::protocol::run(__subject(), $crate::suite::protocol::$case);
        }
    };
    ($attributes:tt $($case:ident)*) => {
        $($crate::__suite_tests!(@one $attributes $case);)*
    };
}
