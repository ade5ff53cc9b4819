//! `export` and `import`: values as CSV. `dump` and `restore`: a whole store.

mod adding;
mod cell;
mod columns;
mod dump;
mod export;
mod import;
mod load;
mod quotes;
mod sheet;
mod table;

pub use dump::{dump, restore};
pub use export::export;
pub use import::import;
