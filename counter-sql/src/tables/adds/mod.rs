//! Adds to the table of counters that are one upsert, with no lock taken first.

mod statements;
mod text;

pub(crate) use statements::Adds;
pub(crate) use text::{assignments, upsert, upsert_or_lock, upsert_with_held};
