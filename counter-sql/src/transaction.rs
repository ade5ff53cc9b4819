use crate::wire::Wire;

/// The caller's own open transaction, for [`SqlStore::apply_in`](crate::SqlStore::apply_in).
///
/// That is sqlx 0.9's `Transaction`, for each database whose feature is on, and whatever else
/// implements [`Wire`]. The module [`driver`](crate::driver) lists the other drivers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that counter-store can count in",
    note = "pass the open transaction itself, and turn on the feature of its driver and database"
)]
pub trait Transaction: Sealed + Send {}

/// Keeps the methods of [`Wire`] from shadowing a driver's own, wherever `Transaction` is imported.
pub trait Sealed {
    fn wire(&mut self) -> &mut dyn Wire;
}

impl<W: Wire> Transaction for W {}

impl<W: Wire> Sealed for W {
    fn wire(&mut self) -> &mut dyn Wire {
        self
    }
}
