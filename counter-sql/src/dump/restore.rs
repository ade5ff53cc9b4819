//! Loads a dump. Until its end marker is in, the meta row bars every client from opening the store.

use std::io::BufRead;

use counter_core::{
    Error, ErrorKind, Result, StoreId,
    limits::{MEMBER_BYTES, TOKEN_BYTES},
    protocol::{TokioClock, timeout},
};

use super::{
    Dumped,
    format::{Item, Reader, Row, Totals},
};
use crate::{
    SqlConfig, SqlStore,
    protocol::{Failure, Step, retrying},
    sql::{
        CallersLink, Dialect,
        builder::FROM_ROWS,
        dial::Dialer,
        opening::{self, Opened},
        schema::{OLDEST_CLIENT, RESTORING, Tables},
        statement::{
            Input::{self, Int, LongText, Text},
            KEY_INPUTS, Statement,
        },
        wire::{self, Cell, Wire},
    },
};

/// Few enough that the operator's timer for statements is unlikely to end one.
const ROWS_AT_ONCE: usize = 2_000;

impl SqlStore {
    /// Loads a [`dump`](Self::dump) into an empty store, which it makes if need be. The store gets a
    /// new id and has no writers, so the journals and cache entries of the old one cannot reach it.
    ///
    /// Memory stays bounded. The calling thread waits whenever `input` does.
    ///
    /// # Errors
    /// If the store is not empty, and then nothing has changed. If the dump is cut short or damaged,
    /// or the database fails, the store refuses to open until another restore has succeeded.
    pub async fn restore(config: SqlConfig, input: impl BufRead + Send) -> Result<Dumped> {
        let mut reader = Reader::start(input)?;
        config.validate()?;
        let (dialer, clock) = (Dialer::new(&config)?, TokioClock::default());
        let begin = || async {
            let mut opened = opening::open(&dialer, &config, true).await?;
            bar(&mut opened).await.map(|()| opened)
        };
        let Opened {
            mut dialed,
            located,
            id,
            ..
        } = retrying(&clock, dialer.patience(), begin).await?;
        let loader = Loader::new(dialed.server.dialect, &located.tables);
        let mut link = CallersLink::new(
            dialed.wire.as_mut(),
            dialed.server.is_pooled,
            dialed.server.packet_bytes,
        );
        let (wire, mut rows) = (&mut link, Vec::new());
        let loaded: Result<Totals> = async {
            loop {
                match reader.next()? {
                    Item::Row(row) => rows.push(row),
                    Item::End {
                        totals,
                        version_floor,
                    } => {
                        in_time(&dialer, loader.insert(wire, &rows)).await?;
                        in_time(&dialer, release(wire, &located.tables, id, version_floor)).await?;
                        return Ok(totals);
                    }
                }
                if rows.len() == ROWS_AT_ONCE {
                    in_time(&dialer, loader.insert(wire, &rows)).await?;
                    rows.clear();
                }
            }
        }
        .await;
        timeout(&clock, dialer.patience(), dialed.wire.hang_up(false)).await;
        loaded.map(Dumped::from).map_err(|error| {
            let message = format!(
                "{}; the store will not open until a restore has succeeded",
                error.message()
            );
            Error::new(error.kind(), message).with_source(error)
        })
    }
}

async fn in_time(dialer: &Dialer, step: impl Future<Output = Step<()>>) -> Result<()> {
    let done = timeout(&TokioClock::default(), dialer.patience(), step).await;
    let done = done.ok_or_else(|| Error::new(ErrorKind::NotApplied, "the database gave no answer"));
    done?.map_err(Failure::into_error)
}

/// Gives an empty store, or one whose restore was cut short, a new id, and clears it.
async fn bar(opened: &mut Opened) -> Step<()> {
    let (wire, tables) = (opened.dialed.wire.as_mut(), &opened.located.tables);
    let Tables {
        meta,
        values,
        writers,
        ..
    } = tables;
    let sql = format!(
        "SELECT 1 FROM {meta} WHERE oldest_client != {RESTORING} AND (EXISTS (SELECT 1 FROM {values} \
         WHERE created_ms IS NOT NULL) OR EXISTS (SELECT 1 FROM {writers} WHERE retired = 0))"
    );
    if !wire::rows(wire, &sql, 0, 0).await?.is_empty() {
        return Err(Failure::Rejected(Error::invalid(format!(
            "the store of {values} has counters or write-behind writers, and a dump is restored only into an empty one"
        ))));
    }
    opened.id = StoreId::new(uuid::Uuid::new_v4().as_u128());
    let sql = format!(
        "UPDATE {meta} SET oldest_client = {RESTORING}, store_id = '{}' WHERE id = 1",
        opened.id
    );
    wire.execute(&sql.into()).await?;
    for (_, table, _) in tables
        .all()
        .into_iter()
        .filter(|(_, table, _)| *table != meta)
    {
        wire.execute(&format!("DELETE FROM {table}").into()).await?;
    }
    Ok(())
}

/// A second restore that has begun meanwhile has changed the id.
async fn release(wire: &mut dyn Wire, tables: &Tables, id: StoreId, floor: i64) -> Step<()> {
    let (meta, ours) = (&tables.meta, format!("WHERE id = 1 AND store_id = '{id}'"));
    let sql = format!(
        "UPDATE {meta} SET oldest_client = {OLDEST_CLIENT}, version_floor = {floor} {ours}; SELECT 1 FROM {meta} {ours}"
    );
    match wire.execute(&sql.into()).await? {
        0 => Err(Failure::Rejected(Error::new(
            ErrorKind::NotApplied,
            "another restore has taken the store over",
        ))),
        _ => Ok(()),
    }
}

/// Plain inserts, so that a row which anybody else has written meanwhile is an error.
struct Loader([Statement; 3]);

impl Loader {
    fn new(dialect: Dialect, tables: &Tables) -> Self {
        let insert = |table: &str, inputs: &[Input], columns: &str, constants: &str| {
            let cells = Vec::from_iter((0..inputs.len()).map(|at| format!("<{at}>"))).join(", ");
            let text =
                format!("INSERT INTO {table} ({columns}) SELECT {cells}{constants} {FROM_ROWS}");
            Statement::new(dialect, inputs, &text)
        };
        let keyed = |more: &[Input]| [&KEY_INPUTS, more].concat();
        Self([
            insert(
                &tables.values,
                &keyed(&[Int; 4]),
                "name, period, id, value, version, created_ms, updated_ms, generation",
                ", 0",
            ),
            insert(
                &tables.members,
                &keyed(&[Text(MEMBER_BYTES), Int]),
                "name, period, id, member_id, joined_ms, generation",
                ", 0",
            ),
            insert(
                &tables.tokens,
                &[Text(TOKEN_BYTES), Text(32), LongText, Int],
                "token, fingerprint, outcome, expires_ms",
                "",
            ),
        ])
    }

    async fn insert(&self, wire: &mut dyn Wire, rows: &[Row]) -> Step<()> {
        let mut cells = [Vec::new(), Vec::new(), Vec::new()];
        for row in rows {
            let (table, texts, numbers) = match row {
                Row::Counter(name, period, id, value, version, created, updated) => (
                    0,
                    vec![name, period, id],
                    vec![value, version, created, updated],
                ),
                Row::Member(name, period, id, member, joined) => {
                    (1, vec![name, period, id, member], vec![joined])
                }
                Row::Token(token, fingerprint, outcome, expires) => {
                    (2, vec![token, fingerprint, outcome], vec![expires])
                }
            };
            cells[table].extend(texts.into_iter().map(|it| Cell::Text(it)));
            cells[table].extend(numbers.into_iter().map(|it| Cell::Int(*it)));
        }
        for (statement, cells) in self.0.iter().zip(&cells) {
            statement.run(wire, cells).await?;
        }
        Ok(())
    }
}
