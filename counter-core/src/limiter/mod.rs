//! Rate limits that hold across all the processes which share a store.
//!
//! A [`Limit`] is a token bucket or a window of the calendar. A [`Limiter`] checks one or several of
//! them for an id, and its [`Answer`] says what remains and when to come back.

mod answer;
mod check;
mod handle;
mod limit;
mod meter;
mod moment;
mod rate;
mod refusals;
mod rows;
mod sweep;
mod window;

pub use answer::{Answer, Standing};
pub use check::{CHECK_LIMITS, Check, LIMITED_ID_BYTES};
pub use handle::Limiter;
pub use limit::Limit;
pub use rate::Rate;
pub use sweep::Cleaned;
pub use window::Window;
