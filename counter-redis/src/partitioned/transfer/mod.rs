//! A whole store as a stream, out of Redis and into it.

mod dump;
mod export;
mod piece;
mod pointers;
pub(crate) mod restore;
mod stillness;
