//! Writes a batch of imported rows.

use std::fmt;

use counter_store::{Batch, Counters, Key, Reading, Result};

use super::table::Row;

/// A counter that has another value than the file gives it.
pub struct Conflict {
    key: Key,
    stored: i64,
    imported: i64,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, stored, imported) = (&self.key, self.stored, self.imported);
        write!(f, "{key} is {stored}, and the file has {imported}")
    }
}

/// The rows whose counters do not exist, and the conflicts. The others need no write.
pub struct Comparison {
    absent: Vec<Row>,
    pub conflicts: Vec<Conflict>,
}

impl Comparison {
    fn new(rows: Vec<Row>, readings: impl IntoIterator<Item = Reading>) -> Self {
        let (mut absent, mut conflicts) = (Vec::new(), Vec::new());
        for (row, reading) in rows.into_iter().zip(readings) {
            if !reading.exists() {
                absent.push(row);
            } else if reading.value() != row.value {
                conflicts.push(Conflict {
                    key: row.key,
                    stored: reading.value(),
                    imported: row.value,
                });
            }
        }
        Self { absent, conflicts }
    }
}

pub async fn compare(counters: &Counters, rows: Vec<Row>) -> Result<Comparison> {
    let keys = Vec::from_iter(rows.iter().map(|row| row.key.clone()));
    Ok(Comparison::new(rows, counters.store().read(&keys).await?))
}

/// Creates the counters that are absent, unless some row is in conflict; returns those that are.
pub async fn create(counters: &Counters, rows: Vec<Row>) -> Result<Vec<Conflict>> {
    let mut found = compare(counters, rows).await?;
    while found.conflicts.is_empty() && !found.absent.is_empty() {
        // The requirement keeps an add that has arrived since the read from being overwritten.
        let create =
            |batch: Batch, row: &Row| batch.require(&row.key, 0..=0).set(&row.key, row.value);
        let batch = found.absent.iter().fold(Batch::new(), create);
        let outcome = counters.apply(batch).await?;
        if outcome.is_applied() {
            break;
        }
        let readings = outcome.readings().iter().map(|(_, reading)| *reading);
        found = Comparison::new(found.absent, readings);
    }
    Ok(found.conflicts)
}

pub async fn overwrite(counters: &Counters, rows: Vec<Row>) -> Result<()> {
    let set = |batch: Batch, row: &Row| batch.set(&row.key, row.value);
    counters
        .apply(rows.iter().fold(Batch::new(), set))
        .await
        .map(drop)
}
