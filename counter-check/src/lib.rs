//! Holds counter stores to their promises.
//!
//! Without its default features this crate is the shared [`suite`](mod@suite) alone, and needs no
//! backend or driver.

#[cfg(feature = "history")]
pub mod history;
#[cfg(feature = "recipes")]
pub mod recipes;
#[cfg(feature = "servers")]
pub mod servers;
pub mod suite;
