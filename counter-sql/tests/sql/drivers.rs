//! One set of tests for the caller's transaction, which every driver passes.

mod application;
mod cases;
#[cfg(all(feature = "diesel-async-mysql", feature = "diesel-async-postgres"))]
mod diesel;
mod failures;
mod own;
mod own_wire;
#[cfg(all(
    feature = "sea-orm-mysql",
    feature = "sea-orm-postgres",
    feature = "sea-orm-sqlite"
))]
mod sea_orm;
mod sqlx;
mod tokio_postgres;

/// Makes a module that runs these cases with one driver on these databases.
macro_rules! with_driver {
    ($module:ident, $connect:path, $file:ident [$($case:ident),+] on $($database:ident),+) => {
        mod $module {
            $(async fn $case(place: crate::databases::Place) {
                let application = crate::drivers::application::Application::new(place, $connect);
                crate::drivers::$file::$case(application.await).await
            })+
            crate::databases::on_databases!([$($case),+] on $($database),+);
        }
    };
}

/// Runs every case. `servers` are those of the databases that lock rows.
macro_rules! every_case {
    ($connect:path, on $($database:ident),+; servers $($server:ident),+) => {
        crate::drivers::with_driver!(counts, $connect, cases [
            counts_commit_and_roll_back_with_the_rows,
            a_savepoint_takes_back_only_its_own_counts,
            members_tokens_and_caps_hold_for_any_text,
            a_recorded_add_counts_only_if_it_commits,
            a_cap_holds_at_each_isolation_level,
            an_old_snapshot_decides_nothing_at_any_level
        ] on $($database),+);
        crate::drivers::with_driver!(fails, $connect, failures [
            an_overflow_leaves_the_transaction_usable,
            another_database_with_the_same_tables_counts_nothing,
            an_error_of_the_database_aborts_with_its_message
        ] on $($database),+);
        crate::drivers::with_driver!(locks, $connect, failures [
            a_deadlock_aborts_one_side
        ] on $($server),+);
        crate::drivers::with_driver!(hot_keys, $connect, cases [
            recorded_adds_do_not_wait_for_each_other_at_any_level
        ] on $($server),+);
    };
}
use {every_case, with_driver};
