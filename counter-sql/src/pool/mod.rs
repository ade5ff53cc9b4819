//! The store's own connections.

mod lease;
mod lender;
mod stock;

pub(crate) use lease::Lease;
pub(crate) use lender::Pool;
pub(crate) use stock::IDLE_LIFE;
