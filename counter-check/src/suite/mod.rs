//! The tests that every [`CounterStore`](counter_core::CounterStore) must pass.
//!
//! Write a function that makes a [`Subject`] on fresh data, and name it in one line:
//!
//! ```
//! use counter_check::suite::Subject;
//! # async fn open_my_store() -> counter_core::Counters { panic!("only compiled") }
//!
//! async fn my_subject() -> Subject {
//!     Subject::single(open_my_store().await)
//! }
//!
//! counter_check::suite!(my_store, my_subject(), without: [processes]);
//! # fn main() {}
//! ```
//!
//! | macro | for | checks |
//! |---|---|---|
//! | [`suite!`](crate::suite!) | every store | every answer against a reference model, and concurrent use |
//! | [`settle_suite!`](crate::settle_suite) | a store behind write-behind | writers, chunks, marks and holds |
//! | [`recovery_suite!`](crate::recovery_suite) | a store that outlives a process | crashes and lost replies |
//!
//! A store is judged by the [`Guarantee`](counter_core::Guarantee) that it declares.
//!
//! Random tests are seeded. `COUNTER_CHECK_SEED` sets the first seed and `COUNTER_CHECK_CASES` the
//! number of sequences; a failure is shrunk, and prints the values that repeat it.

mod cases;
mod fixture;
mod link;
mod macros;
mod mirror;
#[doc(hidden)]
pub mod model;
mod over_time;
mod random;
mod recovery;
mod search;
mod subject;
mod texts;
mod verdict;
mod wrapper;

pub use link::share;
pub use subject::{Process, Subject};
#[doc(hidden)]
pub use wrapper::{Wrapper, wrapped};

/// What the macros expand to. Exempt from the compatibility promise.
#[doc(hidden)]
pub mod protocol {
    pub use super::{
        cases::{
            batches::*, claims::*, concurrent::*, consumers::*, expiry::*, feeds::*, holds::*,
            ids::*, known_failures::*, limits::*, members::*, processes::*, raises::*, ranges::*,
            reservations::*, scans::*, settle::*, writers::*,
        },
        fixture::{Fixture, run},
        random::{
            random_batches_match_the_model, random_feeds_match_the_model,
            random_ids_match_the_model, random_ranges_match_the_model,
            random_reservations_match_the_model, random_scans_match_the_model,
        },
        recovery::{
            random_crashes_keep_the_guarantee, random_faults_end_each_reservation_once,
            random_lost_messages_count_once,
        },
    };
}
