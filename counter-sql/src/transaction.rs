use crate::wire::Wire;

/// The caller's own open transaction, for [`SqlStore::apply_in`](crate::SqlStore::apply_in).
///
/// It is implemented by sqlx 0.9's `Transaction`, for each database whose feature is on.
pub trait Transaction: Sealed + Send {}

pub trait Sealed {
    fn wire(&mut self) -> &mut dyn Wire;
}
