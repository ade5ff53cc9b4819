//! The one row that makes a set of tables a store.

use counter_core::{
    Error, ErrorKind, StoreId,
    commit::{Failure, Step},
};

use super::{layout::Table, names::Names};
use crate::{
    failures::malformed,
    link::{Link, rows},
};

/// The format that this release writes.
pub(crate) const FORMAT: i64 = 2;
/// The format of the oldest release that counts rightly in these tables.
pub(crate) const OLDEST_CLIENT: i64 = 1;
/// Stands in its place during a restore, so that no release opens the store.
pub(crate) const RESTORING: i64 = 1_000_000;

pub(super) const TABLE: Table = Table {
    suffix: "meta",
    int_column: "version_floor",
    definition: |dialect, names| {
        let (meta, types) = (names.of("meta"), &dialect.definitions);
        let (int, hex, options, random) =
            (types.int, (types.text)(32), types.options, types.random_id);
        format!(
            "CREATE TABLE IF NOT EXISTS {meta} (
    id {int} PRIMARY KEY,
    store_id {hex},
    format {int} NOT NULL,
    oldest_client {int} NOT NULL,
    version_floor {int} NOT NULL,
    writers_forgotten_ms {int},
    removals_forgotten_ms {int}
){options};
INSERT INTO {meta} (id, store_id, format, oldest_client, version_floor)
VALUES (1, {random}, {FORMAT}, {OLDEST_CLIENT}, 0) {};\n",
            (dialect.inserts.if_absent)("id")
        )
    },
};

pub(crate) struct Meta {
    pub(crate) id: StoreId,
    pub(crate) format: i64,
}

/// Only a restore may go on in a store that a restore has left unfinished.
pub(crate) async fn load(
    link: &mut dyn Link,
    names: &Names,
    is_restore: bool,
) -> Step<Option<Meta>> {
    let meta = names.of("meta");
    let sql = format!("SELECT store_id, format, oldest_client FROM {meta} WHERE id = 1");
    let found = rows::<(String, i64, i64)>(link, &sql, &[]).await;
    let mut found = found.map_err(|failure| match failure {
        Failure::Rejected(error) => Failure::Rejected(Error::invalid(format!(
            "cannot read {meta}: {}; the account needs SELECT, INSERT, UPDATE and DELETE on the counter \
             tables, and on PostgreSQL USAGE on their schema",
            error.message()
        ))),
        other => other,
    })?;
    let Some((id, format, oldest_client)) = found.pop() else {
        return Ok(None);
    };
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
    let id = StoreId::new(u128::from_str_radix(&id, 16).map_err(|_| malformed("store id"))?);
    Ok(Some(Meta { id, format }))
}
