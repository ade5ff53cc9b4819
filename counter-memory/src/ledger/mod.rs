//! Every state transition of write-behind. Nothing here waits or does I/O.
//!
//! A delta is *live* in its key's shard, then *frozen* in a numbered chunk, then confirmed and
//! forgotten. Locks are taken in this order: the book, then shards by index. The journal's records
//! are queued under the book's lock, so their order is the order of the transitions.

mod account;
mod adds;
mod aside;
mod chunks;
mod declines;
mod draws;
mod escrow;
mod load;
mod lock;
#[cfg(test)]
mod races;
mod readings;
mod shard;
mod snapshot;
mod state;
#[cfg_attr(test, path = "sync_scheduled.rs")]
mod sync;
mod ties;

pub(crate) use self::{
    chunks::Attempt,
    draws::{Draw, Readiness, Way},
    escrow::Spend,
    load::Load,
    readings::{Claim, Role, Ticket, Tolerance},
    snapshot::Place,
    state::{Ledger, Obstacle, SHARDS},
};
