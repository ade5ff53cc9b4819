//! A store that keeps its tables in memory.

mod store;
mod tables;

pub use store::VolatileStore;
pub use tables::Tables;
