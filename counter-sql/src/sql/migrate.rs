//! Brings tables of an earlier format up to this one.
//!
//! Each step only adds, so processes of the last release go on beside those of this one. A step is
//! done if its probe runs. So any number of processes can migrate at once, and after a crash.

use counter_core::{Error, ErrorKind};

use super::{
    Family,
    schema::{FORMAT, Tables, Types},
    wire::{self, Wire},
};
use crate::protocol::{Failure, Step};

struct Change {
    /// Fails until the change has been made.
    probe: String,
    statement: String,
}

fn add_column(table: &str, column: &str, kind: &str) -> Change {
    Change {
        probe: format!("SELECT t.{column} FROM {table} t WHERE 1 = 0"),
        statement: format!("ALTER TABLE {table} ADD COLUMN {column} {kind}"),
    }
}

/// All that format 1 lacks, in order.
fn changes(tables: &Tables, family: Family) -> Vec<Change> {
    let types = Types::of(family);
    // Each may be NULL, so no database rewrites its table for it.
    vec![
        add_column(&tables.writers, "origin", types.long_text),
        add_column(&tables.writers, "flushes_asked", types.int),
        add_column(&tables.writers, "flushes_done", types.int),
        add_column(&tables.values, "joint_writes", types.int),
        add_column(&tables.writers, "tag", types.int),
        add_column(&tables.values, "set_ms", types.int),
        add_column(&tables.meta, "writers_forgotten_ms", types.int),
    ]
}

fn record_format(tables: &Tables) -> String {
    format!(
        "UPDATE {} SET format = {FORMAT} WHERE id = 1 AND format < {FORMAT}",
        tables.meta
    )
}

async fn is_made(wire: &mut dyn Wire, change: &Change) -> Step<bool> {
    match wire::rows(wire, &change.probe, 0, 0).await {
        Ok(_) => Ok(true),
        Err(Failure::Rejected(_)) => Ok(false),
        Err(failure) => Err(failure),
    }
}

async fn missing(wire: &mut dyn Wire, tables: &Tables) -> Step<Vec<Change>> {
    let mut missing = Vec::new();
    for change in changes(tables, wire.family()) {
        if !is_made(wire, &change).await? {
            missing.push(change);
        }
    }
    Ok(missing)
}

/// The script that an operator can run in our place.
pub(crate) async fn script(wire: &mut dyn Wire, tables: &Tables) -> Step<String> {
    let statements = missing(wire, tables)
        .await?
        .into_iter()
        .map(|it| it.statement);
    Ok(statements
        .chain([record_format(tables)])
        .map(|it| it + ";\n")
        .collect())
}

pub(crate) async fn run(wire: &mut dyn Wire, tables: &Tables, is_allowed: bool) -> Step<()> {
    let refused = |why: &str| {
        let message = format!(
            "the counter tables need an upgrade to format {FORMAT}, {why}; run `counter migrate` \
             with an account that may alter them, or the SQL that `counter migrate --dry-run` prints"
        );
        Failure::Rejected(Error::new(ErrorKind::Unsupported, message))
    };
    for change in missing(wire, tables).await? {
        if !is_allowed {
            return Err(refused("and the setting `migrate` is off"));
        }
        match briefly(wire, &change.statement).await {
            Err(Failure::Rejected(error)) if !is_made(wire, &change).await? => {
                return Err(refused(&format!("which failed: {}", error.message())));
            }
            Ok(()) | Err(Failure::Rejected(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    if is_allowed && let Err(Failure::Lost(error)) = briefly(wire, &record_format(tables)).await {
        return Err(Failure::Lost(error));
    }
    // The tables are whole even if the meta row was locked; a later opening records the format.
    Ok(())
}

/// Everybody else queues up behind a change that waits for its lock.
async fn briefly(wire: &mut dyn Wire, statement: &str) -> Step<()> {
    let script = match wire.family() {
        // The statements of one request are one transaction.
        Family::Postgres => format!("SET LOCAL lock_timeout = 200; {statement}"),
        Family::Sqlite | Family::Mysql => statement.to_owned(),
    };
    wire.execute(&script.into()).await.map(drop)
}
