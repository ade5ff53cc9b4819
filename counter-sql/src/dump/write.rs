//! Writes a dump.

use std::{
    collections::BTreeMap,
    io::{BufRead, Write},
};

use counter_core::{
    CounterStore, Dumped, Result,
    protocol::{
        TokioClock, barrier,
        dump::{Reader, Row, Share, Writer},
    },
};

use super::snapshot::Snapshot;
use crate::{
    SqlStore,
    failures::malformed,
    tables::{Layout, members::COUNTS},
};

impl SqlStore {
    /// Writes the whole store as it was at one moment, with its members, tokens, reservations, pending
    /// adds and consumers. It first waits for the write-behind writers to flush. Units that writers hold are
    /// written as spent and [charged](counter_core::Entry::charged).
    ///
    /// Memory stays bounded. The calling thread waits whenever `output` does.
    ///
    /// # Errors
    /// If the database or `output` fails. The dump then lacks its end marker, so
    /// [`restore`](Self::restore) refuses it.
    pub async fn dump(&self, output: impl Write + Send) -> Result<Dumped> {
        // It folds nothing, so that it works on a copy that can only be read.
        let (clock, deadline) = (TokioClock::default(), self.pool().deadline());
        let laggards = barrier::pass(self.writers()?, &clock, None, deadline).await?;
        let (layout, mut snapshot) = (self.pool().layout(), Snapshot::begin(self.pool()).await?);
        let [values, members, tokens] = layout.tables(["values", "members", "tokens"]);
        let mut writer = Writer::start(output)?;
        let mut write = |row| writer.row(row);

        let floor = write_counters(&mut snapshot, layout, &mut write).await?;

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
        let token = |(token, print, outcome, expires)| {
            write(Row::Token(token, print, outcome, expires, Share::default()))
        };
        snapshot.for_each(&sql, token).await?;
        if layout.is_migrated {
            write_reservations_and_pending(&mut snapshot, layout, &mut write).await?;
            write_feeds(&mut snapshot, layout, &mut write).await?;
        }

        let mut dumped = writer.finish(floor)?;
        dumped.unflushed = laggards.into_all();
        Ok(dumped)
    }

    /// Reads a [`dump`](Self::dump) to its end, and stores nothing.
    ///
    /// # Errors
    /// [`Invalid`](counter_core::ErrorKind::Invalid) if it is no dump, is cut short or is damaged.
    pub fn check_dump(input: impl BufRead) -> Result<Dumped> {
        Reader::start(input)?.check()
    }
}

type Rows<'a> = &'a mut (dyn FnMut(Row) -> Result<()> + Send);
type Parts = (String, String, String);

/// Returns the version floor of a store that lacks the counters which are left out.
async fn write_counters(snapshot: &mut Snapshot, layout: &Layout, write: Rows<'_>) -> Result<i64> {
    let mut floor = 0;
    let note_floor = |stored: i64| {
        floor = stored;
        Ok(())
    };
    snapshot
        .for_each(&layout.select_floor(), note_floor)
        .await?;
    let drawn = drawn_units(snapshot, layout).await?;
    let [values, reservations] = layout.tables(["values", "reservations"]);
    // A sum is a decimal on some servers.
    let reserved_and_charged = match layout.is_migrated {
        true => format!(
            "CASE WHEN t.held <> 0 THEN (SELECT CAST(SUM(r.amount) AS {}) FROM {reservations} r WHERE \
             r.name = t.name AND r.period = t.period AND r.id = t.id AND r.state = 0) END, t.charged",
            layout.dialect.recounts.text
        ),
        false => "'0', t.held * 0".to_owned(),
    };
    let sql = format!(
        "SELECT t.name, t.period, t.id, t.value, t.held, t.version, t.created_ms, t.updated_ms, \
         {reserved_and_charged} FROM {values} t"
    );
    type Stored = (
        Parts,
        (i64, i64, i64),
        (Option<i64>, i64),
        Option<String>,
        Option<i64>,
    );
    let counter = |(key, (value, held, version), (created, updated), reserved, charged): Stored| {
        let reserved = reserved.map_or(Ok(0), |sum| sum.parse::<i64>());
        let reserved = reserved.map_err(|_| malformed("sum of reservations").into_error())?;
        // The restored store has no writers to give their units back.
        let of_writers = held.saturating_sub(reserved).max(0);
        let created = created.or((of_writers > 0).then_some(updated));
        if created.is_none() && reserved == 0 {
            floor = floor.max(version);
            return Ok(());
        }
        let not_known_spent = of_writers - drawn.get(&key).map_or(0, |it| of_writers.min(*it));
        let (name, period, id) = key;
        write(Row::Counter(
            name,
            period,
            id,
            value.saturating_add(of_writers),
            version + i64::from(of_writers > 0),
            created,
            updated,
            reserved,
            charged.unwrap_or(0).saturating_add(not_known_spent),
        ))
    };
    snapshot.for_each(&sql, counter).await?;
    Ok(floor)
}

/// The units of writers' holds that batches have spent. Only holds that are lent just now have any.
async fn drawn_units(snapshot: &mut Snapshot, layout: &Layout) -> Result<BTreeMap<Parts, i64>> {
    let (holds, mut drawn) = (layout.names.of("holds"), BTreeMap::new());
    let add = |(key, units): (Parts, i64)| {
        let sum = drawn.entry(key).or_default();
        *sum = units.saturating_add(*sum);
        Ok(())
    };
    if layout.is_migrated {
        let sql = format!("SELECT name, period, id, drawn FROM {holds} WHERE drawn > 0");
        snapshot.for_each(&sql, add).await?;
    }
    Ok(drawn)
}

async fn write_reservations_and_pending(
    snapshot: &mut Snapshot,
    layout: &Layout,
    write: Rows<'_>,
) -> Result<()> {
    let [reservations, pending] = layout.tables(["reservations", "pending"]);
    let sql = format!(
        "SELECT name, period, id, reservation_id, amount, charges, state, due_ms FROM {reservations}"
    );
    let reservation = |((name, period, id), own_id, amount, charges, state, due)| {
        write(Row::Reservation(
            name, period, id, own_id, amount, charges, state, due,
        ))
    };
    snapshot.for_each(&sql, reservation).await?;

    let sql = format!("SELECT name, period, id, delta, recorded_ms FROM {pending} ORDER BY seq");
    let add = |(name, period, id, delta, recorded)| {
        write(Row::Pending(name, period, id, delta, recorded))
    };
    snapshot.for_each(&sql, add).await
}

/// A lease is left behind, as its process follows the original.
async fn write_feeds(snapshot: &mut Snapshot, layout: &Layout, write: Rows<'_>) -> Result<()> {
    let [consumers, marks] = layout.tables(["consumers", "marks"]);
    let sql = format!("SELECT name, consumer FROM {consumers} WHERE lease_ms IS NOT NULL");
    snapshot
        .for_each(&sql, |(name, consumer)| {
            write(Row::Consumer(name, consumer))
        })
        .await?;

    let sql = format!("SELECT name, period, id, consumer, offer, value FROM {marks}");
    let mark = |(name, period, id, consumer, offer, value)| {
        write(Row::Mark(name, period, id, consumer, offer, value))
    };
    snapshot.for_each(&sql, mark).await
}
