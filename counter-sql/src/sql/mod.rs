//! The protocol's ports in SQL. A dialect is data: the same code runs on every database.

mod adds;
pub(crate) mod builder;
mod callers;
pub(crate) mod dial;
mod dialect;
pub(crate) mod guard;
mod inspect;
mod lease;
pub(crate) mod locate;
mod maintain;
pub(crate) mod migrate;
pub(crate) mod opening;
pub(crate) mod pool;
mod reconcile;
mod scan;
pub(crate) mod schema;
mod session;
mod standing;
pub(crate) mod statement;
mod statements;
pub(crate) mod survey;
pub(crate) mod token_format;
pub(crate) mod wire;
mod writers;

pub(crate) use callers::CallersLink;
pub(crate) use dialect::{Dialect, Family};
pub(crate) use lease::Lease;
pub(crate) use maintain::{forget_tokens, maintain};
pub(crate) use pool::Pool;
pub(crate) use reconcile::reconcile;
pub(crate) use scan::scan;
pub(crate) use session::SqlSession;
pub(crate) use standing::standing;
pub(crate) use statements::Statements;
pub(crate) use writers::{ask_to_flush, writers};
