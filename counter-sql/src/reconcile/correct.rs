//! Adds differences to their counters.

use counter_core::{
    Error, ErrorKind, Key, Reading, Result,
    commit::{Failure, Session, Step, Wait},
    rules::{self, Effects, Row, Wanted},
};

use super::differences::{Difference, OTHER_WRITES};
use crate::{
    Correction, Verdict,
    dialect::Input::Int,
    pool::Pool,
    statement::{KEY, Statement, in_order, key_with, keyed},
};

pub(super) fn unfinished(why: &str) -> Error {
    let message = format!("the reconcile is unfinished, and safe to repeat: {why}");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// The correction as it would have been at the moment of the look.
pub(super) fn rehearse(difference: &Difference) -> Result<Verdict> {
    let (key, before, after) = (difference.key()?, difference.value, difference.true_value);
    Ok(Verdict::Corrected(Correction { key, before, after }))
}

/// Corrects those of the counters that have had only adds by `apply_in` since the look. It gives
/// `None`, and changes nothing, if there are several and another transaction holds one of them.
pub(super) async fn apply(pool: &Pool, differences: &[Difference]) -> Step<Option<Vec<Verdict>>> {
    let keys: Result<Vec<Key>> = differences.iter().map(Difference::key).collect();
    let keys = keys.map_err(Failure::Rejected)?;
    let mut session = pool.lease_in_background().await?;
    // Only a lone key waits long: the rows already locked would keep their writers waiting too.
    let several = keys.len() > 1;
    session
        .begin(if several { Wait::Brief } else { Wait::Long })
        .await?;
    let rows = match session.load(&Wanted::Counters(keys.clone())).await {
        Err(Failure::Blocked(_)) if several => return session.rollback().await.map(|()| None),
        locked => locked?.counters,
    };
    let cells = Vec::from_iter((0..).zip(&keys).flat_map(|(at, key)| key_with(key, [at])));
    let layout = pool.layout();
    let history =
        Statement::<(i64, (u64, i64))>::for_many(layout.dialect, &keyed(&[Int]), |given| {
            let [.., position] = given.cells::<4>();
            let from = given.looked_up_in(&layout.names.of("values"), &given.matches(&KEY));
            format!("SELECT {position}, t.set_version, {OTHER_WRITES} FROM {from}")
        });
    let histories = in_order(history.run(&mut session.link, &cells).await?, keys.len())?;

    let (mut effects, mut verdicts) = (Effects::default(), Vec::new());
    for (((key, difference), row), history) in
        keys.into_iter().zip(differences).zip(rows).zip(histories)
    {
        let ((set_version, other_writes), stored) = (history, row.reading);
        // A `set` or a `remove` does not commute with our add, even if `apply_in` made it.
        let is_reset = set_version.max(row.generation) > difference.version;
        if is_reset || other_writes != difference.other_writes {
            effects
                .sweep
                .extend((!stored.exists()).then(|| key.clone()));
            verdicts.push(Verdict::Busy { key });
            continue;
        }
        let before = stored.value();
        let after = i64::try_from(i128::from(before) + difference.missing());
        let after = after.map_err(|_| Failure::Rejected(rules::overflow(&key)))?;
        let reading = Reading::new(after, stored.version() + 1).with_held(stored.held());
        effects.counters.push((key.clone(), Row { reading, ..row }));
        effects.overwritten.insert(key.clone());
        verdicts.push(Verdict::Corrected(Correction { key, before, after }));
    }
    session.store(&effects).await?;
    match session.commit().await {
        // A second try would be harmless, but could not report these corrections.
        Err(Failure::Lost(error)) => Err(Failure::Rejected(unfinished(error.message()))),
        committed => committed.map(|()| Some(verdicts)),
    }
}
