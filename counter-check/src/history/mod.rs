//! Judges recorded histories.

#![allow(dead_code)]
mod call;
mod verdict;

pub use call::{Call, CallId, History, Process, Request, Response, Time};
pub use verdict::{Check, Loss, Verdict, Witness};
