//! The format of a dump, which every kind of store writes and reads.

mod row;
mod share;
mod stream;

pub use row::{Row, token_record};
pub use share::Share;
pub use stream::{Item, Reader, Writer};
