//! Writes a dump.

use std::io::{self, BufRead, Write};

use counter_core::{CounterStore, Error, ErrorKind, Result};

use super::{
    format::{self, Dumped, Item, Row},
    snapshot::Snapshot,
};
use crate::{SqlStore, tables::members::COUNTS};

impl SqlStore {
    /// Writes the whole store, members and tokens included, as it was at one moment. It first waits
    /// for the write-behind writers to flush. Units that writers hold are written as spent.
    ///
    /// Memory stays bounded. The calling thread waits whenever `output` does.
    ///
    /// # Errors
    /// If the database or `output` fails. The dump then lacks its end marker, so
    /// [`restore`](Self::restore) refuses it.
    pub async fn dump(&self, output: impl Write + Send) -> Result<Dumped> {
        let laggards = self.writers()?.wait_for_writers().await?;
        let (layout, mut snapshot) = (self.pool().layout(), Snapshot::begin(self.pool()).await?);
        let [values, members, tokens] = layout.tables(["values", "members", "tokens"]);
        let mut writer = format::Writer::start(output).map_err(cannot_write)?;
        let mut write = |row| writer.row(row).map_err(cannot_write);

        let mut floor = 0;
        let note_floor = |stored: i64| {
            floor = stored;
            Ok(())
        };
        snapshot
            .for_each(&layout.select_floor(), note_floor)
            .await?;
        let sql = format!(
            "SELECT name, period, id, value, held, version, created_ms, updated_ms FROM {values}"
        );
        let counter = |((name, period, id), value, held, version, created, updated): (
            _,
            i64,
            i64,
            i64,
            Option<i64>,
            _,
        )| {
            if created.is_none() && held == 0 {
                floor = floor.max(version);
                return Ok(());
            }
            let (value, version) = (value.saturating_add(held), version + i64::from(held != 0));
            write(Row::Counter(
                name,
                period,
                id,
                value,
                version,
                created.unwrap_or(updated),
                updated,
            ))
        };
        snapshot.for_each(&sql, counter).await?;

        let sql = format!(
            "SELECT m.name, m.period, m.id, m.member_id, m.joined_ms FROM {members} m JOIN {values} t ON {COUNTS}"
        );
        let member = |(name, period, id, member, joined)| {
            write(Row::Member(name, period, id, member, joined))
        };
        snapshot.for_each(&sql, member).await?;

        let sql = format!(
            "SELECT token, fingerprint, outcome, expires_ms FROM {tokens} WHERE LENGTH(outcome) > 0"
        );
        let token =
            |(token, print, outcome, expires)| write(Row::Token(token, print, outcome, expires));
        snapshot.for_each(&sql, token).await?;

        Ok(Dumped {
            unflushed: laggards.into_all(),
            ..writer.finish(floor).map_err(cannot_write)?.into()
        })
    }

    /// Reads a [`dump`](Self::dump) to its end, and stores nothing.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if it is no dump, is cut short or is damaged.
    pub fn check_dump(input: impl BufRead) -> Result<Dumped> {
        let mut reader = format::Reader::start(input)?;
        loop {
            if let Item::End { totals, .. } = reader.next()? {
                return Ok(totals.into());
            }
        }
    }
}

fn cannot_write(cause: io::Error) -> Error {
    Error::new(
        ErrorKind::NotApplied,
        format!("cannot write the dump: {cause}"),
    )
    .with_source(cause)
}
