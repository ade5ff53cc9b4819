//! Group commit and `settle`, written over ports so that the model checker can drive them.
//!
//! Exempt from the compatibility promise.

mod attempt;
mod blockers;
mod callers;
mod committer;
mod engine;
mod holds;
mod job;
mod plain;
mod port;
mod retry;
mod settle;
mod workspace;

pub use callers::{apply_in, read_in};
pub use engine::{Engine, engine};
pub use port::{
    Database, Failure, Increment, Member, Row, Session, Step, TokenRecord, Wait, WriterRow, Writes,
};
pub(crate) use {
    holds::{Retiring, retire},
    retry::retrying,
};
