//! The shared suites over each database, and the proof that they read from Redis.

mod forgetful;
mod subjects;
mod warming;

use counter_check::suite::protocol::{
    concurrent_reads_see_finished_writes, random_batches_match_the_model,
    random_crashes_keep_the_guarantee, run,
};

use crate::support::Database::{Mysql, Postgres, Sqlite};
use subjects::{
    Cache::{Churning, Forgetful, Warm},
    Tally, sharded, subject, tallied,
};

macro_rules! suites {
    ($(#[$needs:meta] $name:ident: $subject:expr;)*) => {$(
        mod $name {
            use super::*;
            counter_check::suite!(#[$needs] calls, $subject);
            counter_check::recovery_suite!(#[$needs] recovery, $subject);
        }
    )*};
}

suites! {
    #[ignore = "needs Redis"] sqlite_warm: subject(Sqlite, Warm);
    #[ignore = "needs Redis"] sqlite_churning: subject(Sqlite, Churning);
    #[ignore = "needs Redis and twemproxy"] sqlite_sharded: sharded(Sqlite);
    #[ignore = "needs Redis and PostgreSQL"] postgres_warm: subject(Postgres, Warm);
    #[ignore = "needs Redis and PostgreSQL"] postgres_churning: subject(Postgres, Churning);
    #[ignore = "needs Redis and MariaDB or MySQL"] mysql_warm: subject(Mysql, Warm);
    #[ignore = "needs Redis and MariaDB or MySQL"] mysql_churning: subject(Mysql, Churning);
}

counter_check::settle_suite!(
    #[ignore = "needs Redis"]
    sqlite_settle,
    subject(Sqlite, Warm)
);

#[test]
#[ignore = "needs Redis"]
fn warm_suites_read_from_redis() {
    let (calls, crashes) = (Tally::default(), Tally::default());
    run(
        tallied(Sqlite, Warm, &calls),
        random_batches_match_the_model,
    );
    run(
        tallied(Sqlite, Warm, &crashes),
        random_crashes_keep_the_guarantee,
    );
    assert!(calls.hits() > calls.misses(), "{calls:?}");
    assert!(crashes.hits() > 0, "{crashes:?}");
}

#[test]
#[ignore = "needs Redis"]
fn churning_suites_meet_hits_misses_and_evictions() {
    let tally = Tally::default();
    // How much a run meets depends on the machine's speed.
    let met_all = (0..20).any(|_| {
        let subject = tallied(Sqlite, Churning, &tally);
        run(subject, concurrent_reads_see_finished_writes);
        tally.hits() > 100 && tally.misses() > 10 && tally.evictions() > 3
    });
    assert!(met_all, "{tally:?}");
}

#[test]
#[ignore = "needs Redis"]
#[should_panic(expected = "to repeat this")]
fn the_random_suite_catches_a_cache_that_misses_writes() {
    run(subject(Sqlite, Forgetful), random_batches_match_the_model);
}

#[test]
#[ignore = "needs Redis"]
#[should_panic(expected = "stale read")]
fn the_concurrent_suite_catches_a_cache_that_misses_writes() {
    run(
        subject(Sqlite, Forgetful),
        concurrent_reads_see_finished_writes,
    );
}
