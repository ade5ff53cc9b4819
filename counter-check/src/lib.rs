//! Holds counter stores to their promises.
//!
//! Without its default features this crate is the shared [`suite`](mod@suite) alone, and needs no
//! backend or driver.

#[cfg(feature = "explore")]
pub mod explore;
#[cfg(feature = "faults")]
pub mod faults;
#[cfg(feature = "history")]
pub mod history;
#[cfg(any(feature = "explore", feature = "faults"))]
mod recipes;
#[cfg(feature = "servers")]
pub mod servers;
pub mod suite;

#[cfg(any(feature = "explore", feature = "faults"))]
mod names;
#[cfg(any(feature = "explore", feature = "faults"))]
mod promise;
#[cfg(any(feature = "explore", feature = "faults"))]
mod table;
