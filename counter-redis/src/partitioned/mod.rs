//! Redis as the store, over the [`Server`] port. Exempt from the compatibility promise.
//!
//! A partition takes one request at a time, whole or not at all, and has no locks that outlast one. So
//! a transaction remembers what it has read, and each later request expects to find the same.

mod database;
mod link;
mod loading;
mod maintain;
pub mod making;
pub mod names;
mod port;
mod queries;
pub mod rows;
mod session;
mod settle;
mod store;
mod storing;
mod survey;
mod transaction;
mod transfer;
mod walk;

pub use link::{Link, Ports};
pub use port::{
    Bytes, Change, Found, Placement, Range, Read, Reply, Request, Server, Status, Writes,
};
pub use store::RedisStore;
pub use survey::{Fill, PrimaryStatus, RedisStatus};
pub(crate) use transfer::restore;
