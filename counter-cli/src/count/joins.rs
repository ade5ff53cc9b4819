//! Makes the members of a run join their counters.

use counter_store::{Error, Key, limits::BATCH_OPERATIONS};
use futures_util::{StreamExt, TryStreamExt, future, stream};

use crate::{
    retry::{self, Repeating},
    store::Store,
};

/// A known member would refuse a batch of many, so each has its own. Those in flight together share a
/// transaction. A repeat changes nothing, so they need neither a token nor a position.
pub async fn apply(store: &Store, mut joins: Vec<&(Key, String)>) -> Result<(), Error> {
    // Neighbours touch few pages of the database.
    joins.sort_unstable();
    let counters = store.counters.past_write_behind();
    let join = async |(key, member): &(Key, String)| {
        let join = || counters.join(key, member);
        retry::persist(store.patience, Repeating::IsHarmless, join).await
    };
    let outcomes = stream::iter(joins).map(join);
    (outcomes.buffer_unordered(BATCH_OPERATIONS))
        .try_for_each(|_| future::ok(()))
        .await
}
