//! Makes sure that the tables are there, whole and of this release's format.

use counter_core::{Error, ErrorKind, StoreId};

use super::{
    Dialect, Family,
    dial::{Dialed, Dialer},
    inspect::accept,
    locate::{Located, locate},
    migrate,
    schema::{FORMAT, RESTORING, Tables},
    wire::{self, Wire, malformed},
};
use crate::{
    SqlConfig,
    protocol::{Failure, Step},
};

/// The row that makes a set of tables a store.
pub(crate) struct Meta {
    pub(crate) id: StoreId,
    pub(crate) format: i64,
}

/// What a store learns when it opens.
pub(crate) struct Opened {
    pub(crate) dialed: Dialed,
    pub(crate) located: Located,
    pub(crate) id: StoreId,
    pub(crate) was_created: bool,
}

/// Connects, and looks at the tables without changing anything.
pub(crate) async fn look(
    dialer: &Dialer,
    config: &SqlConfig,
    is_restore: bool,
) -> Step<(Dialed, Located, Option<Meta>)> {
    let mut dialed = dialer.dial().await?;
    accept(&dialed.server.findings)?;
    let wire = dialed.wire.as_mut();
    let located = locate(wire, &mut dialed.server, config, &dialer.address).await?;
    accept(&dialed.server.findings)?;
    let meta = find_meta(wire, &located, is_restore).await?;
    Ok((dialed, located, meta))
}

pub(crate) async fn open(dialer: &Dialer, config: &SqlConfig, is_restore: bool) -> Step<Opened> {
    let (mut dialed, located, meta) = look(dialer, config, is_restore).await?;
    let (wire, server, tables) = (dialed.wire.as_mut(), &mut dialed.server, &located.tables);
    let was_created = meta.is_none();
    if was_created && !config.create_missing {
        return Err(Failure::Rejected(absent(dialer, tables)));
    }
    if server.dialect == Dialect::Sqlite {
        server.is_read_only = !use_write_ahead_log(wire).await?;
    }
    let meta = match meta {
        Some(meta) => meta,
        None => {
            create(wire, &located).await?;
            read_meta(wire, tables, is_restore)
                .await?
                .ok_or_else(|| malformed("meta table"))?
        }
    };
    // Reads use nothing that a migration adds.
    if meta.format < FORMAT && !server.is_read_only {
        migrate::run(wire, tables, config.migrate).await?;
    }
    Ok(Opened {
        dialed,
        located,
        id: meta.id,
        was_created,
    })
}

pub(crate) fn absent(dialer: &Dialer, tables: &Tables) -> Error {
    Error::invalid(format!(
        "there is no store at {}, as it has no table {}; check the URL and the table prefix",
        dialer.address.shown, tables.meta
    ))
}

/// Tells whether the file can be written. A snapshot that cannot is read in whatever mode it has.
async fn use_write_ahead_log(wire: &mut dyn Wire) -> Step<bool> {
    let switched = wire::row(wire, "PRAGMA journal_mode = WAL", 1, 0).await;
    if !is_writable(wire).await? {
        return Ok(false);
    }
    match &*switched?.texts[0] {
        "wal" | "memory" => Ok(true),
        mode => Err(Failure::Rejected(Error::invalid(format!(
            "SQLite stays in the journal mode {mode:?}, as this `vfs` or file system lacks the locks \
             and shared memory that several connections need; use the default vfs on a local disk"
        )))),
    }
}

/// Tries a write to a SQLite file, and takes it back.
pub(crate) async fn is_writable(wire: &mut dyn Wire) -> Step<bool> {
    let tried = "BEGIN; PRAGMA user_version = 0; ROLLBACK".into();
    let tried = wire.execute(&tried).await;
    if tried.is_err() {
        let _ = wire.execute(&"ROLLBACK".into()).await;
    }
    match tried {
        Err(Failure::Rejected(_)) => Ok(false),
        // Only a file that can be written is ever busy for a writer.
        Ok(_) | Err(Failure::Conflict(_)) => Ok(true),
        Err(failure) => Err(failure),
    }
}

/// `None` if there is no store, or only the beginning of one.
pub(crate) async fn find_meta(
    wire: &mut dyn Wire,
    located: &Located,
    is_restore: bool,
) -> Step<Option<Meta>> {
    let Located {
        tables, present, ..
    } = located;
    let has = |suffix| present.contains(&tables.bare(suffix));
    if has("meta")
        && let Some(meta) = read_meta(wire, tables, is_restore).await?
    {
        return Ok(Some(meta));
    }
    let any_row = format!("SELECT 1 FROM {} LIMIT 1", tables.values);
    if !has("values") || wire::rows(wire, &any_row, 0, 0).await?.is_empty() {
        return Ok(None);
    }
    // Another process may have finished the store, and counted, since we looked.
    match read_meta(wire, tables, is_restore).await {
        Ok(None) | Err(Failure::Rejected(_)) => Err(Failure::Rejected(Error::invalid(format!(
            "{} has rows, but the row of {} is missing; restore it from a backup, or choose another table prefix",
            tables.values, tables.meta
        )))),
        found => found,
    }
}

/// Only a restore may go on in a store that a restore has left unfinished.
pub(crate) async fn read_meta(
    wire: &mut dyn Wire,
    tables: &Tables,
    is_restore: bool,
) -> Step<Option<Meta>> {
    let sql = format!(
        "SELECT store_id, format, oldest_client FROM {} WHERE id = 1",
        tables.meta
    );
    let rows = wire::rows(wire, &sql, 1, 2).await.map_err(|failure| match failure {
        Failure::Rejected(error) => Failure::Rejected(Error::invalid(format!(
            "cannot read {}: {}; the account needs SELECT, INSERT, UPDATE and DELETE on the counter \
             tables, and on PostgreSQL USAGE on their schema",
            tables.meta,
            error.message()
        ))),
        other => other,
    })?;
    let Some(record) = rows.first() else {
        return Ok(None);
    };
    let [format, oldest_client, ..] = record.ints;
    if oldest_client == RESTORING && !is_restore {
        let message = "the store is being restored from a dump, or that was cut short; run `counter restore` again if so";
        return Err(Failure::Rejected(Error::new(
            ErrorKind::NotApplied,
            message,
        )));
    }
    if oldest_client > FORMAT && oldest_client != RESTORING {
        let message = format!(
            "the counter tables have format {format}, which is newer than this release's format {FORMAT}; upgrade counter-store"
        );
        return Err(Failure::Rejected(Error::new(
            ErrorKind::Unsupported,
            message,
        )));
    }
    let id = u128::from_str_radix(&record.texts[0], 16).map_err(|_| malformed("store id"))?;
    let id = StoreId::new(id);
    Ok(Some(Meta { id, format }))
}

async fn create(wire: &mut dyn Wire, located: &Located) -> Step<()> {
    let (tables, family) = (&located.tables, wire.family());
    let definition = tables.definition(family, located.lacks_schema);
    let script = match family {
        Family::Sqlite => format!("BEGIN IMMEDIATE; {definition} COMMIT"),
        // IF NOT EXISTS alone fails when two transactions make the same table, or the same schema.
        Family::Postgres => format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0; SET LOCAL role TO DEFAULT; \
             SET LOCAL statement_timeout = 10000; SELECT pg_advisory_xact_lock(hashtext('{}')); \
             {definition} COMMIT",
            if located.lacks_schema {
                "counter schema".to_owned()
            } else {
                tables.bare("meta")
            }
        ),
        Family::Mysql => definition,
    };
    wire.execute(&script.into())
        .await
        .map(drop)
        .map_err(|failure| match failure {
            // Another process, which found the schema already there, has made the tables meanwhile.
            Failure::Rejected(error) if error.message().contains("pg_type_typname_nsp_index") => {
                Failure::Conflict(error)
            }
            Failure::Rejected(error) => Failure::Rejected(Error::invalid(format!(
                "cannot create the counter tables: {}. If this account may not create tables, \
             have them made from `SqlConfig::schema` or `counter schema`",
                error.message()
            ))),
            other => other,
        })
}
