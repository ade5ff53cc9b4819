//! Group commit, deadlines, retries and doubt, written once for every backend that has transactions.
//!
//! A backend implements [`Database`] and its [`Session`], which only load rows and store the
//! [rules'](crate::rules) effects. [`GroupCommit`] makes a whole store of that.

mod attempt;
mod blockers;
mod callers;
mod claims;
#[cfg(test)]
mod contended;
mod database;
mod doubt;
mod erasure;
mod expiry;
mod failure;
mod feeds;
mod flights;
mod folding;
mod group_commit;
mod guarded;
mod job;
mod lanes;
mod loading;
mod locked;
mod membership;
mod merging;
mod ranges;
mod refusing;
mod retaining;
mod retry;
mod session;
mod settle;
mod transactions;
mod upkeep;
mod writers;

pub use callers::{aborted, apply_in, read_in};
pub use database::{Backlog, Database};
#[doc(hidden)]
pub use erasure::LONGEST_SEARCH;
pub use failure::{Failure, Step};
pub use group_commit::GroupCommit;
#[doc(hidden)]
pub use retry::retrying;
pub use session::{Session, Wait};
#[doc(hidden)]
pub use transactions::Transactions;
