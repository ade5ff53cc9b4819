//! Clears what no call can see any more. Each part skips rows that others have locked.

use std::collections::BTreeMap;

use counter_core::{Key, Maintenance, limits::TOKEN_BYTES};

use super::{
    Dialect, Pool, SqlSession,
    dialect::matches,
    lease::Lease,
    schema::Tables,
    session::{Link, row},
    statement::{Input, KEY_INPUTS, Statement, key_cells, key_with},
    statements::{BRIEF_MS, KEY, ROW},
    wire::{Cell, Record},
};
use crate::protocol::{Failure, Session, Step, Wait};

/// The most tokens, and the most members, that one round deletes.
const ROUND_ROWS: usize = 5_000;
/// The most removed counters, and closed writers, that one round looks at. New rows wait while it deletes them.
const ROUND_KEYS: usize = 500;

pub(super) struct MaintenanceStatements {
    expired_tokens: Statement,
    delete_tokens: Statement,
    queued: Statement,
    forgotten_members: Statement,
    lock_floor: Statement,
    lock_free_rows: Statement,
    delete_rows: Statement,
    dequeue: Statement,
    raise_floor: Statement,
    closed_writers: Statement,
    delete_writers: Statement,
    raise_watermark: Statement,
}

impl MaintenanceStatements {
    pub(super) fn new(dialect: Dialect, tables: &Tables) -> Self {
        let Tables {
            meta,
            values,
            members,
            tokens,
            sweep,
            writers,
            ..
        } = tables;
        let statement = |inputs: &[Input], text: &str| Statement::new(dialect, inputs, text);
        let skip_locked = dialect.locking("FOR UPDATE SKIP LOCKED");
        let floor = format!("version_floor FROM {meta} WHERE id = 1");
        let expired = format!(
            "SELECT token FROM {tokens} WHERE expires_ms < {} ORDER BY expires_ms LIMIT {ROUND_ROWS} {skip_locked}",
            dialect.now()
        );
        let queued = format!(
            "SELECT s.name, s.period, s.id, COALESCE((SELECT t.generation FROM {values} t \
             WHERE t.name = s.name AND t.period = s.period AND t.id = s.id), 0) FROM {sweep} s LIMIT {ROUND_KEYS}"
        );
        let forgotten = format!(
            "SELECT t.name, t.period, t.id, t.member_id, t.generation FROM {} LIMIT {ROUND_ROWS}",
            dialect.looked_up_in(members, &format!("{} AND t.generation < <3>", matches(KEY)))
        );
        // New rows queue up behind this lock, so the wait for it is brief.
        let lock_floor = match dialect {
            Dialect::Mariadb => format!(
                "SET STATEMENT max_statement_time = {BRIEF_MS}e-3 FOR SELECT {floor} FOR UPDATE"
            ),
            Dialect::Mysql => {
                format!("SELECT /*+ MAX_EXECUTION_TIME({BRIEF_MS}) */ {floor} FOR UPDATE")
            }
            _ => format!("SELECT {floor} {}", dialect.locking("FOR UPDATE")),
        };
        let lock_if_free = format!("{} SKIP LOCKED", dialect.for_update_of_table());
        let free_rows = format!(
            "SELECT t.{} FROM {} {}",
            ROW.replace(", id, value", ", t.id, t.value"),
            dialect.looked_up_in(values, &matches(KEY)),
            dialect.locking(&lock_if_free)
        );
        let raise =
            format!("UPDATE {meta} SET version_floor = <0> WHERE id = 1 AND version_floor < <0>");
        // The oldest go first: a journal's writer must be gone before its successor is.
        let closed = format!(
            "SELECT id, seen_ms FROM {writers} WHERE retired <> 0 AND seen_ms < {} - <0> \
             ORDER BY seen_ms LIMIT {ROUND_KEYS}",
            dialect.now()
        );
        let watermark = format!(
            "UPDATE {meta} SET writers_forgotten_ms = <0> WHERE id = 1 AND COALESCE(writers_forgotten_ms, 0) < <0>"
        );
        Self {
            closed_writers: statement(&[Input::Int], &closed).returning(0, 2),
            delete_writers: statement(&[Input::Int], &dialect.delete(writers, "id")),
            raise_watermark: statement(&[Input::Int], &watermark),
            expired_tokens: statement(&[], &expired).returning(1, 0),
            delete_tokens: statement(
                &[Input::Text(TOKEN_BYTES)],
                &dialect.delete(tokens, "token"),
            ),
            queued: statement(&[], &queued).returning(3, 1),
            forgotten_members: statement(&[&KEY_INPUTS[..], &[Input::Int]].concat(), &forgotten)
                .returning(4, 1),
            lock_floor: statement(&[], &lock_floor).returning(0, 1),
            lock_free_rows: statement(&KEY_INPUTS, &free_rows).returning(3, 5),
            delete_rows: statement(&KEY_INPUTS, &dialect.delete(values, KEY)),
            dequeue: statement(&KEY_INPUTS, &dialect.delete(sweep, KEY)),
            raise_floor: statement(&[Input::Int], &raise),
        }
    }
}

/// One bounded round.
pub(crate) async fn maintain(pool: &Pool) -> Step<Maintenance> {
    let statements = &pool.statements().maintenance;
    let mut session = pool.lease_in_background().await?;
    let mut cleared = Maintenance::default();

    session.begin(Wait::Brief).await?;
    let wire = session.link.wire();
    let tokens = statements.expired_tokens.run_once(wire, &[]).await?;
    let cells = Vec::from_iter(tokens.iter().map(|record| Cell::Text(&record.texts[0])));
    statements.delete_tokens.run(wire, &cells).await?;

    let mut generations = BTreeMap::new();
    for record in statements.queued.run_once(wire, &[]).await? {
        generations.insert(record.key()?, record.ints[0]);
    }
    let cells = Vec::from_iter(
        generations
            .iter()
            .flat_map(|(key, at)| key_with(key, [*at])),
    );
    let members = statements.forgotten_members.run(wire, &cells).await?;
    let cells = Vec::from_iter(members.iter().flat_map(member_cells));
    pool.statements().delete_members.run(wire, &cells).await?;
    session.commit().await?;

    cleared.tokens = tokens.len() as u64;
    cleared.members = members.len() as u64;
    cleared.unfinished = tokens.len().max(members.len()) >= ROUND_ROWS;
    // A tombstone goes only after its members: it is all that marks them as forgotten.
    if members.len() < ROUND_ROWS && !generations.is_empty() {
        match sweep(&mut session, statements, &generations).await {
            Ok((finished, tombstones)) => {
                cleared.tombstones = tombstones;
                cleared.unfinished |= generations.len() == ROUND_KEYS && finished > 0;
            }
            // A long transaction has made a row. The tombstones can wait for a later round.
            Err(Failure::Blocked(_)) => session.rollback().await?,
            Err(failure) => return Err(failure),
        }
    }
    match forget_writers(&mut session, pool).await {
        Ok(writers) => cleared.unfinished |= writers == ROUND_KEYS,
        Err(Failure::Blocked(_)) => session.rollback().await?,
        Err(failure) => return Err(failure),
    }
    Ok(cleared)
}

/// Deletes the writers that closed more than the token retention ago, and returns how many. The
/// watermark lets a journal tell that from a restore, after which its writer is unknown too.
async fn forget_writers(session: &mut SqlSession<Lease>, pool: &Pool) -> Step<usize> {
    let statements = &pool.statements().maintenance;
    let retention = pool.statements().token_retention.as_millis();
    let age = [Cell::Int(retention.try_into().unwrap_or(i64::MAX))];
    let closed = statements
        .closed_writers
        .run_once(&mut session.link, &age)
        .await?;
    let Some(latest) = closed.last() else {
        return Ok(0);
    };
    session.begin(Wait::Brief).await?;
    let wire = session.link.wire();
    statements.lock_floor.run_once(wire, &[]).await?;
    let ids = Vec::from_iter(closed.iter().map(|record| Cell::Int(record.ints[0])));
    statements.delete_writers.run(wire, &ids).await?;
    statements
        .raise_watermark
        .run_once(wire, &[Cell::Int(latest.ints[1])])
        .await?;
    session.commit().await.map(|()| closed.len())
}

pub(crate) async fn forget_tokens(pool: &Pool, tokens: &[String]) -> Step<()> {
    let cells = Vec::from_iter(tokens.iter().map(|token| Cell::Text(token)));
    let mut session = pool.lease_in_background().await?;
    session.begin(Wait::Brief).await?;
    pool.statements()
        .maintenance
        .delete_tokens
        .run(session.link.wire(), &cells)
        .await?;
    session.commit().await
}

fn member_cells(record: &Record) -> [Cell<'_>; 5] {
    let text = |index: usize| Cell::Text(&record.texts[index]);
    [
        text(0),
        text(1),
        text(2),
        Cell::Int(record.ints[0]),
        text(3),
    ]
}

/// Dequeues the keys that have no members before these generations, and deletes the tombstones
/// among them. Returns both counts.
async fn sweep(
    session: &mut SqlSession<Lease>,
    statements: &MaintenanceStatements,
    generations: &BTreeMap<Key, i64>,
) -> Step<(usize, u64)> {
    session.begin(Wait::Brief).await?;
    let wire = session.link.wire();
    statements.lock_floor.run_once(wire, &[]).await?;
    let cells = Vec::from_iter(generations.keys().flat_map(key_cells));
    let (mut finished, mut tombstones, mut floor) = (Vec::new(), Vec::new(), 0);
    for record in statements.lock_free_rows.run(wire, &cells).await? {
        let (key, row) = (record.key()?, row(&record));
        // Removed again meanwhile, it may have more members to forget.
        if generations.get(&key) != Some(&row.generation.cast_signed()) {
            continue;
        }
        if !row.reading.exists() && row.reading.held() == 0 {
            floor = row.reading.version().cast_signed().max(floor);
            tombstones.push(key.clone());
        }
        finished.push(key);
    }
    let cells = Vec::from_iter(tombstones.iter().flat_map(key_cells));
    statements.delete_rows.run(wire, &cells).await?;
    let cells = Vec::from_iter(finished.iter().flat_map(key_cells));
    statements.dequeue.run(wire, &cells).await?;
    statements
        .raise_floor
        .run_once(wire, &[Cell::Int(floor)])
        .await?;
    session.commit().await?;
    Ok((finished.len(), tombstones.len() as u64))
}
