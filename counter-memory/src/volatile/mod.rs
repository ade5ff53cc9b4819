//! A store that keeps its tables in memory.

mod feeds;
mod following;
mod ranges;
mod reservations;
mod store;
mod tables;

pub use store::VolatileStore;
pub use tables::Tables;
