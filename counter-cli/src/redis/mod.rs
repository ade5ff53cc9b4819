//! What differs where Redis is the store.

mod refusals;
mod status;

pub use refusals::check;
pub use status::describe;
