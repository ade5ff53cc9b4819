//! The guarded commit on a server: a *program* that stores a whole plan in one request.
//!
//! Both programs write first, and check each write as they go. At the first
//! condition that fails they undo everything and give no rows. Each statement starts after the locks
//! before it are held, so it sees what their last holders committed.

mod chunk_compound;
mod chunk_function_text;
mod compound;
mod compound_quotas;
mod compound_text;
pub(crate) mod function;
mod function_text;
mod programs;
mod rows;

pub(crate) use programs::Programs;
