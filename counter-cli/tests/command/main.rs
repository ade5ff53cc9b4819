//! The `counter` command, run as a user runs it.

mod apply;
mod barrier;
mod count;
mod doctor;
mod dump;
mod escrow;
mod ids;
mod journal;
mod migrate;
mod one;
mod operate;
mod outages;
mod pooled;
mod popularity;
mod reservations;
mod shell;
mod slips;
mod streams;
mod throttle;
mod transfer;
