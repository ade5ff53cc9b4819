//! The writes that restore one line of a dump.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Error, Key, Reading,
    commit::{Failure, Step},
    rules::{self, ReservationRow, TokenRecord},
};

use crate::partitioned::{
    names::{self, FLOOR},
    port::{Bytes, Writes},
    rows::{self, CounterRow},
};

/// What a line of the dump puts into one partition.
pub(super) enum Piece {
    Counter(Key, CounterRow),
    Pending(Key, i64),
    Token(Arc<(String, TokenRecord, Duration)>),
    Reservation(Key, String, ReservationRow, Duration),
    Member(Bytes),
    Listed(Bytes, Bytes),
    Floor(u64),
}

impl Piece {
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Token(token) => 1 + token.1.outcome.readings().len() / 8,
            _ => 1,
        }
    }

    /// The row that it must know before it can write.
    pub(super) fn needs(&self) -> Option<Bytes> {
        match self {
            Self::Counter(key, _) | Self::Pending(key, _) => Some(names::counter(key)),
            Self::Token(token) => Some(names::token(&token.0)),
            _ => None,
        }
    }

    pub(super) fn write(&self, old: Option<&[u8]>, now: Duration, writes: &mut Writes) -> Step<()> {
        match self {
            Self::Counter(key, _) if old.is_some() => {
                let message = format!("the dump is damaged: it has {key} twice");
                return Err(Failure::Rejected(Error::invalid(message)));
            }
            Self::Counter(key, row) => writes.put_counter(key, row, false),
            Self::Pending(key, delta) => {
                let old = old.map(CounterRow::decode).transpose()?;
                let mut new = old.unwrap_or(counter(Reading::absent(0), 0, now));
                let reading = new.row.reading;
                let Some(sum) = reading.value().checked_add(*delta) else {
                    tracing::error!(%key, delta, "a pending add would overflow its counter, and is dropped");
                    return Ok(());
                };
                new.row.reading =
                    Reading::new(sum, reading.version() + 1).with_held(reading.held());
                writes.put_counter(key, &new, old.is_some_and(|it| it.is_indexed()));
            }
            Self::Token(token) => {
                let (token, record, expiry) = &**token;
                // It has served another batch, in a partition that is now one with this.
                if let Some((_, earlier)) = old.map(rows::decode_token).transpose()? {
                    (writes.entries).insert(names::token_time(token, earlier), false);
                }
                writes.put_token(token, record, *expiry);
            }
            Self::Reservation(key, id, row, due) => writes.put_reservation((key, id), *row, *due),
            Self::Member(name) => _ = writes.entries.insert(name.clone(), true),
            Self::Listed(name, row) => writes.put_listed(name.clone(), Some(row.clone())),
            Self::Floor(floor) => {
                _ = writes
                    .rows
                    .insert(FLOOR.into(), Some(floor.to_be_bytes().into()))
            }
        }
        Ok(())
    }
}

pub(super) fn counter(reading: Reading, charged: i64, since: Duration) -> CounterRow {
    CounterRow {
        row: rules::Row {
            reading,
            generation: 0,
            charged,
        },
        since,
        is_overwritten: false,
    }
}
