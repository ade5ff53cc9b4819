//! What every write means, as pure functions. They do no I/O and read no clock.
//!
//! Each write has the same three steps. The rules say what is [`Wanted`], and a backend loads it.
//! The rules decide. The backend then stores their [`Effects`]. A backend that implements the
//! [`commit`](crate::commit) port never calls the rules itself.

mod batches;
pub(crate) mod holds;
pub(crate) mod look;
mod plan;
mod state;
pub(crate) mod tokens;
pub(crate) mod workspace;
pub(crate) mod writers;

pub use batches::{Change, Decision, decide, overflow};
pub use look::{Question, Seen};
pub use plan::{Bounds, EarlierReading, Increment, NewToken, Plan};
pub use state::{Effects, Loaded, Member, Row, TokenRecord, Wanted, WriterChange, WriterRow};
pub use tokens::token_reused;
