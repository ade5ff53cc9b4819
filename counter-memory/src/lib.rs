//! The in-memory backends of counter-store: [`WriteBehind`], which counts at memory speed in front
//! of another store, and [`VolatileStore`] and [`FailingStore`], for unit tests.

mod abandon;
mod backing;
mod calls;
mod claims;
mod clean;
mod close;
mod config;
mod direct;
mod doubts;
mod drain;
mod failing;
mod flusher;
mod frozen;
mod heartbeat;
mod journal;
mod ledger;
mod loads;
mod locks;
mod open;
mod parts;
mod ports;
#[doc(hidden)]
pub mod protocol;
mod records;
mod rounds;
mod sending;
mod shared;
mod spends;
mod volatile;
mod waiting;
mod write_behind;

pub use config::{JournalMode, WriteBehindConfig};
pub use drain::Drained;
pub use failing::FailingStore;
pub use journal::JournalContents;
pub use volatile::VolatileStore;
pub use write_behind::WriteBehind;
