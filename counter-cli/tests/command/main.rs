//! The `counter` command, run as a user runs it.

mod apply;
mod barrier;
mod count;
mod doctor;
mod dump;
mod escrow;
mod foreign;
mod ids;
mod journal;
mod logs;
mod migrate;
mod one;
mod operate;
mod outages;
mod over_time;
mod pooled;
mod popularity;
mod redis;
mod reservations;
mod shell;
mod slips;
mod streams;
mod throttle;
mod transfer;
