//! Finds the period of a reservation, for a script whose `$(date +%F)` has moved on since it reserved.

use std::time::Duration;

use anyhow::{Result, bail};
use counter_store::{Batch, Counters, Key, Reason};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::stderr;

/// Questions in flight together share a transaction.
const IN_FLIGHT: usize = 100;

/// Whether the counter has the reservation, open or ended. No value is in an empty range, so the
/// batch is always refused and changes nothing, and an unknown reservation refuses it first.
pub async fn has_reservation(counters: &Counters, key: &Key, id: &str) -> Result<bool> {
    let question = Batch::new().extend(key, id, Duration::from_secs(1));
    let outcome = counters.apply(question.require(key, 0..0)).await?;
    Ok(outcome.reason() != Some(Reason::NotReserved))
}

/// The counter of the same name and id that has the reservation, if there is exactly one. A day
/// stands only for another day, as the same work may have reserved against its month too.
pub async fn in_other_periods(counters: &Counters, given: &Key, id: &str) -> Result<Option<Key>> {
    let is_candidate = |key: &&Key| {
        *key != given
            && (given.period()).is_none_or(|it| key.period().map(shape) == Some(shape(it)))
    };
    let entries = counters.show_id(given.id(), Some(given.name())).await?;
    let ask = async |key: &Key| {
        let has_it = has_reservation(counters, key, id).await?;
        anyhow::Ok(has_it.then(|| key.clone()))
    };
    let candidates = entries.iter().map(|it| it.key()).filter(is_candidate);
    let answers = stream::iter(candidates).map(ask).buffered(IN_FLIGHT);
    let answers: Vec<_> = answers.try_collect().await?;
    let mut found = answers.into_iter().flatten();
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => bail!(
            "{given} has no reservation {id:?}, and both {one} and {other} have one, so nothing has \
             changed; give the --period in which it was made"
        ),
        (Some(key), None) => {
            stderr::say(format_args!(
                "the reservation was made on {key}, so that is where it ends"
            ));
            Ok(Some(key))
        }
        (None, _) => Ok(None),
    }
}

/// Two labels of one kind differ only in their numbers, and in the sign of an hour's offset.
fn shape(label: &str) -> String {
    (label.replace(|c: char| c.is_ascii_digit(), "")).replace('+', "-")
}
