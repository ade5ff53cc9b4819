//! One file for each table: its definition, and how its rows are loaded and stored.

pub(crate) mod adds;
mod all;
pub(crate) mod consumers;
pub(crate) mod holds;
mod layout;
mod locker;
mod look;
pub(crate) mod marks;
pub(crate) mod members;
pub(crate) mod meta;
mod names;
pub(crate) mod pending;
pub(crate) mod reservations;
mod sweep;
pub(crate) mod tokens;
pub(crate) mod values;
pub(crate) mod writers;

pub(crate) use all::{TABLES, Tables, definition};
pub(crate) use layout::Layout;
pub(crate) use locker::ByWait;
pub(crate) use names::Names;
