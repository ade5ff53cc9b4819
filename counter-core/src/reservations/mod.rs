//! Units that are set aside under a cap until their real cost is known.

mod calls;
mod claim;
mod handle;
mod open;
mod step;

pub use claim::Claim;
pub use handle::{Committed, Reservation};
pub use open::OpenReservation;
pub use step::{OnExpiry, ReservationStep};
