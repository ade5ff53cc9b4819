//! What the model knows.

use std::collections::{BTreeMap, BTreeSet};

use counter_core::{Consumer, Key, Operation, Origin, Outcome, settle::WriterId};

use super::reservations::Reservations;

/// The state of a correct store.
///
/// ```
/// use counter_check::suite::model::Model;
/// use counter_core::{Batch, Key};
///
/// let (mut model, seats) = (Model::new(), Key::new("seats", 1)?);
/// let answer = model.apply(&Batch::new().add_capped(&seats, 3, 2));
/// assert!(answer.is_some_and(|outcome| !outcome.is_applied()));
/// assert_eq!(model.value(&seats), None);
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Model {
    pub(super) values: BTreeMap<Key, i64>,
    pub(super) members: BTreeSet<(Key, String)>,
    pub(super) reservations: Reservations,
    /// The part of each value that is not known to have been spent.
    pub(super) charged: BTreeMap<Key, i64>,
    pub(super) holds: BTreeMap<(Key, WriterId), i64>,
    /// For each hold that is lent to the store, the units that batches have drawn.
    pub(super) loans: BTreeMap<(Key, WriterId), i64>,
    pub(super) tokens: BTreeMap<String, (Vec<Operation>, Outcome)>,
    /// The writers that are not retired, and the last origin that each has sent.
    pub(super) writers: BTreeMap<WriterId, Option<Origin>>,
    /// For each writer, the latest request to flush, and the latest that it has met.
    pub(super) flushes: BTreeMap<WriterId, (u64, u64)>,
    pub(super) consumers: BTreeMap<Consumer, Told>,
}

/// What one consumer has been told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Told {
    pub(super) acknowledged: BTreeMap<Key, i64>,
    pub(super) unacknowledged: BTreeSet<Key>,
}
