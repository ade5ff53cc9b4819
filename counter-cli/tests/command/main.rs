//! The `counter` command, run as a user runs it.

mod count;
mod escrow;
mod one;
mod operate;
mod shell;
mod transfer;
