//! Most batches apply, so a group of them can be sent as one request that assumes so.

mod outcomes;
mod parts;
mod planning;
mod sums;

pub use parts::{
    Bounds, EarlierReading, Increment, NewToken, Plan, PlannedReservation, Raise,
    ReservationChange, WritersPart,
};
