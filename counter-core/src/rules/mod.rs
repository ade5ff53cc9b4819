//! What every write means, as pure functions. They do no I/O and read no clock.
//!
//! Each write has the same three steps. The rules say what is [`Wanted`], and a backend loads it.
//! The rules decide. The backend then stores their [`Effects`]. A backend that implements the
//! [`commit`](crate::commit) port never calls the rules itself.

mod batches;
mod chunk_plan;
mod counter;
pub(crate) mod folds;
pub(crate) mod holds;
pub(crate) mod look;
pub(crate) mod marks;
pub(crate) mod merges;
mod next_chunk;
mod plan;
mod reservations;
mod state;
pub(crate) mod tokens;
pub(crate) mod workspace;
pub(crate) mod writers;

pub use batches::{Decision, decide};
pub use counter::{Change, overflow};
pub use look::{Question, Seen};
pub use next_chunk::{NewHold, NextChunk};
pub use plan::{
    Bounds, EarlierReading, Increment, NewToken, Plan, PlannedReservation, Raise,
    ReservationChange, WritersPart,
};
pub use state::{
    Effects, Hold, Loaded, Member, Pending, ReservationRow, ReservationState, Row, TokenRecord,
    Wanted, WriterChange, WriterRow,
};
pub use tokens::token_reused;
