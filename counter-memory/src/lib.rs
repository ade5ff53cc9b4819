//! The in-memory backends of counter-store.

mod volatile;

pub use volatile::VolatileStore;
