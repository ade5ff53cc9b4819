//! Clears what no call can see any more. Each part skips rows that others have locked.

use std::collections::BTreeMap;

use counter_core::{
    Key, Maintenance,
    commit::{Failure, Session, Step, Wait},
    rules::{Member, Row},
};

use crate::{
    dialect::Input::Int,
    link::{Link, rows},
    pool::{Lease, Pool},
    session::SqlSession,
    statement::{KEY, KEY_INPUTS, Statement, key_with, keyed},
    tables::{Layout, reservations::Name, values::ROW},
    wire::Cell,
};

/// The most rows of each table that one round deletes.
const ROUND_ROWS: usize = 5_000;
/// The most removed counters, and closed writers, that one round looks at. New rows wait while it
/// deletes them.
const ROUND_KEYS: usize = 500;

/// One bounded round.
pub(crate) async fn maintain(pool: &Pool) -> Step<Maintenance> {
    pool.meter().note_maintenance();
    let (layout, tables) = (pool.layout(), &pool.statements().tables);
    let mut session = pool.lease_in_background().await?;
    let mut cleared = Maintenance::default();

    session.begin(Wait::Brief).await?;
    let link = &mut session.link;
    let tokens = expired_tokens(link, layout).await?;
    tables.tokens.delete(link, &tokens).await?;
    let generations = queued(link, layout).await?;
    let members = forgotten_members(link, layout, &generations).await?;
    tables.members.delete(link, members.iter()).await?;
    let reservations = forgettable_reservations(link, layout).await?;
    tables.reservations.delete(link, &reservations).await?;
    session.commit().await?;

    cleared.tokens = tokens.len() as u64;
    cleared.members = members.len() as u64;
    cleared.unfinished = tokens.len().max(members.len()).max(reservations.len()) >= ROUND_ROWS;
    // A tombstone goes only after its members: it is all that marks them as forgotten.
    if members.len() < ROUND_ROWS && !generations.is_empty() {
        match sweep(&mut session, layout, &generations).await {
            Ok((finished, tombstones)) => {
                cleared.tombstones = tombstones;
                cleared.unfinished |= generations.len() == ROUND_KEYS && finished > 0;
            }
            // A long transaction has made a row. The tombstones can wait for a later round.
            Err(Failure::Blocked(_)) => session.rollback().await?,
            Err(failure) => return Err(failure),
        }
    }
    match forget_writers(&mut session, layout).await {
        Ok(writers) => cleared.unfinished |= writers == ROUND_KEYS,
        Err(Failure::Blocked(_)) => session.rollback().await?,
        Err(failure) => return Err(failure),
    }
    Ok(cleared)
}

async fn expired_tokens(link: &mut dyn Link, layout: &Layout) -> Step<Vec<String>> {
    let (tokens, now, locks) = (
        layout.names.of("tokens"),
        layout.dialect.now,
        &layout.dialect.locks,
    );
    let sql = format!(
        "SELECT token FROM {tokens} WHERE expires_ms < {now} ORDER BY expires_ms LIMIT {ROUND_ROWS} {} {}",
        locks.for_update, locks.skip_locked
    );
    rows(link, &sql, &[]).await
}

async fn forgettable_reservations(link: &mut dyn Link, layout: &Layout) -> Step<Vec<Name>> {
    let (table, now, locks) = (
        layout.names.of("reservations"),
        layout.dialect.now,
        &layout.dialect.locks,
    );
    let sql = format!(
        "SELECT name, period, id, reservation_id FROM {table} WHERE state IN (1, 2, 3, 4) AND due_ms < {now} \
         LIMIT {ROUND_ROWS} {} {}",
        locks.for_update, locks.skip_locked
    );
    rows(link, &sql, &[]).await
}

/// Some of the counters that wait to be swept, with their generations.
async fn queued(link: &mut dyn Link, layout: &Layout) -> Step<BTreeMap<Key, u64>> {
    let [values, sweep] = layout.tables(["values", "sweep"]);
    let sql = format!(
        "SELECT s.name, s.period, s.id, COALESCE((SELECT t.generation FROM {values} t \
         WHERE t.name = s.name AND t.period = s.period AND t.id = s.id), 0) FROM {sweep} s LIMIT {ROUND_KEYS}"
    );
    rows(link, &sql, &[]).await.map(BTreeMap::from_iter)
}

async fn forgotten_members(
    link: &mut dyn Link,
    layout: &Layout,
    generations: &BTreeMap<Key, u64>,
) -> Step<Vec<Member>> {
    let forgotten = Statement::for_many(layout.dialect, &keyed(&[Int]), |given| {
        let ([.., generation], same) = (given.cells::<4>(), given.matches(&KEY));
        let from = given.looked_up_in(
            &layout.names.of("members"),
            &format!("{same} AND t.generation < {generation}"),
        );
        format!(
            "SELECT t.name, t.period, t.id, t.generation, t.member_id FROM {from} LIMIT {ROUND_ROWS}"
        )
    });
    let cells = generations
        .iter()
        .flat_map(|(key, it)| key_with(key, [it.cast_signed()]));
    forgotten.run(link, &Vec::from_iter(cells)).await
}

/// Starts a transaction that holds the meta row. New rows queue up behind it, so the wait is brief.
pub(crate) async fn lock_floor(session: &mut SqlSession<Lease>, layout: &Layout) -> Step<()> {
    let (locks, meta) = (&layout.dialect.locks, layout.names.of("meta"));
    let limit = (locks.limit_wait)(Wait::Brief);
    let sql = format!(
        "{} SELECT {} version_floor FROM {meta} WHERE id = 1 {}",
        limit.before, limit.after_select, locks.for_update
    );
    session.begin(Wait::Brief).await?;
    rows::<i64>(&mut session.link, &sql, &[]).await.map(drop)
}

/// Raises a column of the meta row.
pub(crate) async fn raise(link: &mut dyn Link, layout: &Layout, column: &str, to: i64) -> Step<()> {
    let meta = layout.names.of("meta");
    let sql =
        format!("UPDATE {meta} SET {column} = {to} WHERE id = 1 AND COALESCE({column}, 0) < {to}");
    link.execute(&sql.into()).await.map(drop)
}

/// Deletes the writers that closed more than the token retention ago, and returns how many. The
/// watermark lets a journal tell that from a restore, after which its writer is unknown too.
async fn forget_writers(session: &mut SqlSession<Lease>, layout: &Layout) -> Step<usize> {
    let (writers, age) = (
        layout.names.of("writers"),
        layout.token_retention.as_millis(),
    );
    // The oldest go first: a journal's writer must be gone before its successor is.
    let sql = format!(
        "SELECT id, seen_ms FROM {writers} WHERE retired <> 0 AND seen_ms < {} - {age} \
         ORDER BY seen_ms LIMIT {ROUND_KEYS}",
        layout.dialect.now
    );
    let closed: Vec<(i64, i64)> = rows(&mut session.link, &sql, &[]).await?;
    let Some((_, latest)) = closed.last() else {
        return Ok(0);
    };
    lock_floor(session, layout).await?;
    let ids = Vec::from_iter(closed.iter().map(|(id, _)| Cell::Int(*id)));
    Statement::delete(layout.dialect, &[Int], &writers, &["id"])
        .run(&mut session.link, &ids)
        .await?;
    raise(&mut session.link, layout, "writers_forgotten_ms", *latest).await?;
    session.commit().await.map(|()| closed.len())
}

/// Dequeues the keys that have no members before these generations, and deletes the tombstones
/// among them. Returns both counts.
async fn sweep(
    session: &mut SqlSession<Lease>,
    layout: &Layout,
    generations: &BTreeMap<Key, u64>,
) -> Step<(usize, u64)> {
    let (dialect, [values, sweep]) = (layout.dialect, layout.tables(["values", "sweep"]));
    let lock_free_rows = Statement::<(Key, Row, i64)>::for_many(dialect, &KEY_INPUTS, |given| {
        let (from, locks) = (
            given.looked_up_in(&values, &given.matches(&KEY)),
            &dialect.locks,
        );
        let (lock, skip) = (locks.for_update_of_table, locks.skip_locked);
        format!(
            "SELECT t.name, t.period, t.id, t.{ROW}, COALESCE(t.set_ms, 0) FROM {from} {lock} {skip}"
        )
    });
    lock_floor(session, layout).await?;
    let link = &mut session.link;
    let (mut finished, mut tombstones, mut floor, mut removed) = (Vec::new(), Vec::new(), 0, 0);
    for (key, row, set_ms) in lock_free_rows
        .run(link, &cells_of(generations.keys()))
        .await?
    {
        // Removed again meanwhile, it may have more members to forget.
        if generations.get(&key) != Some(&row.generation) {
            continue;
        }
        if !row.reading.exists() && row.reading.held() == 0 {
            floor = row.reading.version().cast_signed().max(floor);
            removed = set_ms.max(removed);
            tombstones.push(key.clone());
        }
        finished.push(key);
    }
    for (table, keys) in [(&values, &tombstones), (&sweep, &finished)] {
        Statement::delete(dialect, &KEY_INPUTS, table, &KEY)
            .run(link, &cells_of(keys))
            .await?;
    }
    raise(link, layout, "version_floor", floor).await?;
    raise(link, layout, "removals_forgotten_ms", removed).await?;
    session
        .commit()
        .await
        .map(|()| (finished.len(), tombstones.len() as u64))
}

fn cells_of<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Vec<Cell<'a>> {
    keys.into_iter().flat_map(|key| key_with(key, [])).collect()
}
