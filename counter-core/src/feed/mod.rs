//! Tells a named consumer which counters differ from what it has acknowledged.
//!
//! The store keeps a *mark* for each counter that a consumer knows of. A poll compares the marks with
//! the values, so writers pay nothing, and no order of commits can hide a change.

mod consumer;
mod handle;
mod port;
mod round;

pub use consumer::{Consumer, ConsumerStatus};
pub use handle::{Changes, Feed};
pub use port::{ConsumerRow, FeedChange, Feeds, LeaseStep, Mark, Offer, Offered, Stretch, Window};
