//! `export` and `import`: values as CSV.

mod cell;
mod export;
mod import;
mod load;
mod quotes;
mod table;

pub use export::export;
pub use import::import;
