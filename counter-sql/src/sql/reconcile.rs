//! Finds each counter's drift in one snapshot, and then adds it.
//!
//! Adds commute with that, so they may go on. A `set` or a `remove` does not, nor does another
//! reconcile, which counts as a `set`: a counter that had one since the snapshot is counted again.

use std::collections::BTreeMap;

use counter_core::{
    Error, ErrorKind, Key, MinorUnits, Reading, Result,
    protocol::{TokioClock, timeout},
    rules,
};

use super::{
    Family, Pool, SqlSession,
    lease::Lease,
    scan,
    session::Link,
    statement::key_with,
    wire::{Cell, Parameter, Record, Shape},
};
use crate::{
    Correction, Recount,
    protocol::{Failure, Row, Session, Step, Wait, Writes, retrying},
    recount::{Argument, Scope},
};

/// Writers of these keys wait for one short transaction.
const KEYS_AT_ONCE: usize = 500;
const MOST_RECOUNTS: usize = 20;

struct Drift {
    key: Key,
    missing: i128,
    /// The counter's version in the snapshot.
    version: u64,
}

pub(crate) async fn reconcile(pool: &Pool, recount: &Recount) -> Result<Vec<Correction>> {
    if let Scope::Selection(selection) = &recount.scope {
        selection.validate()?;
    }
    let (clock, deadline) = (TokioClock::default(), recount.deadline);
    let rounds = async {
        let mut corrections = Vec::new();
        for _ in 0..MOST_RECOUNTS {
            let drifts = retrying(&clock, deadline, || find_drifts(pool, recount)).await?;
            let corrected_before = corrections.len();
            let mut parts = Vec::from_iter(drifts.chunks(KEYS_AT_ONCE));
            while let Some(part) = parts.pop() {
                match retrying(&clock, deadline, || correct(pool, part)).await? {
                    Some(made) => corrections.extend(made),
                    None => parts.extend(part.chunks(part.len().div_ceil(2))),
                }
            }
            if corrections.len() - corrected_before == drifts.len() {
                corrections.sort_by(|a: &Correction, b| a.key.cmp(&b.key));
                return Ok(corrections);
            }
        }
        Err(unfinished(
            "some counters were set or removed during every recount",
        ))
    };
    let finished = timeout(&clock, deadline, rounds).await;
    finished.unwrap_or_else(|| Err(unfinished(&format!("it took more than {deadline:?}"))))
}

fn unfinished(why: &str) -> Error {
    let message = format!("the reconcile is unfinished, and safe to repeat: {why}");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

async fn find_drifts(pool: &Pool, recount: &Recount) -> Step<Vec<Drift>> {
    let mut session = pool.snapshot().await?;
    if let Some(script) = pool.statements().before_recount(recount.deadline) {
        session.link.wire().execute(&script.into()).await?;
    }
    let records = run_query(&mut session, recount).await?;
    let mut truth = true_values(&recount.scope, &records).map_err(Failure::Rejected)?;
    drop(records);
    if let Scope::Selection(selection) = &recount.scope {
        let (wire, by_id) = (session.link.wire(), &pool.statements().scans.by_id);
        for entry in scan::entries(wire, by_id, selection, "", i64::MAX).await? {
            let value = truth.remove(entry.key()).unwrap_or(0);
            if value != entry.value() {
                truth.insert(entry.key().clone(), value);
            }
        }
    }
    let readings = session.read(&Vec::from_iter(truth.keys().cloned())).await?;
    // The session has a longer timer now, and the application's query may have left more in it.
    drop(session);
    let drift = |((key, value), stored): ((Key, i64), Reading)| Drift {
        key,
        missing: i128::from(value) - i128::from(stored.value()),
        version: stored.version(),
    };
    let drifts = truth.into_iter().zip(readings).map(drift);
    Ok(drifts.filter(|drift| drift.missing != 0).collect())
}

/// Each row as the texts of its value and its id. Text, because a cast to an integer would round.
async fn run_query(session: &mut SqlSession<Lease>, recount: &Recount) -> Step<Vec<Record>> {
    let wire = session.link.wire();
    let text = match wire.family() {
        Family::Mysql => "CHAR",
        _ => "TEXT",
    };
    let empty = wire.family().empty_text();
    let (columns, id) = match recount.scope {
        Scope::Key(_) => ("true_value", empty),
        Scope::Selection(_) => ("counter_id, true_value", "counter_id"),
    };
    let query = recount.query.trim().trim_end_matches(';');
    let sql = format!(
        "WITH counter_recount ({columns}) AS (\n{query}\n) \
         SELECT COALESCE(CAST(true_value AS {text}), '0'), COALESCE(CAST({id} AS {text}), {empty}) \
         FROM counter_recount"
    );
    let parameters = recount.arguments.iter().map(|argument| match argument {
        Argument::Integer(number) => Parameter::One(Cell::Int(*number)),
        Argument::Text(text) => Parameter::One(Cell::Text(text)),
    });
    let shape = Shape { texts: 2, ints: 0 };
    let records = (wire.query(&sql.into(), &Vec::from_iter(parameters), shape)).await;
    records.map_err(|failure| match failure {
        Failure::Rejected(_) | Failure::Overflow => Failure::Rejected(Error::invalid(format!(
            "the recount's query, which must give ({columns}), failed: {}",
            failure.into_error().message()
        ))),
        other => other,
    })
}

fn true_values(scope: &Scope, records: &[Record]) -> Result<BTreeMap<Key, i64>> {
    let wrong = |why: String| Error::invalid(format!("the recount's query gives {why}"));
    let mut values = BTreeMap::new();
    for record in records {
        let (value, id) = (&record.texts[0], &record.texts[1]);
        let key = match scope {
            Scope::Key(key) => key.clone(),
            Scope::Selection(selection) => {
                let (name, period, prefix) = selection.parts();
                let key = Key::from_parts(name, period, id);
                let key = key.map_err(|error| wrong(format!("a bad id: {}", error.message())))?;
                if !selection.contains(&key) {
                    return Err(wrong(format!(
                        "the id {id:?}, without the prefix {prefix:?}"
                    )));
                }
                key
            }
        };
        let whole = MinorUnits::new(0)?.parse(value);
        let whole =
            whole.map_err(|_| wrong(format!("{value:?} for {key}, which is no 64-bit integer")))?;
        if values.insert(key.clone(), whole).is_some() {
            return Err(wrong(format!("more than one row for {key}")));
        }
    }
    if let Scope::Key(key) = scope {
        values.entry(key.clone()).or_insert(0);
    }
    Ok(values)
}

/// Corrects those of the counters that had only adds since the snapshot. It gives `None`, and
/// changes nothing, if there are several and another transaction holds one of them.
async fn correct(pool: &Pool, drifts: &[Drift]) -> Step<Option<Vec<Correction>>> {
    let mut session = pool.lease_in_background().await?;
    // Only a lone key waits long: the rows already locked would keep their writers waiting too.
    let several = drifts.len() > 1;
    session
        .begin(if several { Wait::Brief } else { Wait::Long })
        .await?;
    let keys = Vec::from_iter(drifts.iter().map(|drift| drift.key.clone()));
    let rows = match session.lock_rows(&keys).await {
        Err(Failure::Blocked(_)) if several => return session.rollback().await.map(|()| None),
        locked => locked?,
    };
    let cells = Vec::from_iter((0..).zip(&keys).flat_map(|(at, key)| key_with(key, [at])));
    let statement = &pool.statements().set_versions;
    let mut set_versions = statement.run(session.link.wire(), &cells).await?;
    set_versions.sort_unstable_by_key(|record| record.ints[0]);

    let (mut writes, mut corrections) = (Writes::default(), Vec::new());
    for ((drift, row), set_version) in drifts.iter().zip(rows).zip(set_versions) {
        let (key, stored) = (drift.key.clone(), row.reading);
        if set_version.ints[1].cast_unsigned().max(row.generation) > drift.version {
            writes.sweep.extend((!stored.exists()).then_some(key));
            continue;
        }
        let before = stored.value();
        let after = i64::try_from(i128::from(before) + drift.missing);
        let after = after.map_err(|_| Failure::Rejected(rules::overflow(&key)))?;
        let reading = Reading::new(after, stored.version() + 1).with_held(stored.held());
        writes.rows.push((key.clone(), Row { reading, ..row }));
        writes.overwritten.insert(key.clone());
        corrections.push(Correction { key, before, after });
    }
    session.write(&writes).await?;
    match session.commit().await {
        // A second try would be harmless, but could not report these corrections.
        Err(Failure::Lost(error)) => Err(Failure::Rejected(unfinished(error.message()))),
        committed => committed.map(|()| Some(corrections)),
    }
}
