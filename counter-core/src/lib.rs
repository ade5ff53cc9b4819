//! The model of counter-store: keys, batches, outcomes, errors and the [`CounterStore`] trait.
//!
//! Applications use the `counter-store` crate, which re-exports all of this. Depend on this crate
//! directly to write a backend: implement [`CounterStore`], and let [`rules::decide`] work out what
//! each batch does.

mod batch;
mod calendar;
mod counters;
mod error;
mod escrow;
mod finding;
mod fingerprint;
mod guarantee;
mod key;
mod laggards;
pub mod limits;
mod members;
mod minor_units;
mod outcome;
#[doc(hidden)]
pub mod protocol;
mod reading;
pub mod rules;
mod scan;
pub mod settle;
mod settlement;
mod sql_stats;
mod standing;
mod stats;
mod store;
mod token;
mod writer;

pub use async_trait::async_trait;
pub use batch::{Action, Batch, Operation};
pub use calendar::Calendar;
pub use counters::Counters;
pub use error::{Error, ErrorKind, Result};
pub use escrow::{Peek, Retirement};
pub use finding::{Finding, Severity};
pub use guarantee::{Durability, Freshness, Guarantee};
pub use key::{Key, Period};
pub use laggards::Laggards;
pub use minor_units::MinorUnits;
pub use outcome::{Outcome, Reason, Receipt, Refusal};
pub use reading::Reading;
pub use scan::{Entry, Order, Scan, Selection};
pub use sql_stats::{Latency, SqlStats};
pub use stats::{CacheStats, Stats, WriteBehindStats};
pub use store::{CounterStore, Maintenance, StoreId};
pub use token::TokenUse;
pub use writer::{Liveness, Origin, Writer};
