//! Loads a dump. Until its end marker is in, the meta row bars every client from opening the store.

use std::{collections::BTreeMap, io::BufRead};

use counter_core::{
    CounterStore, Dumped, Error, ErrorKind, Result, StoreId,
    commit::{Failure, Step, retrying},
    limits::{CONSUMER_BYTES, MEMBER_BYTES, NAME_BYTES, RESERVATION_BYTES},
    protocol::{
        TokioClock,
        dump::{Item, Reader, Row},
        timeout,
    },
};

use crate::{
    SqlConfig, SqlStore,
    dial::Dialer,
    dialect::{
        Dialect,
        Input::{self, Int, Text},
    },
    link::{Link, rows},
    opening::{self, Opened},
    statement::{Given, Statement, keyed},
    tables::{
        Names, TABLES,
        meta::{OLDEST_CLIENT, RESTORING},
        tokens,
    },
    wire::Cell,
};

/// Few enough that the operator's timer for statements is unlikely to end one.
const ROWS_AT_ONCE: usize = 2_000;

impl SqlStore {
    /// Loads a [`dump`](Self::dump) into an empty store, which it makes if need be. The store gets a
    /// new id and has no writers, so the journals and cache entries of the old one cannot reach it.
    /// Open reservations keep their units and their deadlines, and pending adds are folded.
    ///
    /// Memory stays bounded. The calling thread waits whenever `input` does.
    ///
    /// # Errors
    /// If the store is not empty, and then nothing has changed. If the dump is cut short or damaged,
    /// or the database fails, the store refuses to open until another restore has succeeded.
    pub async fn restore(config: SqlConfig, input: impl BufRead + Send) -> Result<Dumped> {
        let mut reader = Reader::start(input)?;
        let (dialer, clock) = (Dialer::new(config.settings.clone())?, TokioClock::default());
        let begin = || async {
            let mut opened = opening::open(&dialer, true).await?;
            bar(&mut opened).await.map(|()| opened)
        };
        let Opened {
            mut dialed,
            located,
            id,
            ..
        } = retrying(&clock, dialer.patience(), begin).await?;
        let loader = Loader::new(dialed.server.dialect, &located.names, id);
        let (link, mut rows) = (&mut dialed.split().0, Vec::new());
        let loaded: Result<Dumped> = async {
            loop {
                match reader.next_item()? {
                    Item::Row(row) => rows.push(row),
                    Item::End {
                        dumped,
                        version_floor,
                    } => {
                        in_time(&dialer, loader.insert(link, &rows)).await?;
                        in_time(&dialer, release(link, &located.names, id, version_floor)).await?;
                        return Ok(dumped);
                    }
                }
                if rows.len() == ROWS_AT_ONCE {
                    in_time(&dialer, loader.insert(link, &rows)).await?;
                    rows.clear();
                }
            }
        }
        .await;
        timeout(&clock, dialer.patience(), dialed.wire.hang_up(false)).await;
        if loaded.as_ref().is_ok_and(|it| it.pending > 0)
            && let Err(error) = fold_pending(config).await
        {
            tracing::warn!(%error, "the dump is restored, but some of its adds may still be pending");
        }
        loaded.map_err(|error| {
            let message = format!(
                "{}; the store opens only once a restore has succeeded",
                error.message()
            );
            Error::new(error.kind(), message).with_source(error)
        })
    }
}

/// Otherwise the first reads of the restored store would lack them.
async fn fold_pending(config: SqlConfig) -> Result<()> {
    let store = SqlStore::open(config).await?;
    store.flush().await.and(store.close().await)
}

async fn in_time(dialer: &Dialer, step: impl Future<Output = Step<()>>) -> Result<()> {
    let done = timeout(&TokioClock::default(), dialer.patience(), step).await;
    let done = done.ok_or_else(|| Error::new(ErrorKind::NotApplied, "the database gave no answer"));
    done?.map_err(Failure::into_error)
}

/// Gives an empty store, or one whose restore was cut short, a new id, and clears it.
async fn bar(opened: &mut Opened) -> Step<()> {
    let (link, names) = (&mut opened.dialed.split().0, &opened.located.names);
    let [meta, values, tokens, writers] =
        ["meta", "values", "tokens", "writers"].map(|it| names.of(it));
    let [reservations, pending] = ["reservations", "pending"].map(|it| names.of(it));
    let sql = format!(
        "SELECT 1 FROM {meta} WHERE oldest_client != {RESTORING} AND (EXISTS (SELECT 1 FROM {values} \
         WHERE created_ms IS NOT NULL) OR EXISTS (SELECT 1 FROM {tokens} WHERE LENGTH(outcome) > 0) \
         OR EXISTS (SELECT 1 FROM {writers} WHERE retired = 0) OR EXISTS (SELECT 1 FROM {reservations}) \
         OR EXISTS (SELECT 1 FROM {pending}))"
    );
    if !rows::<i64>(link, &sql, &[]).await?.is_empty() {
        return Err(Failure::Rejected(Error::invalid(format!(
            "the store of {values} has counters, tokens, reservations, pending adds or write-behind writers, and a dump is restored only into an empty one"
        ))));
    }
    opened.id = StoreId::new(uuid::Uuid::new_v4().as_u128());
    let sql = format!(
        "UPDATE {meta} SET oldest_client = {RESTORING}, store_id = '{}' WHERE id = 1",
        opened.id
    );
    link.execute(&sql.into()).await?;
    for table in TABLES
        .map(|it| names.of(it.suffix))
        .into_iter()
        .filter(|it| *it != meta)
    {
        link.execute(&format!("DELETE FROM {table}").into()).await?;
    }
    Ok(())
}

/// A second restore that has begun meanwhile has changed the id.
async fn release(link: &mut dyn Link, names: &Names, id: StoreId, floor: i64) -> Step<()> {
    let (meta, ours) = (
        names.of("meta"),
        format!("WHERE id = 1 AND store_id = '{id}'"),
    );
    let sql = format!(
        "UPDATE {meta} SET oldest_client = {OLDEST_CLIENT}, version_floor = {floor} {ours}; SELECT 1 FROM {meta} {ours}"
    );
    match link.execute(&sql.into()).await? {
        0 => Err(Failure::Rejected(Error::new(
            ErrorKind::NotApplied,
            "another restore has taken the store over",
        ))),
        _ => Ok(()),
    }
}

/// Plain inserts, so that a row which anybody else has written meanwhile is an error. Only a token
/// replaces an earlier one, as a partitioned store can have used it for several batches.
struct Loader([Statement; 7]);

impl Loader {
    fn new(dialect: &'static Dialect, names: &Names, id: StoreId) -> Self {
        // A restore that another has taken over must not write into that one's store.
        let (meta, lock) = (names.of("meta"), dialect.locks.for_share);
        let is_ours =
            format!("(SELECT 1 FROM {meta} WHERE id = 1 AND store_id = '{id}' {lock}) = 1");
        let insert = |table: &str, inputs: &[Input], columns: &str, row: fn(&Given) -> String| {
            Statement::for_many(dialect, inputs, |given| {
                let (table, row, from) = (names.of(table), row(given), given.from());
                format!("INSERT INTO {table} ({columns}) SELECT {row} {from} AND {is_ours}")
            })
        };
        let as_given = |given: &Given| given.all().join(", ");
        Self([
            insert(
                "values",
                &keyed(&[Int; 7]),
                "name, period, id, value, version, updated_ms, held, charged, created_ms, generation",
                |given| {
                    let ([.., charged, created, exists], first) =
                        (given.cells::<10>(), given.list(7));
                    format!(
                        "{first}, NULLIF({charged}, 0), CASE WHEN {exists} = 1 THEN {created} END, 0"
                    )
                },
            ),
            insert(
                "members",
                &keyed(&[Text(MEMBER_BYTES), Int]),
                "name, period, id, member_id, joined_ms, generation",
                |given| given.list(5) + ", 0",
            ),
            Statement::for_many(dialect, &tokens::INPUTS, |given| {
                let rows = format!("SELECT {} {} AND {is_ours}", as_given(given), given.from());
                let columns = ["fingerprint", "outcome", "expires_ms"];
                let new = columns.iter().zip(dialect.inserted(columns));
                let replace = Vec::from_iter(new.map(|(column, it)| format!("{column} = {it}")));
                let (table, columns) = (names.of("tokens"), columns.join(", "));
                dialect.upsert(&table, &["token"], &columns, &rows, &replace.join(", "))
            }),
            insert(
                "reservations",
                &keyed(&[Text(RESERVATION_BYTES), Int, Int, Int, Int]),
                "name, period, id, reservation_id, amount, charges, state, due_ms",
                as_given,
            ),
            insert(
                "pending",
                &keyed(&[Int; 2]),
                "name, period, id, delta, recorded_ms",
                as_given,
            ),
            insert(
                "consumers",
                &[Text(NAME_BYTES), Text(CONSUMER_BYTES)],
                "name, consumer, lease_ms, owner, cursor_period, cursor_id",
                |given| {
                    let (now, empty) = (given.dialect.now, given.dialect.empty_text);
                    format!("{}, {now}, 0, {empty}, {empty}", given.list(2))
                },
            ),
            insert(
                "marks",
                &keyed(&[Text(CONSUMER_BYTES), Int, Int]),
                "name, period, id, consumer, offer, value",
                as_given,
            ),
        ])
    }

    async fn insert(&self, link: &mut dyn Link, rows: &[Row]) -> Step<()> {
        let mut cells = [const { Vec::new() }; 7];
        // One statement may not write a row twice.
        let mut last_of_token = BTreeMap::new();
        for (at, row) in rows.iter().enumerate() {
            if let Row::Token(token, ..) = row {
                last_of_token.insert(token, at);
            }
        }
        for (at, row) in rows.iter().enumerate() {
            let (table, texts, numbers) = match row {
                Row::Counter(name, period, id, value, version, created, updated, held, charged) => {
                    let (created, exists) = (created.unwrap_or(0), created.is_some().into());
                    let numbers =
                        vec![*value, *version, *updated, *held, *charged, created, exists];
                    (0, vec![name, period, id], numbers)
                }
                Row::Member(name, period, id, member, joined) => {
                    (1, vec![name, period, id, member], vec![*joined])
                }
                Row::Token(token, ..) if last_of_token[token] != at => continue,
                Row::Token(token, fingerprint, outcome, expires, _) => {
                    (2, vec![token, fingerprint, outcome], vec![*expires])
                }
                Row::Reservation(name, period, id, own_id, amount, charges, state, due) => {
                    let numbers = vec![*amount, *charges, *state, *due];
                    (3, vec![name, period, id, own_id], numbers)
                }
                Row::Pending(name, period, id, delta, recorded) => {
                    (4, vec![name, period, id], vec![*delta, *recorded])
                }
                Row::Consumer(name, consumer) => (5, vec![name, consumer], Vec::new()),
                Row::Mark(name, period, id, consumer, offer, value) => {
                    (6, vec![name, period, id, consumer], vec![*offer, *value])
                }
            };
            cells[table].extend(texts.into_iter().map(|it| Cell::Text(it)));
            cells[table].extend(numbers.into_iter().map(Cell::Int));
        }
        for (statement, cells) in self.0.iter().zip(&cells) {
            statement.run(link, cells).await?;
        }
        Ok(())
    }
}
