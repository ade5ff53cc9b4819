//! The model of counter-store: keys, batches, outcomes, errors and the [`CounterStore`] trait.
//!
//! Applications use the `counter-store` crate, which re-exports what they need. Depend on this crate
//! directly to write a backend: implement the port in [`commit`], which only loads and stores rows.

mod batch;
mod calendar;
pub mod commit;
mod counters;
mod draws;
mod error;
mod escrow;
pub mod feed;
mod finding;
mod fingerprint;
mod guarantee;
mod ids;
mod key;
mod labels;
mod laggards;
mod leftovers;
pub mod limiter;
pub mod limits;
mod members;
mod minor_units;
pub mod offsets;
mod outcome;
mod partitions;
mod password;
mod period_kind;
#[doc(hidden)]
pub mod protocol;
mod purge;
mod ranges;
mod reading;
mod records;
mod reservations;
mod retention;
pub mod rules;
mod scan;
pub mod settle;
mod settlement;
mod sorted;
mod span;
mod sql_stats;
mod standing;
mod stats;
mod store;
mod token;
mod writer;
mod writer_id;

pub use async_trait::async_trait;
pub use batch::{Action, Batch, Operation};
pub use calendar::Calendar;
pub use counters::Counters;
pub use error::{Error, ErrorKind, Result};
pub use escrow::{Peek, Retirement};
pub use feed::{Changes, Consumer, ConsumerStatus, Feed};
pub use finding::{Finding, Severity};
pub use guarantee::{Durability, Freshness, Guarantee};
pub use key::{Key, Period};
pub use laggards::Laggards;
pub use minor_units::MinorUnits;
pub use outcome::{Outcome, Reason, Receipt, Refusal};
pub use partitions::Partitions;
pub use password::PasswordSource;
pub use period_kind::{PeriodKind, Recent};
pub use reading::Reading;
pub use records::{Maintenance, Merged, Records, StoreId};
pub use reservations::{Claim, Committed, OnExpiry, OpenReservation, Reservation, ReservationStep};
pub use retention::Retention;
pub use scan::{Entry, Order, Purged, Scan, Selection};
pub use span::{Ranges, Span, Total, VisitTotals};
pub use sql_stats::{Latency, SqlStats};
pub use stats::{CacheStats, PendingStats, RedisStats, ReservationStats, Stats, WriteBehindStats};
pub use store::{Buffer, CounterStore, Purger, Scanner, Writers};
pub use token::TokenUse;
pub use writer::{Liveness, Origin, Writer};
