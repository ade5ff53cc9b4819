//! The `counter` command, run as a user runs it.

mod barrier;
mod count;
mod doctor;
mod dump;
mod escrow;
mod journal;
mod migrate;
mod one;
mod operate;
mod outages;
mod pooled;
mod shell;
mod slips;
mod streams;
mod transfer;
